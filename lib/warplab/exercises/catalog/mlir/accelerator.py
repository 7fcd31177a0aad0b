"""Calibration, integer arithmetic, and tiles for a local memory."""

import functools
import itertools
from typing import Any

import numpy as np

from warplab.exercises.spec.exercise import Exercise, FunctionExercise, NumberExercise

LESSON = "04_mlir/07_accelerator"

_SCALES = (0.75, 0.5, 0.003217, 1.0, 2.5e-6, 0.9999999999, 0.124, 3.3, 0.2499999999999, 7e-5)
_PRODUCTS = ((256, 256, 256, 2**14), (1024, 512, 768, 2**16), (64, 1024, 2048, 2**15), (96, 48, 80, 2**18))
_MORE_PRODUCTS = ((2048, 128, 48, 2**15), (384, 384, 1152, 2**17))


def _activations(grading: bool) -> list[tuple[np.ndarray]]:
    random, size = np.random.default_rng(7), 400_000
    samples = [
        random.uniform(-3, 3, 1000),
        np.append(random.standard_normal(size), 60),
        np.append(0.01 * random.laplace(size=size), -1),
        np.maximum(40 * random.standard_t(4, size), 0),
    ]
    more = [np.append(random.uniform(0, 500, size), 9000), -random.exponential(0.2, 5000)]
    return [(sample.astype(np.float32),) for sample in samples + more * grading]


def _squared_error(values: np.ndarray, limit: float) -> float:
    step = limit / 127
    return float(((np.clip(np.round(values / step), -127, 127) * step - values) ** 2).mean())


def _is_calibrated(limit: Any, _: np.random.Generator, values: np.ndarray) -> str | None:
    if not isinstance(limit, int | float) or not 0 < limit < 1e30:
        return "Your function must return one positive number."
    best = min(np.linspace(0.02, 1, 50) * abs(values).max(), key=functools.partial(_squared_error, values))
    if (ratio := _squared_error(values, limit) / _squared_error(values, best)) <= 1.05:
        return None
    cause = "cuts too much off" if limit < best else "makes the steps too coarse"
    return f"Your limit of {limit:.4g} {cause}. Its mean squared error is {ratio:.3g} times that of a better one."


def _is_fixed_point(result: Any, _: np.random.Generator, factor: float) -> str | None:
    match result:
        case (int(multiplier), int(shift)) if not 2**30 <= multiplier < 2**31:
            return f"The multiplier is {multiplier:,}. It must be at least 2³⁰, and less than 2³¹, to fit an int32."
        case (int(multiplier), int(shift)) if 0 <= shift < 100 and abs(multiplier - factor * 2**shift) <= 1:
            return None
        case (int(multiplier), int(shift)):
            return f"{multiplier:,} / 2**{shift} is not within one step of the factor."
    return "Your function must return two integers: the multiplier and the shift."


def _local_bytes(rows: int, depth: int, cols: int) -> int:
    return 2 * (rows * depth + depth * cols) + 4 * rows * cols


def _cost(shape: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, int]:
    """The bytes brought in, and the steps."""
    steps = int(np.prod(np.array(shape) // tile))
    return steps * tile[1] * (tile[0] + tile[2]), steps


def _fits_best(tile: Any, _: np.random.Generator, *given: int) -> str | None:
    *sizes, budget = given
    choices = [[side for side in range(16, size + 1, 16) if size % side == 0] for size in sizes]
    if not (isinstance(tile, tuple) and len(tile) == 3 and all(isinstance(side, int) for side in tile)):
        return "Your function must return three integers: a tile's rows, depth and columns."
    if any(side not in sides for side, sides in zip(tile, choices, strict=True)):
        return f"The tile is {tile}. Each side must be a multiple of 16 that divides the product's."
    if (needed := _local_bytes(*tile)) > budget:
        return f"The tile {tile} needs {needed:,} bytes: two int8 copies of each input's tile, and the int32 sums."
    fitting = (other for other in itertools.product(*choices) if _local_bytes(*other) <= budget)
    (moved, steps), (least, fewest) = _cost(tuple(sizes), tile), min(_cost(tuple(sizes), other) for other in fitting)
    if moved > least:
        return f"The tile {tile} fits, and brings in {moved:,} bytes. Another brings in {least:,}."
    return (
        f"The tile {tile} moves the fewest bytes, but in {steps:,} steps where {fewest:,} would do."
        if steps > fewest
        else None
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "quantised_value",
        LESSON,
        answer=0.96,
        explanation="A step is 5.08 / 127 = 0.04. 0.95 is 23.75 steps, which is stored as 24, and stands for 0.96.",
        hint="Find the size of a step. How many steps is the value, to the nearest whole one?",
        near_misses={
            24: "That is the int8 that is stored. What does it stand for?",
            0.92: "Round to the nearest step.",
        },
    ),
    FunctionExercise(
        "best_limit",
        LESSON,
        calls=_activations,
        verify=_is_calibrated,
        explanation="A rare large value is worth cutting off, and a common one is not.",
    ),
    FunctionExercise(
        "fixed_point",
        LESSON,
        calls=lambda grading: [(factor,) for factor in _SCALES[: None if grading else 8]],
        verify=_is_fixed_point,
        explanation="That is a float's own form, a fraction and an exponent, taken apart into two integers.",
    ),
    FunctionExercise(
        "fit_tile",
        LESSON,
        calls=lambda grading: [*_PRODUCTS, *_MORE_PRODUCTS * grading],
        verify=_fits_best,
        explanation="The depth of a tile does not change the traffic, so the room goes to rows and columns first.",
    ),
)
