"""Autotuning a GEMM, and sharing its depth among programs."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import Exercise, KernelExercise, Level, NumberExercise, Sizes, Speed
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import Rule, at_most_blocks, in_triton
from warplab.exercises.spec.tolerances import matrix_product
from warplab.gpu.devices import DEVICES

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "03_triton/04_autotuning"

_SMS = DEVICES["a100"].sm_count
# Two builds: no size is 1 or a multiple of 16, or all are multiples.
_CASES = ((3, 5, 2), (17, 70, 9), (48, 80, 32), (5, 300, 261), (259, 6, 20), (131, 150, 135))


def _product(name: str, speed: Speed, *rules: Rule, more_cases: tuple[Sizes, ...] = ()) -> KernelExercise:
    return KernelExercise(
        name,
        LESSON,
        shapes=lambda rows, depth, cols: {"a": (rows, depth), "b": (depth, cols), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=matrix_product,
        cases=(*_CASES, *more_cases),
        grading_cases=((2, 700, 3), (515, 7, 3), (3, 7, 515), (144, 272, 288)),
        dtypes={"a": np.float16, "b": np.float16},
        rules=(in_triton, *rules),
        device="a100",
        speed=speed,
    )


def _tuning_hint(launch: "LaunchReport") -> str:
    if launch.geometry.blocks < _SMS / 2:
        return f"offer smaller patches. The winner has {launch.geometry.blocks} programs, for {_SMS} SMs."
    return "offer patches no taller than out, with deeper steps or more stages, so that more loads are under way."


def _split_hint(launch: "LaunchReport") -> str:
    if launch.geometry.blocks < _SMS:
        return f"cut the depth into more parts. You have {launch.geometry.blocks} programs, for {_SMS} SMs."
    return 'use a few hundred programs, with patches of about 64 × 64. Add once, after the loop, with sem="relaxed".'


def _stream_hint(launch: "LaunchReport") -> str:
    if not launch.counters.global_atomic_requests:
        return "share out steps, not whole patches. A program that takes two patches doubles the time."
    return (
        "give every program the same number of steps, to within one, and keep the launcher's settings. "
        'Add to out once for each patch that a program touches, with sem="relaxed".'
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "pipeline_bytes",
        LESSON,
        answer=196_608,
        explanation="A step's blocks take (128 × 64 + 64 × 256) × 2 = 49,152 bytes, and 5 stages keep 4 of those. "
        "The step that is being multiplied has moved on to registers.",
        hint="Find the bytes of one step's block of a and block of b. How many such pairs does the table show?",
        near_misses={
            245_760: "That is a pair of blocks for every stage. Check that rule against the table.",
            49_152: "That is one step's blocks. The pipeline holds several steps.",
            98_304: "That is the number of values, and a float16 takes two bytes.",
            393_216: "The blocks are float16. The float32 sums stay in registers.",
            192: "Give it in bytes.",
        },
    ),
    _product(
        "tuned_matmul",
        Speed(
            (32, 2048, 3072),
            correct_score=0,
            levels=(
                Level("silver", "triton_tuning.deep_steps", 1.65, 0.6, _tuning_hint),
                Level("gold", "triton_tuning.deep_steps", 1.17, 1.0, _tuning_hint),
            ),
        ),
    ),
    _product(
        "split_k_matmul",
        Speed(
            (128, 16_384, 128),
            correct_score=0.3,
            levels=(
                Level("silver", "triton_split_k.in_64_parts", 3.3, 0.7, _split_hint),
                Level("gold", "triton_split_k.in_64_parts", 1.9, 1.0, _split_hint),  # a second launch to sum fits in
            ),
        ),
    ),
    _product(
        "stream_k_matmul",
        Speed(
            (1408, 2048, 1280),  # 110 patches of 128 x 128
            correct_score=0.3,
            levels=(Level("gold", "triton_stream_k.even_shares", 1.25, 1.0, _stream_hint),),
        ),
        at_most_blocks(_SMS, "launch one program for each SM, and let each loop over its share of the work."),
        more_cases=((3, 70, 30_001),),  # a share of several patches
    ),
)
