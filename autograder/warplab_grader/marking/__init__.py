"""From a rebuilt notebook to its marks in the gradebook."""
