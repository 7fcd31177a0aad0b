"""Transposition, and bank conflicts."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import (
    Arrays,
    Exercise,
    KernelExercise,
    Level,
    NumberExercise,
    Sizes,
    Speed,
    Technique,
)
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.rules import at_most, require

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "02_tiling/02_transpose"

_SHADES = 16

# Narrow blocks bring the plain kernel close to a copy too, and teach nothing about banks.
_A_TILE = Technique("a tile in shared memory", lambda launch: launch.counters.shared_requests)
_A_PADDED_TILE = Technique(
    "a tile whose requests average two passes at most",
    lambda launch: 0 < launch.counters.shared_wavefronts <= 2 * launch.counters.shared_requests,
)


def _transpose_hint(launch: "LaunchReport") -> str:
    counters = launch.counters
    if not counters.shared_requests:
        return "pass each square of x through a tile in shared memory, so that warps both read and write along rows."
    if counters.global_load_sectors + counters.global_store_sectors > 3 * counters.global_load_bytes / 32:
        return "let threadIdx.x pick the column in out as well as in x. Only the tile should be read down a column."
    if not _A_PADDED_TILE.is_used(launch):
        return "choose the length of the tile's rows so that a column is spread over all the banks."
    return "keep a 32 × 32 tile, but move it with a block of 32 × 8 threads, in loops whose bounds are constants."


def _shades(random: np.random.Generator, shape: Sizes) -> Arrays:
    return [random.integers(_SHADES, size=shape)]


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "column_passes",
        LESSON,
        answer=4,
        explanation="Each row starts 4 banks after the last, so a column uses 8 banks, with 4 words in each.",
        hint="Write down the banks of tile[0, 0], tile[1, 0], tile[2, 0] and so on. When does one come round again?",
        near_misses={
            8: "That is how many banks are used. How many of the 32 words does each of them hold?",
            1: "That needs 32 different banks. Compare the banks of tile[0, 0] and tile[8, 0].",
            32: "That needs all 32 words in one bank. Which bank holds word 36?",
            3: "That is the number of passes beyond the first. Count them all.",
        },
    ),
    NumberExercise(
        "small_tile_passes",
        LESSON,
        answer=8,
        explanation="The warp reads two columns, words 16 * tx + ty. They lie in banks 0, 1, 16 and 17, eight in each.",
        hint="The first warp has tx from 0 to 15 and ty of 0 or 1. Which words does it read, and in which banks?",
        near_misses={
            16: "Rows of 16 words do not all start in the same bank. Where do tile[0, 0] and tile[1, 0] lie?",
            4: "That is how many banks are used. How many different words does each of them hold?",
            **dict.fromkeys((1, 2), "Compare the banks of tile[0, 0], tile[2, 0] and tile[4, 0]."),
        },
    ),
    KernelExercise(
        "transpose",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (cols, rows)},
        inputs=normal_inputs,
        expected=lambda x: x.T,
        cases=((1, 1), (3, 5), (32, 32), (64, 64), (33, 31), (40, 100), (130, 67), (1, 1100), (1100, 2)),
        grading_cases=((7, 1), (65, 65), (96, 160), (257, 129)),
        speed=Speed(
            (1280, 1024),
            correct_score=0.4,
            levels=(
                Level("silver", "transpose.tiled", 1.4, 0.7, _transpose_hint, _A_TILE),
                Level("gold", "transpose.four_per_thread", 1.4, 1.0, _transpose_hint, _A_PADDED_TILE),
            ),
        ),
    ),
    KernelExercise(
        "column_histograms",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (_SHADES, cols)},
        inputs=_shades,
        expected=lambda x: (x == np.arange(_SHADES)[:, None, None]).sum(axis=1),
        cases=((1, 1), (9, 32), (3, 128), (20, 129), (300, 70), (40, 1100)),
        grading_cases=((2, 5), (64, 256), (700, 33)),
        dtypes={"x": np.int32, "out": np.int32},
        rules=(
            require(
                lambda trial: 32 * trial.total("shared_requests") >= trial.sizes[0] * trial.sizes[1],
                "The task asks you to count in shared memory, and your kernels use it less than once for each pixel.\n"
                "Try: keep the shared array, and change where each count lies in it.",
            ),
            at_most(
                "shared_bank_conflicts",
                0,
                "lay the counts out so that a thread's bank depends on the thread alone, whatever shade it meets.",
            ),
        ),
        instructions_per_thread=2**20,
        warp_instructions=2**25,
    ),
)
