"""CUDA C++, and reading PTX."""

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Arrays, Exercise, KernelExercise, NumberExercise, Sizes
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import at_most, in_cuda_c
from warplab.exercises.spec.tolerances import Expected, summed

LESSON = "01_execution_model/07_cuda_c"

_PER_THREAD, _IN_ALL = 2**18, 2**23  # instructions; a loop over the whole array exceeds them


def _temperatures(random: np.random.Generator, shape: Sizes) -> Arrays:
    return [random.uniform(-80, 140, shape)]


def _means_of_four(x: np.ndarray) -> Expected:
    return summed(x.reshape(x.shape[0] // 2, 2, -1, 2) / 4, axis=(1, 3))


EXERCISES: tuple[Exercise, ...] = (
    KernelExercise(
        "to_celsius_in_c",
        LESSON,
        shapes=lambda n: {"fahrenheit": (n,), "out": (n,)},
        inputs=_temperatures,
        expected=lambda fahrenheit: ((fahrenheit - 32) * 5 / 9, 4 * FLOAT32_STEP * (abs(fahrenheit) + 32)),
        cases=((1,), (5,), (256,), (257,), (1025,), (300_007,)),
        grading_cases=((2,), (1024,), (70_001,)),
        rules=(
            in_cuda_c,
            at_most("float64_instructions", 0, "end each decimal number with f, as in 0.5f, and use no double."),
        ),
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "shrink_in_c",
        LESSON,
        shapes=lambda rows, cols: {"x": (2 * rows, 2 * cols), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=_means_of_four,
        cases=((1, 1), (2, 2), (3, 5), (16, 16), (40, 7), (17, 33), (2, 1100), (130, 70)),
        grading_cases=((1, 9), (1100, 1), (64, 96)),
        rules=(in_cuda_c,),
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "histogram_in_c",
        LESSON,
        shapes=lambda n: {"pixels": (n,), "out": (256,)},
        inputs=lambda random, shape: [random.integers(256, size=shape)],
        expected=lambda pixels: np.bincount(pixels, minlength=256),
        cases=((1,), (40,), (256,), (257,), (1025,), (300_007,)),
        grading_cases=((2,), (1024,), (70_001,)),
        dtypes={"pixels": np.uint8, "out": np.int32},
        rules=(in_cuda_c,),
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    NumberExercise(
        "element_loaded_in_c",
        LESSON,
        answer=401,
        explanation="i is 2 × 64 + 5 = 133. The load is 12 × 133 + 8 bytes into x, which is x[3 * 133 + 2].",
        hint="Find %r4 first. Then count the bytes from the start of x to the load, and turn them into elements.",
        near_misses={
            133: "That is %r4, and the element of out that it stores. The load has another address.",
            1604: "That is in bytes. How many bytes does an element have?",
            399: "Look at the load's square brackets: they add something.",
            407: "The 8 in the square brackets counts bytes too.",
            17: "That would be thread 5 of block 0. What does mad add to the thread's number?",
        },
    ),
)
