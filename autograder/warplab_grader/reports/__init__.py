"""The pages that students and instructors read afterwards."""
