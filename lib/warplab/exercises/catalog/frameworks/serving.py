"""A kernel behind a server."""

from typing import Any

import numpy as np

from warplab.exercises.catalog._values import as_tuples
from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, FunctionExercise, KernelExercise, NumberExercise
from warplab.exercises.spec.inputs import extreme_rows
from warplab.exercises.spec.rules import at_most_launches, in_triton
from warplab.exercises.spec.tolerances import Expected

LESSON = "05_frameworks/05_serving"

# Arrivals, the largest batch and the longest wait, with the times at which the requests are answered.
_QUEUES: dict[tuple[tuple[int, ...], int, int], tuple[int, ...]] = {
    ((0,), 4, 0): (5,),
    ((0,), 4, 3): (8,),
    ((0, 1, 2), 1, 0): (5, 10, 15),
    ((0, 1, 2, 3), 4, 0): (5, 12, 12, 12),
    ((0, 1, 2, 3), 4, 9): (11, 11, 11, 11),
    ((0, 2, 3, 30), 4, 2): (8, 8, 13, 37),
    ((0, 0, 0, 0, 0, 6), 2, 1): (6, 6, 12, 12, 18, 18),
    ((1, 2, 8, 9, 20, 21, 22), 3, 4): (11, 11, 18, 18, 29, 29, 29),
    ((0, 1, 5, 6, 7), 8, 0): (5, 11, 11, 17, 17),
}


def _log_softmax(x: np.ndarray) -> Expected:
    shifted = x - x.max(1, keepdims=True)
    values = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return values, FLOAT32_STEP * (x.shape[1] + 16 + 4 * abs(x).max(1, keepdims=True))


def _with_a_gap(random: np.random.Generator, shape: tuple[int, ...]) -> list[np.ndarray]:
    """One score in each row is so far below the rest that its share is 0 in float32. Some rows are all low."""
    (x,) = extreme_rows(random, shape)
    x[:, -1] -= 150
    x[1::5] = random.uniform(-1100, -1090, x[1::5].shape)
    return [x]


def _answers_on_time(result: Any, _: np.random.Generator, *queue: Any) -> str | None:
    wanted, result = _QUEUES[queue[0], queue[1], queue[2]], as_tuples(result)
    if not (isinstance(result, tuple) and len(result) == len(wanted)):
        return "Your function must return a list with a time for each request."
    wrong = next(
        (n for n, time in enumerate(wanted) if not isinstance(result[n], int | float) or result[n] != time), None
    )
    if wrong is None:
        return None
    return (
        f"Request {wrong} should be answered at {wanted[wrong]}, not {str(result[wrong])[:20]}. "
        "When does its batch start, and who is in it?"
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "batched_throughput",
        LESSON,
        answer=800,
        explanation="A batch of 16 takes 4 + 16 = 20 ms, so 50 batches a second answer 800 requests. One at a time, "
        "it is 200.",
        hint="How long does one full batch take? How many of those fit into a second?",
        near_misses={
            50: "That is the number of batches.",
            200: "That is with no batching.",
            3200: "Each request adds 1 ms.",
        },
    ),
    FunctionExercise(
        "answer_times",
        LESSON,
        calls=lambda grading: list(_QUEUES)[: None if grading else 7],
        verify=_answers_on_time,
        explanation="Even with no wait allowed, batches form by themselves whenever the model is busy.",
    ),
    KernelExercise(
        "log_softmax",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=_with_a_gap,
        expected=_log_softmax,
        cases=((1, 10), (7, 10), (3, 37), (4, 64)),
        grading_cases=((300, 12),),
        rules=(in_triton, at_most_launches(1, "give each row a program, so that a whole batch is one launch.")),
    ),
)
