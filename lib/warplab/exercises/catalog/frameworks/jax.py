"""JAX's transformations. An answer gives its values, and the names of its jaxpr's primitives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warplab.exercises.catalog._values import floats, mismatch
from warplab.exercises.spec.exercise import Exercise, FunctionExercise, NumberExercise
from warplab.exercises.spec.tolerances import softmax_rows

LESSON = "05_frameworks/02_jax"

_MOST_EQUATIONS = 40


def _verifier(
    expected: Callable[..., np.ndarray], has: str, lacks: tuple[str, ...], remedy: str
) -> Callable[..., str | None]:
    def verify(result: Any, _: np.random.Generator, *arrays: np.ndarray) -> str | None:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(primitives := result[1], tuple)):
            return "The answer must be wrapped in the lesson's `traced`."
        if problem := mismatch("result", result[0], expected(*(array.astype(float) for array in arrays))):
            return problem
        faults = [
            *[f"has {len(primitives):,} equations, where {_MOST_EQUATIONS} are allowed"]
            * (len(primitives) > _MOST_EQUATIONS),
            *[f"has no {has}"] * bool(has and has not in primitives),
            *(f"has a {name}" for name in lacks if name in primitives),
        ]
        return f"The values are right, but the jaxpr {faults[0]}.\nTry: {remedy}" if faults else None

    return verify


def _smoothed(x: np.ndarray) -> np.ndarray:
    ages = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
    return np.tril(0.1 * 0.9 ** abs(ages)) @ x


def _gradients(w: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    guesses = np.tanh(xs @ w)
    return (2 * (guesses - ys) * (1 - guesses**2))[:, None] * xs


def _is_a_blocked_softmax(result: Any, random: np.random.Generator, x: np.ndarray) -> str | None:
    launch, remedy = f"pallas_call[{-(-len(x) // 8)}]", "use pl.pallas_call, with one program for every 8 rows."
    problem = _verifier(lambda scores: softmax_rows(scores)[0], launch, (), remedy)(result, random, x)
    unwritten = "\nIn Pallas, NaN is also what a block holds if it was never written." * ("NaN" in (problem or ""))
    return problem and problem + unwritten


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "traces_counted",
        LESSON,
        answer=3,
        explanation="Once for 8 float32, once for 9 float32, and once for 8 int32. Other values need no new trace.",
        hint="A trace is kept for each combination of shapes and types. How many different ones are there?",
        near_misses={
            5: "A trace never sees the values, so new values alone do not need another.",
            2: "Both the shape and the type of the elements count.",
            4: "The first trace is still kept when its shape comes round again.",
        },
    ),
    FunctionExercise(
        "smooth",
        LESSON,
        calls=lambda grading: [floats(n, (n,)) for n in (1, 6, 50, *[120] * grading)],
        verify=_verifier(_smoothed, "scan", (), "move the loop's body into a function for lax.scan."),
        explanation="The jaxpr is now the same size at any length.",
    ),
    FunctionExercise(
        "example_gradients",
        LESSON,
        calls=lambda grading: [
            tuple(item / 2 for item in floats(n, (5,), (n, 5), (n,))) for n in (5, 1, 30, *[64] * grading)
        ],
        verify=_verifier(_gradients, "", ("scan", "while"), "let jax.vmap stand in for the loop."),
        explanation="One rule for each primitive, applied twice over, made a program that you never wrote.",
    ),
    FunctionExercise(
        "pallas_softmax",
        LESSON,
        calls=lambda grading: [(40 * floats(n, (n, 3 * n + 1))[0],) for n in (8, 3, 21, *[40] * grading)],
        verify=_is_a_blocked_softmax,
        explanation="It is your Triton kernel, with the offsets and masks moved into a BlockSpec.",
    ),
)
