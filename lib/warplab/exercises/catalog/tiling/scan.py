"""Prefix sums. They are of whole numbers, and must match exactly."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import Arrays, Exercise, KernelExercise, Level, NumberExercise, Sizes, Speed
from warplab.exercises.spec.rules import at_most, uses_shared_memory

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "02_tiling/04_scan"

_INTEGERS = {"x": np.int32, "out": np.int32}


def _terms(random: np.random.Generator, shape: Sizes) -> Arrays:
    """None is zero, so that a lost one shows. Long sums pass 2**24, where float32 would round them."""
    return [random.integers(1, 100, shape) * random.choice([-1, 1, 1, 1], shape)]


def _readings(random: np.random.Generator, shape: Sizes) -> Arrays:
    """With zeros, and long runs that are all kept or all dropped. At odd lengths both ends are kept; else neither."""
    x = random.integers(-999, 1000, shape) * (random.random(shape) < 0.8)
    run = np.arange(x.size) // 5000 % 4
    x = np.select([run == 1, run == 3], [abs(x) + 1, -abs(x)], x)
    x[[0, -1]] = random.integers(1, 1000, 2) * (1 if x.size % 2 else -1)
    return [x]


def _positives_first(x: np.ndarray) -> np.ndarray:
    kept = x[x > 0]
    return np.pad(kept, (0, x.size - kept.size))


def _silver_hint(launch: "LaunchReport") -> str:
    if launch.geometry.blocks < 40:
        return "give every step that is long many blocks. The scan of the totals can be a call of prefix_sum itself."
    return "scan each block's part in shared memory or by shuffles, scan the blocks' totals, and add them back."


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "doubling_additions",
        LESSON,
        answer=1793,
        explanation="Eight steps of 256, less the 1 + 2 + ... + 128 = 255 that only copy. A loop needs 255 in all.",
        hint="List the distances. In the step with distance d, how many of the 256 elements have one to add?",
        near_misses={
            8: "That is the number of steps. Count the additions in each.",
            255: "That is what a loop needs, or a reduction's tree. Here most threads add in every step.",
            2048: "Nearly. In each step the first few elements have nothing to add.",
            2040: "Only in the first step is there just one element with nothing to add.",
        },
    ),
    KernelExercise(
        "row_scans",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=_terms,
        expected=lambda x: x.cumsum(1),
        cases=((1, 1), (3, 5), (2, 32), (70, 33), (5, 129), (3, 256)),
        grading_cases=((1100, 2), (4, 255)),
        dtypes=_INTEGERS,
        rules=(
            uses_shared_memory,
            at_most(
                "shared_load_requests",
                lambda rows, cols: 320 * rows,
                "keep the doubling steps. A thread that adds up all the earlier elements does far more work.",
            ),
        ),
        instructions_per_thread=2**16,
        warp_instructions=2**24,
    ),
    KernelExercise(
        "prefix_sum",
        LESSON,
        shapes=lambda n: {"x": (n,), "out": (n,)},
        inputs=_terms,
        expected=np.cumsum,
        cases=((1,), (5,), (33,), (256,), (257,), (1025,), (4096,), (8193,), (70_001,), (300_007,)),
        grading_cases=((2,), (2049,), (65_537,)),
        dtypes=_INTEGERS,
        speed=Speed(
            sizes=(2_048_000,),  # even blocks of 1,024 leave more totals than one block has threads
            correct_score=0.3,
            levels=(
                Level("silver", "scan.shared_blocks", 2.5, 0.8, _silver_hint),
                Level(
                    "gold",
                    "scan.totals_first",
                    1.3,
                    1.0,
                    "find the totals first, so that `out` is written once and never read. Give each block a few "
                    "thousand elements, and scan them by shuffles.",
                ),
            ),
        ),
        instructions_per_thread=2**22,
        warp_instructions=2**27,
    ),
    KernelExercise(
        "keep_positive",
        LESSON,
        shapes=lambda n: {"x": (n,), "out": (n,)},
        inputs=_readings,
        expected=_positives_first,
        cases=((1,), (2,), (9,), (256,), (257,), (1025,), (300_007,)),
        grading_cases=((33,), (4096,), (70_000,)),
        dtypes=_INTEGERS,
        instructions_per_thread=2**20,  # too few for one thread to walk the longest array
        warp_instructions=2**25,
    ),
)
