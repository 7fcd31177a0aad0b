"""Kernel, thread, block and grid."""

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Arrays, Exercise, KernelExercise, NumberExercise, Sizes
from warplab.exercises.spec.inputs import normal_inputs

LESSON = "01_execution_model/01_first_kernel"

# Around the sizes of a warp and of common blocks, and past the largest block.
_LENGTHS = ((1,), (5,), (32,), (100,), (256,), (257,), (1025,), (300_007,))
_GRADING_LENGTHS = ((2,), (129,), (1024,), (70_001,))
_PER_THREAD, _IN_ALL = 2**18, 2**23  # instructions; a loop over the whole array exceeds them


def _temperatures(random: np.random.Generator, shape: Sizes) -> Arrays:
    return [random.uniform(-60, 60, shape).astype(np.float32)]


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "blocks_needed",
        LESSON,
        answer=40,
        explanation="39 blocks cover 9,984 elements, so a 40th is needed for the last 16.",
        hint="How many threads do your blocks have in all? You need 10,000, with less than a block to spare.",
        near_misses={
            39: "39 blocks have 9,984 threads. Which thread takes element 9,999?",
            39.0625: "A grid is made of whole blocks.",
        },
    ),
    NumberExercise(
        "owning_thread",
        LESSON,
        answer=136,
        explanation="Blocks 0 to 18 cover elements 0 to 4,863, so element 5,000 goes to thread 136 of block 19.",
        hint="First find the block that holds element 5,000, and the element at which that block starts.",
        near_misses={
            19: "That is its block. Which thread of that block is it?",
            5000: "That is its place in the whole grid. threadIdx.x starts again from 0 in every block.",
            **dict.fromkeys((135, 137), "Close. Both elements and threads count from 0."),
        },
    ),
    KernelExercise(
        "to_fahrenheit",
        LESSON,
        shapes=lambda n: {"celsius": (n,), "out": (n,)},
        inputs=_temperatures,
        expected=lambda celsius: (1.8 * celsius + 32, 4 * FLOAT32_STEP * (1.8 * abs(celsius) + 72)),
        cases=_LENGTHS,
        grading_cases=_GRADING_LENGTHS,
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "neighbour_differences",
        LESSON,
        shapes=lambda n: {"x": (n + 1,), "out": (n,)},
        inputs=normal_inputs,
        expected=lambda x: (np.diff(x), 2 * FLOAT32_STEP * (abs(x[1:]) + abs(x[:-1]))),
        cases=_LENGTHS,
        grading_cases=_GRADING_LENGTHS,
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
)
