"""One kernel for several processors."""

from typing import Any

import numpy as np

from warplab.exercises.catalog.mlir._structure import payload_in
from warplab.exercises.spec.differences import describe_difference
from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, FunctionExercise, NumberExercise
from warplab.exercises.spec.tolerances import matrix_product

LESSON = "04_mlir/06_three_targets"

_BUDGET = 2.0  # instructions for each multiply-add
_PRODUCTS = {payload_in(LESSON, "product")(*sizes): sizes for sizes in ((32, 32, 32), (16, 64, 24))}
_GUARD = 64  # elements after the output, which nothing may write


def _is_lean(result: Any, random: np.random.Generator, payload: str) -> str | None:
    from warplab.exercises.judging.results import module_of

    rows, depth, cols = _PRODUCTS[payload]
    a, b = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, cols)))
    run, (expected, tolerance) = module_of(result)._main("product").riscv(a, b), matrix_product(a.astype(float), b)
    if np.shape(run.result) != expected.shape:
        return f"The function must return a tensor of the shape {expected.shape}."
    if wrong := describe_difference("result", run.result, np.zeros(expected.shape, bool), expected, tolerance, True):
        return wrong
    if (each := run.instructions / (rows * depth * cols)) <= _BUDGET:
        return None
    return (
        f"The values are right. At {rows} × {depth} × {cols} they take {run.instructions:,} instructions, which is "
        f"{each:.2f} for each multiply-add, and the task allows {_BUDGET:g}.\nTry: read the innermost loop in "
        '.assembly("riscv", a, b). How many loads does it have for each fmadd.s? Stores there mean that the sums do '
        "not fit in the registers, or that the tile is not vectorized."
    )


def _normalises(result: Any, random: np.random.Generator, cols: int) -> str | None:
    from warplab.exercises.judging.results import module_of

    rows, lowered = 5, module_of(result).lower_triton()
    x = random.standard_normal((rows, cols), np.float32) * random.uniform(0.5, 9, (rows, 1)).astype(np.float32)
    padded, out = np.append(x, np.full(_GUARD, 1e3, np.float32)), np.full(x.size + _GUARD, np.nan, np.float32)
    lowered._main("unit_rows_kernel").riscv(padded, out, rows)
    if not np.isnan(out[x.size :]).all():
        return "The kernel writes past the end of `out`.\nTry: give the store a mask, and check where each row starts."
    expected, actual = x / np.sqrt((x.astype(float) ** 2).sum(1, keepdims=True)), out[: x.size].reshape(x.shape)
    tolerance = (cols + 8) * FLOAT32_STEP * abs(expected)
    return describe_difference("out", actual, np.zeros(x.shape, bool), expected, tolerance, True)


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "riscv_instructions",
        LESSON,
        answer=6 * 32**3,
        tolerance=0.1,
        explanation="The innermost loop has 6 instructions, and runs 32³ = 32,768 times. All the rest adds a few "
        "percent.",
        hint="Count the instructions from the label of the loop with fmadd.s to its branch. How often does it run?",
        near_misses={32**3: "That is how often the loop runs. How many instructions are in it?"},
    ),
    FunctionExercise(
        "lean_schedule",
        LESSON,
        calls=lambda grading: [(payload,) for payload in _PRODUCTS],
        verify=_is_lean,
        explanation="It is the GPU's register tile again, on a processor with no threads at all.",
    ),
    FunctionExercise(
        "unit_rows",
        LESSON,
        calls=lambda grading: [(cols,) for cols in (5, 16, 37, *[100] * grading)],
        verify=_normalises,
        explanation="Your Triton kernel ran as a RISC-V executable.",
    ),
)
