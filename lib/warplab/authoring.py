"""What a private exercise's file imports. See docs/private-exercises.md."""

import numpy as np

from warplab.exercises.course.private import Exercise
from warplab.exercises.spec import tolerances
from warplab.exercises.spec.outputs import prefix, unordered

__all__ = ["Exercise", "prefix", "summed", "unordered"]


def summed(terms: np.ndarray, axis: int | tuple[int, ...] | None = None) -> tolerances.Expected:
    """The sum, and a tolerance that admits any order of float32 additions."""
    return tolerances.summed(terms, axis)
