"""From a recorded answer to its verdict. `judge` is the way in."""
