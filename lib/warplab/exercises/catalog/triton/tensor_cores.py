"""Matrix multiplication on tensor cores."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, KernelExercise, Level, NumberExercise, Speed
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import in_triton
from warplab.exercises.spec.tolerances import Expected, matrix_product

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "03_triton/03_tensor_cores"


def _squared_distances(x: np.ndarray, y: np.ndarray) -> Expected:
    """The three terms may cancel, so the error goes by the points' lengths. tf32x3 passes, and TF32 does not."""
    lengths = (x**2).sum(1)[:, None] + (y**2).sum(1)
    return lengths - 2 * x @ y.T, 64 * FLOAT32_STEP * lengths


def _speed_hint(launch: "LaunchReport") -> str:
    if not launch.counters.tensor_instructions:
        return "multiply the two float16 blocks with tl.dot, which is the only way to the tensor cores."
    if launch.analysis and any(".tf32.tf32" in text for text in launch.analysis.code.ptx):
        return "give tl.dot the float16 blocks as you loaded them. As float32 they are multiplied at half the rate."
    if launch.analysis and launch.analysis.resources.spill_bytes:
        return "give a thread fewer sums, by smaller blocks or a larger num_warps. They do not fit in its registers."
    return (
        "give each program a patch as large as the one in your prediction, in steps 32 or 64 deep. "
        "Start with the default num_warps and num_stages."
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "operations_per_byte",
        LESSON,
        answer=64,
        explanation="2 × 128 × 128 × 32 operations, for two blocks of 128 × 32 values at 2 bytes each. The depth "
        "cancels, and leaves half the side. So a side of 64 gives 32, too few for L2 to keep up; 128 just does it.",
        hint="A step adds 32 products to each of 128 × 128 sums. It loads one block of a, and one of b.",
        near_misses={
            32: "A multiply-add is two operations, and a float16 is two bytes.",
            128: "That is for each value loaded, or for one block alone. Count the bytes of both blocks.",
            256: "A step loads two blocks, and a float16 is two bytes.",
        },
    ),
    KernelExercise(
        "half_matmul",
        LESSON,
        shapes=lambda rows, depth, cols: {"a": (rows, depth), "b": (depth, cols), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=matrix_product,
        # Three builds: every size is 1, or none is a multiple of 16, or all are.
        cases=((1, 1, 1), (3, 5, 2), (17, 33, 9), (48, 80, 32), (5, 70, 261), (259, 6, 20), (131, 150, 135)),
        grading_cases=((2, 700, 3), (515, 7, 3), (3, 7, 515), (144, 272, 288)),
        dtypes={"a": np.float16, "b": np.float16},
        rules=(in_triton,),
        device="a100",
        speed=Speed(
            (1536, 512, 2304),  # two patches of 128 x 128 for each of the 108 SMs
            correct_score=0.5,
            levels=(
                Level("silver", "triton_gemm.blocks_of_128", 1.9, 0.8, _speed_hint),
                Level("gold", "triton_gemm.blocks_of_128", 1.25, 1.0, _speed_hint),
            ),
        ),
    ),
    KernelExercise(
        "squared_distances",
        LESSON,
        shapes=lambda rows, axes, cols: {"x": (rows, axes), "y": (cols, axes), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=_squared_distances,
        cases=((5, 3, 7), (70, 19, 3), (2, 31, 131), (80, 32, 144)),
        grading_cases=((1, 1, 1), (261, 2, 67)),
        rules=(in_triton,),
        device="a100",
    ),
    NumberExercise(
        "wave_mebibytes",
        LESSON,
        answer=35,
        explanation="216 programs make a rectangle of 8 × 27 patches, which needs 8 bands of a and 27 of b.",
        hint="Count the rows and the columns of patches in the lower picture's dark area. Each needs one band.",
        near_misses={
            130: "That is the wave in row order. Count the grouped one.",
            27: "Those are the bands of b. The wave reads bands of a too.",
            216: "That counts the patches. All those in a row share one band of a, and those in a column one of b.",
            432: "That is what the programs load. A band that several of them load comes from DRAM only once.",
        },
    ),
)
