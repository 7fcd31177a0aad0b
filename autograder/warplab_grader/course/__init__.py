"""A course's folder and settings, and what it knows of each student."""
