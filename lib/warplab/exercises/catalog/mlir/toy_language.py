"""A front end and a dialect."""

from typing import Any

import numpy as np

from warplab.exercises.catalog.mlir._mat import difference, function_of, shapes_in
from warplab.exercises.spec.exercise import Exercise, FunctionExercise, NumberExercise

LESSON = "04_mlir/02_toy_language"

_UNUSED = {
    "def f(a: [2, 2], b: [2, 2]):\n    return a @ b": (),
    "def f(a: [2, 2], b: [2, 2]):\n    c = a @ b\n    return a + b": ("c",),
    "def f(a: [2, 2], b: [2, 2]):\n    c = relu(2 * a)\n    return c": ("b",),
    "def f(a: [2, 2], b: [2, 2]):\n    c = relu(b)\n    d = c + a\n    return transpose(a)": ("b", "c", "d"),
    "def f(a: [2, 2], b: [2, 2]):\n    c = a + a\n    d = c @ c\n    e = relu(d)\n    return e * b": (),
}
_UNUSED_IN_GRADING = {
    "def g(x: [3, 3], y: [3, 3], z: [3, 3]):\n    p = x @ y\n    q = relu(z)\n    r = q + p\n    return 2 * p": (
        "q",
        "r",
        "z",
    ),
    "def g(x: [3, 3], y: [3, 3]):\n    p = y + y\n    q = transpose(relu(x @ x))\n    return q": ("p", "y"),
}
_WITH_NEW_OPERATIONS = (
    "def f(x: [3, 5]):\n    return rowsum(x)",
    "def f(a: [2, 3], b: [2, 4]):\n    return beside(a, b)",
    "def f(a: [2, 3], b: [5, 3]):\n    return beside(a, b)",
    "def f(x: [4, 6], w: [7, 2]):\n    return beside(x, rowsum(x * x)) @ w",
    "def f(a: [1, 3], b: [4, 3]):\n    return beside(a, b)",
    "def g(x: [6, 2]):\n    y = rowsum(transpose(x))\n    return beside(y, beside(y, transpose(x)))",
    "def g(x: [6, 2]):\n    return beside(x, rowsum(transpose(x)))",
)


def _names_the_unused(result: Any, _: np.random.Generator, source: str) -> str | None:
    if not isinstance(result, tuple) or not all(isinstance(name, str) for name in result):
        return "Your function must return a list of names, each as text."
    wanted = (_UNUSED | _UNUSED_IN_GRADING)[source]
    if extra := sorted(set(result) - set(wanted)):
        return f"Your list has `{extra[0][:50]}`, which is needed for the result, or is no variable."
    if missing := sorted(set(wanted) - set(result)):
        return f"Your list lacks `{missing[-1]}`. Does the returned value depend on it?"
    return None


def _is_compiled(result: Any, random: np.random.Generator, source: str) -> str | None:
    from warplab.exercises.judging.results import module_of

    try:
        function_of(source)(*map(np.ones, shapes_in(source)))
    except ValueError:
        return None if result is None else "This has a shape error, and was accepted.\nTry: raise mat.MatError."
    if result is None:
        return "This is a good program, and was turned down.\nTry: compile it in a cell, and read the error."
    return difference(module_of(result), source, random)


EXERCISES: tuple[Exercise, ...] = (
    FunctionExercise(
        "unused_names",
        LESSON,
        calls=lambda grading: [(source,) for source in (*_UNUSED, *(_UNUSED_IN_GRADING if grading else ()))],
        verify=_names_the_unused,
        explanation="That is liveness analysis. On SSA form it is simpler still, as each value lists its own uses.",
    ),
    NumberExercise(
        "toy_operations",
        LESSON,
        answer=7,
        explanation="Two transposes, two products, a scale, a relu and an add. The front end translates what it "
        "sees, and neither shares nor drops anything.",
        hint="Each operator and each call in the source becomes one operation. What does a bare name become?",
        near_misses={
            4: "That is what an optimiser would leave. The front end does not look for repeated or unused work.",
            5: "The front end does not notice that an expression comes twice.",
            6: "Count the line whose result is never used, too.",
            8: "`copy = square` makes no operation. It gives one value a second name.",
        },
    ),
    FunctionExercise(
        "new_operations",
        LESSON,
        calls=lambda grading: [(source,) for source in _WITH_NEW_OPERATIONS[: None if grading else 5]],
        verify=_is_compiled,
        explanation="The front end, the printer and shape inference took your operations with no change.",
    ),
)
