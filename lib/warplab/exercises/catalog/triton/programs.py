"""First steps in Triton: programs, masks, fill values and two-dimensional blocks."""

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, KernelExercise, NumberExercise
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import in_triton
from warplab.exercises.spec.tolerances import Expected

LESSON = "03_triton/01_programs"

_MINUTE = 60
_ROOM_TEMPERATURE = 20  # not 0, which a load with no fill value happens to give


def _rises(heat: np.ndarray) -> Expected:
    before = np.pad(heat, (_MINUTE, 0), constant_values=_ROOM_TEMPERATURE)[: heat.size]
    return heat - before, 2 * FLOAT32_STEP * (heat + before)


def _gaps(a: np.ndarray, b: np.ndarray) -> Expected:
    gaps = abs(a[:, None] - b)
    return gaps, 2 * FLOAT32_STEP * gaps


# Most sizes are neither 1 nor a multiple of 16, so that their cases share one build.
EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "threads_behind_programs",
        LESSON,
        answer=1280,
        explanation="10 programs, each of 4 warps of 32. A thread holds 1,024 / 128 = 8 elements of every block.",
        hint="BLOCK decides how many programs there are. What decides how many threads each one has?",
        near_misses={
            10: "That is the number of programs. Each has several warps of threads.",
            40: "That is the number of warps. How many threads has each?",
            128: "That is one program. How many programs cover the array?",
            1152: "Nine programs leave some elements out. Round up.",
            1250: "The last program has as many threads as the others, although part of its block is masked.",
            10_000: "That is a thread for each element, as in Numba. Here the number of threads comes from num_warps.",
            10_240: "That is the number of places in all the blocks. A thread holds several of them.",
        },
    ),
    KernelExercise(
        "minute_rises",
        LESSON,
        shapes=lambda n: {"heat": (n,), "out": (n,)},
        inputs=lambda random, shape: [random.integers(30, 250, shape)],
        expected=_rises,
        cases=((1,), (7,), (61,), (1024,), (1025,), (20_011,)),
        grading_cases=((60,), (300_007,)),
        rules=(in_triton,),
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    KernelExercise(
        "gap_table",
        LESSON,
        shapes=lambda rows, cols: {"a": (rows,), "b": (cols,), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=_gaps,
        cases=((3, 5), (32, 64), (33, 70), (70, 33)),
        grading_cases=((1, 1), (2, 1100), (1100, 2)),
        rules=(in_triton,),
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
    KernelExercise(
        "quarter_turn",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (cols, rows)},
        inputs=normal_inputs,
        expected=np.rot90,
        cases=((1, 1), (2, 3), (33, 130), (130, 65)),
        grading_cases=((64, 32), (2, 1100), (1100, 3)),
        rules=(in_triton,),
        instructions_per_thread=2**20,
        warp_instructions=2**24,
    ),
)
