"""From IR to a GPU kernel: by hand, and by schedule."""

from typing import TYPE_CHECKING

from warplab.exercises.catalog.mlir._structure import holding, payload_in, product_shapes
from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, IrExercise, Level, NumberExercise, Speed, Technique
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import require
from warplab.exercises.spec.tolerances import matrix_product

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "04_mlir/05_to_the_gpu"

_SHARED_TILES = Technique("shared tiles", lambda launch: launch.counters.shared_requests)


def _next_step(launch: "LaunchReport") -> str:
    counters, threads = launch.counters, launch.geometry.blocks * launch.geometry.threads
    if threads > 1280 * 1024 // 8:
        return "give each thread a patch of several rows and columns, and each block a larger tile to match."
    if counters.global_store_bytes > 3 * 4 * 1280 * 1024:
        return "vectorize both the fill and the product. Only then can the sums stay in registers through the loop."
    if not counters.shared_requests:
        return "promote both inputs of a step's product to shared memory, before you share it among the threads."
    return "use patches of 4 × 4 in tiles of 64 × 64, with steps of 16 along the depth."


EXERCISES: tuple[Exercise, ...] = (
    IrExercise(
        "ir_add_bias",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "bias": (cols,), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=lambda x, bias: (x + bias, FLOAT32_STEP * abs(x + bias)),
        cases=((1, 1), (5, 3), (16, 32), (33, 70), (3, 1500)),
        grading_cases=((1100, 2),),
        rules=(
            require(
                lambda trial: (
                    sum(item.geometry.blocks * item.geometry.threads for item in trial.launches)
                    >= trial.sizes[0] * trial.sizes[1]
                ),
                "There are fewer threads than elements.\nTry: work the grid out from both sizes.",
            ),
            require(
                lambda trial: trial.sizes != (16, 32) or trial.total("global_store_sectors") <= 64,
                "The stores are not coalesced.\nTry: let the thread's x pick the column.",
            ),
        ),
        structure=(holding("gpu.launch", "put the work in one."),),
    ),
    NumberExercise(
        "scheduled_blocks",
        LESSON,
        answer=320,
        explanation="1,280 / 64 = 20 tiles down and 1,024 / 64 = 16 across. The depth is not tiled, and would not "
        "add blocks if it were.",
        hint="The outer scf.forall has one round for each tile of the result. How many tiles is that?",
        near_misses={
            256: "That is the number of threads in a block.",
            81_920: "That is the number of threads in all.",
            1280: "The depth is a reduction. It stays a loop inside each block.",
        },
    ),
    IrExercise(
        "gpu_schedule",
        LESSON,
        shapes=product_shapes,
        inputs=normal_inputs,
        expected=matrix_product,
        cases=((256, 64, 384),),
        grading_cases=((384, 128, 256),),
        given=payload_in(LESSON, "product"),
        structure=(holding("gpu.launch", "leave the mapping to `finish`, and keep the foralls' mappings."),),
        speed=Speed(
            (1280, 64, 1024),
            correct_score=0,
            levels=(
                Level("bronze", "gemm.tiled", 1.5, 0.4, _next_step),
                Level("silver", "gemm.patches_of_4", 2.2, 0.7, _next_step),
                Level("gold", "gemm.patches_of_4", 1.3, 1.0, _next_step, _SHARED_TILES),
            ),
        ),
    ),
)
