"""Layer norm in Triton: the forward pass, and the gradients of its input and of its weights."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import (
    FLOAT32_STEP,
    Arrays,
    Exercise,
    KernelExercise,
    Level,
    NumberExercise,
    Sizes,
    Speed,
)
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import at_most_launches, in_triton
from warplab.exercises.spec.tolerances import Expected, sum_tolerance, summed

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "03_triton/05_layer_norm"

_EPSILON = 1e-5
# Each power of two is a build, so most of these rows round up to 8.
_ROW_CASES = ((3, 1), (3, 5), (6, 8), (70, 7), (6, 2500))
_ROW_GRADING_CASES = ((1, 1), (1100, 6), (3, 4096))
_ROW_RULES = (in_triton, at_most_launches(1, "give each row a program, and hold the whole row in one block."))


def _forward_inputs(random: np.random.Generator, shape: Sizes, *others: Sizes) -> Arrays:
    """Rows in a secret order: ordinary, far from 0 beside their spread, and so flat that epsilon matters."""
    kinds = random.permutation(np.resize([0, 1, 2], shape[0]))[:, None]
    x = np.choose(kinds, [2, 1000, 0]) + np.choose(kinds, [3, 1, 0.003]) * random.standard_normal(shape)
    return [x, *normal_inputs(random, *others)]


def _forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Expected:
    """The mean's error moves every xhat, and the variance's scales it."""
    cols = x.shape[1]
    total, total_error = (array[:, None] for array in summed(x, axis=1))
    rstd = 1 / np.sqrt(x.var(1, keepdims=True) + _EPSILON)
    xhat = (x - total / cols) * rstd
    xhat_error = (1 + abs(xhat)) * (total_error / cols * rstd + (3 * np.sqrt(cols) + 8) * FLOAT32_STEP)
    return xhat * weight + bias, xhat_error * abs(weight) + 2 * FLOAT32_STEP * abs(bias)


def _saved(random: np.random.Generator, shape: Sizes) -> Arrays:
    """An x, with the mean and rstd that the forward pass would keep."""
    centres, spreads = random.uniform(-3, 3, (shape[0], 1)), random.uniform(0.5, 3, (shape[0], 1))
    x = (centres + spreads * random.standard_normal(shape)).astype(np.float32).astype(np.float64)
    return [x, x.mean(1), 1 / np.sqrt(x.var(1) + _EPSILON)]


def _backward_inputs(random: np.random.Generator, shape: Sizes, _mean: Sizes, _rstd: Sizes, *others: Sizes) -> Arrays:
    return [*_saved(random, shape), *normal_inputs(random, *others)]


def _normalised(x: np.ndarray, mean: np.ndarray, rstd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """xhat, and the size of the terms that it is the difference of."""
    return (x - mean[:, None]) * rstd[:, None], (abs(x) + abs(mean[:, None])) * rstd[:, None]


def _input_gradient(x: np.ndarray, mean: np.ndarray, rstd: np.ndarray, weight: np.ndarray, dy: np.ndarray) -> Expected:
    (xhat, size), g = _normalised(x, mean, rstd), dy * weight
    values = g - g.mean(1, keepdims=True) - xhat * (g * xhat).mean(1, keepdims=True)
    terms = abs(g) + abs(g).mean(1, keepdims=True) + size * (abs(g) * size).mean(1, keepdims=True)
    return rstd[:, None] * values, (3 * np.sqrt(x.shape[1]) + 16) * FLOAT32_STEP * rstd[:, None] * terms


def _weight_gradient(x: np.ndarray, mean: np.ndarray, rstd: np.ndarray, dy: np.ndarray) -> Expected:
    xhat, size = _normalised(x, mean, rstd)
    total = (dy * xhat).sum(0)
    return total, sum_tolerance(total, ((dy * size) ** 2).sum(0), len(x), roundings=8)


def _saved_shapes(rows: int, cols: int) -> dict[str, Sizes]:
    return {"x": (rows, cols), "mean": (rows,), "rstd": (rows,)}


def _speed_hint(launch: "LaunchReport") -> str:
    if launch.bound == "atomic contention":
        return "have each program add up a few dozen rows by itself, before it makes any atomic addition."
    if launch.counters.global_load_sectors * 32 > 2 * launch.counters.global_load_bytes:
        return "give each program at least 32 neighbouring columns, so that it uses the whole of each sector."
    return "share the rows among programs as well as the columns. A few hundred programs keep every SM busy."


EXERCISES: tuple[Exercise, ...] = (
    KernelExercise(
        "layer_norm",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "weight": (cols,), "bias": (cols,), "out": (rows, cols)},
        inputs=_forward_inputs,
        expected=_forward,
        cases=_ROW_CASES,
        grading_cases=_ROW_GRADING_CASES,
        rules=_ROW_RULES,
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    NumberExercise(
        "neighbour_gradient",
        LESSON,
        answer=-1.5,
        tolerance=0.01,
        explanation="0.5 × (0 - 1.5 - (-1) × (-1.5)) = -1.5. x[1] reaches y[0] through the mean and through rstd.",
        hint="Work out average(g) and average(g * xhat) over all four columns. Then use column 1's own g and xhat.",
        near_misses={
            0: "Its own g is 0, but x[1] also moves the mean and the variance. Check the sign of the last term.",
            -0.75: "That is one of the two indirect routes. x[1] moves both the mean and the variance.",
            -3: "The whole bracket is multiplied by rstd.",
            -6: "Those are sums over the row. The formula has averages.",
            1.5: "That is dx[0], or else a sign is wrong. Column 1 has g = 0.",
        },
    ),
    KernelExercise(
        "layer_norm_dx",
        LESSON,
        shapes=lambda rows, cols: (
            _saved_shapes(rows, cols) | {"weight": (cols,), "dy": (rows, cols), "out": (rows, cols)}
        ),
        inputs=_backward_inputs,
        expected=_input_gradient,
        cases=_ROW_CASES,
        grading_cases=_ROW_GRADING_CASES,
        rules=_ROW_RULES,
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    KernelExercise(
        "layer_norm_dweight",
        LESSON,
        shapes=lambda rows, cols: _saved_shapes(rows, cols) | {"dy": (rows, cols), "out": (cols,)},
        inputs=_backward_inputs,
        expected=_weight_gradient,
        cases=((1, 3), (5, 7), (70, 33), (1027, 5), (35, 261)),
        grading_cases=((1, 1), (3, 2500), (2100, 130)),
        rules=(in_triton,),
        speed=Speed(
            (8192, 128),
            0,
            (
                Level("silver", "triton_layer_norm.in_groups", 2.5, 0.5, _speed_hint),
                Level("gold", "triton_layer_norm.in_groups", 1.5, 1.0, _speed_hint),
            ),
        ),
    ),
)
