"""Float64 references for sums, each with the tolerance that float32 arithmetic needs in any order."""

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP

Expected = tuple[np.ndarray, np.ndarray]  # values, and how far from each an answer may be

SMALLEST_NORMAL = 2.0**-126  # a GPU may flush anything smaller to zero


def sum_tolerance(total: np.ndarray, squares: np.ndarray, length: int | np.ndarray, roundings: float = 2) -> np.ndarray:
    """For a float32 sum of `length` random terms, given their `total` and the sum of their `squares`.

    Each addition rounds a partial sum, whose size those two bound. The errors have random signs, so they grow
    as the root of the length. The worst case grows as the length, and would let zero pass for a long sum.
    A very long running total also swallows the smallest terms whole, and that error has one sign.
    `roundings` is how many float32 steps each term may itself be off by.
    """
    rounded = (3 * np.sqrt(length) + roundings) * FLOAT32_STEP * (abs(total) + np.sqrt(squares))
    swallowed = 0.05 * (length * FLOAT32_STEP) ** 1.5 * abs(total)  # five times what squares of normal terms lose
    return rounded + swallowed + SMALLEST_NORMAL


def summed(terms: np.ndarray, axis: int | tuple[int, ...] | None = None, roundings: float = 2) -> Expected:
    total = terms.sum(axis)
    return total, sum_tolerance(total, (terms**2).sum(axis), terms.size // total.size, roundings)


def prefix_sums(terms: np.ndarray, exclusive: bool = False) -> Expected:
    """Along the last axis. An exclusive sum may be found as the inclusive one less its own term."""
    totals = terms.cumsum(-1)
    tolerance = sum_tolerance(totals, (terms**2).cumsum(-1), np.arange(1, terms.shape[-1] + 1))
    return totals - terms if exclusive else totals, tolerance


def matrix_product(a: np.ndarray, b: np.ndarray, roundings: float = 2) -> Expected:
    product = a @ b
    return product, sum_tolerance(product, a**2 @ b**2, a.shape[-1], roundings)


def softmax_rows(x: np.ndarray) -> Expected:
    """Along the last axis. The tolerance is relative, as a wide row's values are all tiny.

    One large weight can swallow many small ones whole, so the sum is given its worst case. exp turns the
    rounding of its argument into a relative error of the result.
    """
    weights = np.exp(x - x.max(-1, keepdims=True))
    values = weights / weights.sum(-1, keepdims=True)
    steps = x.shape[-1] + 16 + 4 * abs(x).max(-1, keepdims=True)
    return values, steps * FLOAT32_STEP * values + 4 * SMALLEST_NORMAL
