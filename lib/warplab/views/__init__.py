"""What students see: verdicts, profiles and progress, in a notebook or a terminal."""
