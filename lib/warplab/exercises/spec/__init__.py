"""What an exercise asks for: its kind, its inputs, its right outputs and its rules."""
