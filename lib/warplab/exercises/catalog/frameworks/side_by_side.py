"""One softmax from several compilers."""

from typing import TYPE_CHECKING

from warplab.exercises.spec.exercise import Exercise, KernelExercise, Level, NumberExercise, Speed
from warplab.exercises.spec.inputs import extreme_rows
from warplab.exercises.spec.rules import in_cuda_c
from warplab.exercises.spec.tolerances import softmax_rows

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "05_frameworks/03_side_by_side"


def _hint(launch: "LaunchReport") -> str:
    counters = launch.counters
    if launch.geometry.blocks < 256:
        return "give each row a block of its own."
    if counters.global_load_bytes < 64 * counters.global_load_requests or launch.geometry.threads < 32:
        return "share all three loops along the row among at least a warp of threads, the two reductions too."
    return "bind the inner part of each split to the threads, so that neighbours read neighbouring columns."


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "softmax_floor",
        LESSON,
        answer=2 * 4 * 2048 * 512 / 320e3,
        tolerance=0.02,
        explanation="4 MiB in and 4 MiB out are 8.39 MB, and at 320 GB/s that takes 26.2 µs.",
        hint="Count the bytes that must be read, and those that must be written. 320 GB/s is 320,000 bytes a µs.",
        near_misses={13.1: "The result has to be written too.", 6.55: "A float32 takes 4 bytes."},
    ),
    KernelExercise(
        "tvm_softmax",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=extreme_rows,
        expected=softmax_rows,
        cases=((3, 5), (70, 333)),
        grading_cases=((2, 1500),),
        rules=(in_cuda_c,),
        speed=Speed((2048, 512), 0, (Level("gold", "softmax.warp_per_row", 1.6, 1.0, _hint),)),
    ),
)
