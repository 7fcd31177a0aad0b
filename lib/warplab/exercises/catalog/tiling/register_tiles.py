"""Arrays in registers, and a register-tiled matrix product."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import (
    FLOAT32_STEP,
    Arrays,
    ChoiceExercise,
    Exercise,
    KernelExercise,
    Level,
    NumberExercise,
    Sizes,
    Speed,
)
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import Expected, matrix_product

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "02_tiling/06_register_tiles"

_CONSTANT_LOOPS = "give every loop that indexes a local array a constant length, and put any guard inside it."


def _points(random: np.random.Generator, coefficients: Sizes, x: Sizes) -> Arrays:
    """Near 1 in size, so that every coefficient counts."""
    return [random.standard_normal(coefficients), random.uniform(0.95, 1.01, x) * random.choice([-1, 1], x)]


def _values(coefficients: np.ndarray, x: np.ndarray) -> Expected:
    """The tolerance is the worst case of Horner's rule."""
    return np.polyval(coefficients, x), (coefficients.size + 1) * FLOAT32_STEP * np.polyval(abs(coefficients), abs(x))


def _polynomial_hint(launch: "LaunchReport") -> str:
    counters = launch.counters
    if counters.local_requests:
        return f"your arrays are still in local memory, so {_CONSTANT_LOOPS}"
    if counters.float64_instructions:
        return "keep the points and the totals in float32."
    return "keep eight points for each thread, and let the innermost loop do nothing but their multiply-adds."


def _patch_hint(launch: "LaunchReport") -> str:
    counters = launch.counters
    if counters.float64_instructions:
        return "keep the sums in float32."
    if not counters.shared_requests:
        return "start from your tiled kernel: the block copies tiles of a and b into shared memory."
    if counters.local_requests:
        return (
            f"your sums are in local memory, so {_CONSTANT_LOOPS} "
            "If they are constant already, the compiler found too much to unroll: put the loop over k outermost."
        )
    if counters.shared_bank_conflicts > counters.shared_requests / 4:
        return "spread a thread's rows and columns out, so that neighbouring threads take neighbouring elements."
    if launch.occupancy < 0.5:
        return "use fewer registers, so that an SM holds two blocks: a smaller patch, or loops with constant bounds."
    return "give each thread a larger square patch, in loops whose bounds are all constants."


EXERCISES: tuple[Exercise, ...] = (
    KernelExercise(
        "polynomial",
        LESSON,
        shapes=lambda terms, n: {"coefficients": (terms,), "x": (n,), "out": (n,)},
        inputs=_points,
        expected=_values,
        cases=((1, 1), (3, 5), (2, 256), (9, 257), (5, 2048), (33, 2049), (128, 5003)),
        grading_cases=((127, 3), (4, 1024), (7, 20_001)),
        speed=Speed((128, 655_360), 0, (Level("gold", "polynomial.eight_each", 2.0, 1.0, _polynomial_hint),)),
        instructions_per_thread=2**18,
    ),
    NumberExercise(
        "reads_per_multiply",
        LESSON,
        answer=0.375,
        tolerance=0.02,
        explanation="8 + 4 = 12 reads feed 8 × 4 = 32 multiply-adds: over five times fewer reads than before.",
        hint="For one k, count the values that the thread reads, and then the multiply-adds that it makes of them.",
        near_misses={
            12: "Those are the reads for one k. How many multiply-adds share them?",
            32: "Those are the multiply-adds for one k. How many values do they need?",
            2.667: "That is multiply-adds for each read. Turn it over.",
            2: "That is so if nothing is used twice. Each value of a serves a whole row of the patch.",
        },
    ),
    KernelExercise(
        "fast_matmul",
        LESSON,
        shapes=lambda rows, depth, cols: {"a": (rows, depth), "b": (depth, cols), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=matrix_product,
        cases=((1, 1, 1), (3, 5, 2), (17, 33, 9), (64, 16, 64), (5, 40, 135), (140, 6, 20), (131, 81, 197)),
        grading_cases=((2, 300, 3), (1, 7, 300), (300, 7, 1), (128, 96, 256)),
        speed=Speed(
            sizes=(1280, 64, 1024),  # whole waves of squares of 64 or 128 on 40 SMs
            correct_score=0.2,
            levels=(
                Level("bronze", "gemm.tiled", 1.6, 0.4, _patch_hint),
                Level("silver", "gemm.patches_of_4", 1.9, 0.8, _patch_hint),
                Level("gold", "gemm.patches_of_8", 1.28, 1.0, _patch_hint),
            ),
        ),
    ),
    ChoiceExercise(
        "patch_when_small",
        LESSON,
        answer="1x1",
        explanation="Its 64 blocks reach all 40 SMs. Patches of 4 × 4 make four blocks, and 8 × 8 just one.",
        wrong={
            "4x4": "Each of its blocks fills 64 × 64 elements. How many SMs get one?",
            "8x8": "That was the best for a large product. How many of its squares does this one need?",
        },
    ),
)
