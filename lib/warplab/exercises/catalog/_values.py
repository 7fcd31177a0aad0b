"""Compares an array that an answer returned with the right one."""

from typing import Any

import numpy as np

from warplab.exercises.spec.differences import describe_difference

_CLOSE = 2e-5  # of the largest value: float32 sums of a few hundred terms, in any order


def mismatch(name: str, actual: Any, expected: np.ndarray) -> str | None:
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        kind = "a tuple or a list" if isinstance(actual, tuple) else "one number" if np.isscalar(actual) else "no array"
        given = f"has the shape {actual.shape}" if isinstance(actual, np.ndarray) else f"is {kind}"
        return f"`{name}` {given}. It should have the shape {expected.shape}."
    unwritten, tolerance = np.zeros(expected.shape, bool), _CLOSE * abs(expected).max()
    return describe_difference(name, actual, unwritten, expected, tolerance, hides_values=False)


def as_tuples(value: Any) -> Any:
    """So that an array will do for a list."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(as_tuples, value)) if isinstance(value, tuple | list) else value


def floats(seed: int, *shapes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    random = np.random.default_rng(seed)
    return tuple(random.standard_normal(shape, np.float32) for shape in shapes)
