"""Softmax over rows."""

import numpy as np

from warplab.exercises.exercise import FLOAT32_STEP, Arrays, Exercise, KernelExercise, Level, Sizes, Speed


def _scores(random: np.random.Generator, shape: Sizes) -> Arrays:
    """Rows of three kinds: ordinary, so large that exp overflows, and so negative that it gives 0."""
    offsets = np.resize([0, 200, -200], shape[0])[:, None]
    return [(3 * random.standard_normal(shape) + offsets).astype(np.float32)]


def _softmax(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tolerance is relative, as a wide row's values are all tiny. It covers the sum and exp's argument."""
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    values = weights / weights.sum(axis=1, keepdims=True)
    steps = x.shape[1] + 16 + 4 * abs(x).max(axis=1, keepdims=True)
    return values, steps * FLOAT32_STEP * values


EXERCISES: tuple[Exercise, ...] = (
    KernelExercise(
        "softmax",
        None,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=_scores,
        expected=_softmax,
        cases=((1, 1), (1, 5), (3, 7), (4, 32), (70, 3), (5, 33), (33, 130), (3, 2500)),
        grading_cases=((1100, 2), (7, 257), (6, 1025), (3, 9001)),
        speed=Speed(
            sizes=(1280, 1024),
            correct_score=0.6,
            levels=(
                Level(
                    "coalesced",
                    "softmax.warp_per_row",
                    ratio=2.0,
                    score=1.0,
                    hint=lambda _: "share each row among a warp or a block, whose threads read neighbouring columns.",
                ),
            ),
        ),
    ),
)
