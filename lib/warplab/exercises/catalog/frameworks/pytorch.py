"""A kernel as an operator of PyTorch's."""

from typing import Any

import numpy as np

from warplab.exercises.catalog._values import floats, mismatch
from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, FunctionExercise, KernelExercise, NumberExercise
from warplab.exercises.spec.inputs import extreme_rows, normal_inputs
from warplab.exercises.spec.rules import at_most_launches, in_triton
from warplab.exercises.spec.tolerances import Expected, softmax_rows, summed

LESSON = "05_frameworks/01_pytorch"

_CASES, _GRADING_CASES = ((1, 5), (7, 5), (3, 37), (4, 64)), ((300, 6),)
_REMEDIES = {
    "contiguous": "",
    "transposed": "\nTry: print the strides of the tensors that reach your kernels, forwards and backwards.",
    "expanded": "\nTry: print the strides of the gradient that reaches your backward.",
}


def _gradient(y: np.ndarray, dy: np.ndarray) -> Expected:
    total, tolerance = (part[:, None] for part in summed(y * dy, axis=1))
    return y * (dy - total), abs(y) * (tolerance + 4 * FLOAT32_STEP * (abs(dy) + abs(total)))


def _calls(grading: bool) -> list[tuple[Any, ...]]:
    shapes = [(3, 5), (4, 7), (6, 5), *[(9, 6)] * 3 * grading]
    calls: list[Any] = [(*floats(n, shape, shape), list(_REMEDIES)[n % 3]) for n, shape in enumerate(shapes)]
    return [(x, dy[[0] * len(dy)] if layout == "expanded" else dy, layout) for x, dy, layout in calls]


def _differentiates(result: Any, _: np.random.Generator, x: np.ndarray, dy: np.ndarray, layout: str) -> str | None:
    if not (isinstance(result, tuple) and len(result) == 2):
        return "The answer must give the softmax and its gradient."
    y = softmax_rows(x.astype(float))[0]
    problem = mismatch("y", result[0], y) or mismatch("x.grad", result[1], _gradient(y, dy)[0])
    return problem and problem + _REMEDIES[layout]


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "view_element",
        LESSON,
        answer=27,
        explanation="The transpose has the strides (1, 8). The slice starts 2 + 8 elements in, and doubles the "
        "second stride. So [1, 1] is at 10 + 1 × 1 + 1 × 16.",
        hint="Find the view's strides and its first element. The tensor's values are their own offsets.",
        near_misses={
            19: "The slice takes every second column. What does that do to a stride?",
            17: "Where does the view start?",
        },
    ),
    KernelExercise(
        "softmax_forward",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=extreme_rows,
        expected=softmax_rows,
        cases=_CASES,
        grading_cases=_GRADING_CASES,
        rules=(in_triton,),
    ),
    KernelExercise(
        "softmax_backward",
        LESSON,
        shapes=lambda rows, cols: dict.fromkeys(("y", "dy", "out"), (rows, cols)),
        inputs=normal_inputs,
        expected=_gradient,
        cases=_CASES,
        grading_cases=_GRADING_CASES,
        rules=(in_triton, at_most_launches(1, "let a program keep its row while it finds the sum.")),
    ),
    FunctionExercise(
        "softmax_operator",
        LESSON,
        calls=_calls,
        verify=_differentiates,
        explanation="Your operator takes any view that PyTorch may hand it, forwards and backwards.",
    ),
)
