"""Rewrite patterns, and lowering."""

from typing import Any

import numpy as np

from warplab.exercises.catalog.mlir._mat import difference, multiply_adds
from warplab.exercises.catalog.mlir._structure import holding, product_shapes
from warplab.exercises.spec.exercise import Exercise, FunctionExercise, IrExercise, NumberExercise
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import Expected, matrix_product

LESSON = "04_mlir/03_rewrites"

# Each with the multiply-adds that it needs at best.
_CHAINS = {
    "def f(a: [40, 50], b: [50, 60], v: [60, 1]):\n    return a @ b @ v": 5000,
    "def f(v: [1, 40], a: [40, 50], b: [50, 60]):\n    return v @ a @ b": 5000,
    "def f(a: [8, 8], b: [8, 8], c: [8, 8]):\n    return a @ b @ c": 1024,
    "def f(a: [9, 9], b: [9, 9], c: [9, 2]):\n    return relu(a @ b) @ c": 891,
    "def f(a: [30, 30], b: [30, 30], c: [30, 30], v: [30, 2]):\n    return a @ b @ c @ v": 5400,
    "def f(a: [20, 20], b: [20, 20], c: [20, 1]):\n    p = a @ b\n    return p @ c + p": 8400,
    "def f(a: [6, 2], b: [2, 3], c: [3, 20]):\n    return a @ b @ c": 360,
    "def f(a: [5, 30], b: [30, 4], c: [4, 4]):\n    return a @ b @ c": 680,
    "def g(q: [64, 8], k: [64, 8], v: [64, 8]):\n    return q @ transpose(k) @ v": 8192,
    "def g(a: [3, 12], b: [12, 5], c: [5, 4]):\n    return a @ b @ c": 240,
}
# Each with the scales that may remain.
_SCALED = {
    "def f(x: [3, 4]):\n    return 2 * relu(3 * x)": 1,
    "def f(x: [3, 4]):\n    return 2 * relu(-3 * x)": 2,
    "def f(x: [3, 4]):\n    return -2 * relu(0.5 * x)": 1,
    "def f(x: [3, 4]):\n    return 4 * relu(0.5 * relu(3 * x))": 1,
    "def g(x: [2, 5]):\n    return -4 * relu(-0.25 * x)": 2,
    "def g(x: [2, 5]):\n    return 8 * relu(0.125 * transpose(x))": 1,
}


def _is_cheapest(result: Any, random: np.random.Generator, source: str) -> str | None:
    from warplab.exercises.judging.results import module_of

    if problem := difference(module := module_of(result), source, random):
        return problem
    if (cost := multiply_adds(module)) <= _CHAINS[source]:
        return None
    question = "what else uses `p`, and so keeps it alive?" if " p = " in source else "work out both costs by hand."
    return (
        f"The values are right, but take {cost:,} multiply-adds, where {_CHAINS[source]:,} would do.\nTry: {question}"
    )


def _merges_soundly(result: Any, random: np.random.Generator, source: str) -> str | None:
    from warplab.exercises.judging.results import module_of

    if problem := difference(module := module_of(result), source, random):
        return f"{problem}\nTry: put one number through both by hand."
    scales = module.counts()["mat.scale"]
    return (
        f"The values are right, but {scales} scales remain, where one would do." if scales > _SCALED[source] else None
    )


def _program(rows: int, depth: int, cols: int) -> str:
    return f"def f(a: [{rows}, {depth}], b: [{depth}, {cols}]):\n    return relu(a @ b) + 0.5 * (a @ relu(b))"


def _its_value(a: np.ndarray, b: np.ndarray) -> Expected:
    (first, first_error), (second, second_error) = matrix_product(a, b), matrix_product(a, np.maximum(b, 0))
    return np.maximum(first, 0) + 0.5 * second, first_error + second_error


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "operations_left",
        LESSON,
        answer=3,
        explanation="x × 1 is x, and 2 + 3 is 5 before the program runs. The two products are then the same, and "
        "one goes. So does the unused division. Left: the constant 5, one product and one sum.",
        hint="Simplify it a line at a time. Then strike out what is repeated, and what nothing uses.",
        near_misses={
            2: "A constant is an operation too.",
            4: "Once %same is gone, compare the two products.",
            5: "Do the constants 2 and 3 have a use, once their sum is known?",
        },
    ),
    FunctionExercise(
        "regroup",
        LESSON,
        calls=lambda grading: [(source,) for source in list(_CHAINS)[: None if grading else 8]],
        verify=_is_cheapest,
        explanation="One local rule, applied again and again, also regrouped the chain of four.",
    ),
    FunctionExercise(
        "merge_scales",
        LESSON,
        calls=lambda grading: [(source,) for source in list(_SCALED)[: None if grading else 4]],
        verify=_merges_soundly,
        explanation="A negative factor changes which values relu keeps, so it has to stay inside.",
    ),
    IrExercise(
        "to_linalg",
        LESSON,
        shapes=product_shapes,
        inputs=normal_inputs,
        expected=_its_value,
        cases=((2, 2, 2), (1, 5, 3), (7, 4, 9)),
        grading_cases=((6, 33, 1),),
        given=_program,
        structure=(holding("linalg.matmul", "use linalg.MatmulOp. The next lesson's schedules look for it."),),
    ),
)
