"""From linked PTX to the table of ops that the core runs."""
