"""Reductions along a row in Triton: fill values, a softmax in one block, and one for rows too wide for that."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, KernelExercise, Level, NumberExercise, Sizes, Speed
from warplab.exercises.spec.inputs import extreme_rows, peaked_rows
from warplab.exercises.spec.rules import at_most_launches, in_triton, require
from warplab.exercises.spec.tolerances import Expected, softmax_rows

if TYPE_CHECKING:
    from warplab.exercises.spec.rules import Trial
    from warplab.runtime.report import LaunchReport

LESSON = "03_triton/02_row_fusion"

# Each power of two is a build, so most of these rows round up to 8.
_ONE_BLOCK_CASES = ((3, 1), (3, 5), (4, 8), (70, 7), (5, 2500))
_ONE_BLOCK_GRADING_CASES = ((1, 1), (1100, 6), (4, 4096))
_MOST_THREADS = 1024  # where a block is smaller than its program, several threads load each element
_LARGEST_BLOCK = 2**20  # that Triton compiles


def _same_shapes(rows: int, cols: int) -> dict[str, Sizes]:
    return {"x": (rows, cols), "out": (rows, cols)}


def _spans(x: np.ndarray) -> Expected:
    spans = np.ptp(x, axis=1)
    return spans, 2 * FLOAT32_STEP * spans


def _loads_once(trial: "Trial") -> bool:
    rows, cols = trial.sizes
    return trial.total("global_load_bytes") <= 4 * rows * (cols + _MOST_THREADS)


def _speed_hint(launch: "LaunchReport") -> str:
    if launch.bound == "DRAM bandwidth":
        return "load each score only twice, by finding the maximum and the sum in the same pass."
    return "one launch, with blocks of 1,024 to 4,096. With so few programs, each needs many loads under way at once."


EXERCISES: tuple[Exercise, ...] = (
    KernelExercise(
        "row_spans",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows,)},
        inputs=extreme_rows,
        expected=_spans,
        cases=_ONE_BLOCK_CASES,
        grading_cases=_ONE_BLOCK_GRADING_CASES,
        rules=(in_triton,),
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    NumberExercise(
        "megabytes_saved",
        LESSON,
        answer=76.8,
        tolerance=0.01,
        explanation="3.2 million elements, each moving 8 bytes instead of 32. Masked places move nothing.",
        hint="How many bytes does one load and one store of a float32 move? Take that from 32, for every element of x.",
        near_misses={
            25.6: "That is what the fused kernel still moves. How much less is it than before?",
            102.4: "That is what the five launches move. The fused kernel has to move some of it too.",
            122.88: "The blocks have 1,024 places, but a masked place touches no memory.",
            61.44: "The blocks have 1,024 places, but a masked place touches no memory.",
            89.6: "The fused kernel stores each weight, as well as loading each score.",
            73.24: "That is in units of 2**20 bytes. A megabyte here is a million.",
            76_800_000: "That is in bytes. Give it in millions.",
        },
    ),
    KernelExercise(
        "one_load_softmax",
        LESSON,
        shapes=_same_shapes,
        inputs=peaked_rows,
        expected=softmax_rows,
        cases=_ONE_BLOCK_CASES,
        grading_cases=_ONE_BLOCK_GRADING_CASES,
        rules=(
            in_triton,
            at_most_launches(1, "give each row a program, and start them all with one grid."),
            require(
                _loads_once,
                "The task allows one load of each score, and your kernel makes more.\n"
                "Try: load the whole row as one block, and keep it in a variable.",
            ),
        ),
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    KernelExercise(
        "wide_softmax",
        LESSON,
        shapes=_same_shapes,
        inputs=peaked_rows,
        expected=softmax_rows,
        cases=((3, 1), (70, 5), (4, 1025), (8, 8193), (1, _LARGEST_BLOCK + 3)),
        grading_cases=((1100, 2), (4, 4096), (5, 20_001)),
        rules=(in_triton,),
        speed=Speed(
            (80, 32_768),
            0.5,
            (
                Level("silver", "triton_row_fusion.online", 1.8, 0.75, _speed_hint),
                Level("gold", "triton_row_fusion.online", 1.2, 1.0, _speed_hint),
            ),
        ),
    ),
)
