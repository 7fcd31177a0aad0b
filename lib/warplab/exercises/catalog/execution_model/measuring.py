"""Measuring: the least possible time, fusion, occupancy and launch shapes."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import (
    FLOAT32_STEP,
    Arrays,
    Exercise,
    KernelExercise,
    Level,
    NumberExercise,
    Sizes,
    Speed,
)
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import Expected

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "01_execution_model/06_measuring"

_FUSING_HINT = "count the bytes that your launches read and write. Which of those arrays need not exist at all?"


def _onsets(real: np.ndarray, imag: np.ndarray) -> Expected:
    power = real**2 + imag**2
    return np.maximum(np.diff(power), 0), 4 * FLOAT32_STEP * (power[1:] + power[:-1])


def _scores(random: np.random.Generator, scores: Sizes, limits: Sizes) -> Arrays:
    """In quarters, so that some scores equal a limit."""
    return [random.integers(-100, 100, scores) / 4, random.integers(-100, 120, limits) / 4]


def _filling_hint(launch: "LaunchReport") -> str:
    threads = launch.geometry.blocks * launch.geometry.threads
    if threads < 20_000:
        return f"your slowest launch has {threads:,} threads, and the GPU has room for 40,960. Share the scores out."
    if launch.counters.global_atomic_requests > launch.counters.global_load_requests / 8:
        return "make fewer atomics. Let a thread count many scores in a variable, and add that to `out` once."
    return "use blocks of 128 or 256 threads, whose lanes read the same score or neighbouring ones."


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "least_microseconds",
        LESSON,
        answer=126.5,
        tolerance=0.03,
        explanation=(
            "32 MB at 253 GB/s take 126 µs, and 128 million operations only 19 µs. At 4 operations a byte, "
            "memory is the limit."
        ),
        hint="Work out one time from the bytes, and another from the operations. The kernel can beat neither.",
        near_misses={
            19.2: "That is the time for the arithmetic. How long do the bytes take?",
            63.2: "Each element is read, and its result is written. Both cross to DRAM.",
            31.6: "A float32 is 4 bytes.",
            145.7: "Memory and arithmetic work at the same time, so their times do not add up.",
            126.5e-6: "Give it in microseconds.",
        },
    ),
    KernelExercise(
        "onsets",
        LESSON,
        shapes=lambda n: {"real": (n + 1,), "imag": (n + 1,), "out": (n,)},
        inputs=normal_inputs,
        expected=_onsets,
        cases=((1,), (5,), (100,), (255,), (256,), (257,), (1025,)),
        grading_cases=((2,), (1024,), (70_001,)),
        speed=Speed(
            sizes=(655_360,),
            correct_score=0,
            levels=(
                Level("silver", "fusion.fused", 2.1, 0.5, _FUSING_HINT),
                Level("gold", "fusion.fused", 1.3, 1.0, _FUSING_HINT),
            ),
        ),
        instructions_per_thread=2**18,
        warp_instructions=2**24,
    ),
    NumberExercise(
        "resident_warps",
        LESSON,
        answer=28,
        explanation="A block of 200 takes 7 warps. Four blocks fit and a fifth does not: 28 of 32, or 87.5%.",
        hint="How many warps does one block take? How many whole blocks fit, under each of the three limits?",
        near_misses={
            32: "That is the most that an SM can hold. It takes only whole blocks.",
            **dict.fromkeys((25, 30, 31.25), "A warp that is partly empty still takes a whole warp's room."),
            35: "Five blocks have only 1,000 threads, but do their warps fit?",
            4: "That is the number of blocks. How many warps do they have?",
            7: "That is one block. How many blocks fit?",
        },
    ),
    KernelExercise(
        "count_below",
        LESSON,
        shapes=lambda n, m: {"scores": (n,), "limits": (m,), "out": (m,)},
        inputs=_scores,
        expected=lambda scores, limits: np.searchsorted(np.sort(scores), limits),
        cases=((1, 1), (5, 3), (100, 33), (257, 256), (3, 1100), (1025, 257), (5003, 2)),
        grading_cases=((1, 513), (1024, 1), (40_001, 7)),
        dtypes={"out": np.int32},
        speed=Speed(
            sizes=(32_768, 256),
            correct_score=0,
            levels=(
                Level("bronze", "launch_shape.split", 11.0, 0.4, _filling_hint),
                Level("silver", "launch_shape.split", 4.5, 0.7, _filling_hint),
                Level("gold", "launch_shape.split", 2.0, 1.0, _filling_hint),
            ),
        ),
        instructions_per_thread=2**20,
        warp_instructions=2**26,
    ),
)
