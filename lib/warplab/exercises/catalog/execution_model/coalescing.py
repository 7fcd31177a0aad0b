"""Global memory: sectors, coalescing and layout."""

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

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "01_execution_model/04_coalescing"


def _particles(random: np.random.Generator, records: Sizes, fields: Sizes, chosen: Sizes) -> Arrays:
    table = random.random(records, np.float32)
    return [table, table.T, random.integers(len(table), size=chosen)]


def _calibration_hint(launch: "LaunchReport") -> str:
    if launch.counters.global_store_sectors > 6 * launch.counters.global_store_requests:
        return "work out which pixels the 32 lanes of one warp take. They should lie side by side in a row."
    return "give each pixel its own thread, in blocks of a few hundred, and do it all in one launch."


def _fetching_hint(launch: "LaunchReport") -> str:
    counters = launch.counters
    if counters.global_store_sectors > 6 * counters.global_store_requests:
        return "start from the stores. Which elements of `out` lie side by side, and do neighbouring lanes write them?"
    if counters.global_load_sectors > 6 * counters.global_load_requests:
        return "now the loads. In which of the two layouts do the values that one warp wants lie side by side?"
    if launch.geometry.blocks * launch.geometry.threads > 1.5 * counters.global_store_bytes / 4:
        return "many of your threads fail the guard. Make the blocks 32 wide, like a timed record, and several tall."
    return "read only the chosen particles, in one launch, with a thread for each element of `out`."


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "strided_sectors",
        LESSON,
        answer=32,
        explanation="The lanes are 48 bytes apart, so no two share a sector. The sectors between them are skipped.",
        hint="How many bytes lie between the elements of neighbouring lanes? Can two of them be in one sector?",
        near_misses={
            **dict.fromkeys(
                (47, 48), "That many lie between the first lane and the last. Is every one of them wanted?"
            ),
            4: "That would do if the 32 elements lay side by side. Here they are a row apart.",
            1024: "That is in bytes. Give the number of sectors.",
        },
    ),
    NumberExercise(
        "narrow_block_sectors",
        LESSON,
        answer=8,
        explanation="The warp covers 8 rows, and takes 16 bytes of each: 8 sectors, each half used.",
        hint="A warp is 32 threads, counted along x first. How many rows does it cover, and how much of each?",
        near_misses={
            4: "That would do if the warp stayed in one row. But the block is only 4 threads wide.",
            32: "Lanes with the same y read neighbours, and those share a sector.",
            64: "That is the whole block. A request is made by one warp.",
        },
    ),
    KernelExercise(
        "calibrate",
        LESSON,
        shapes=lambda rows, cols: {"frame": (rows, cols), "dark": (rows, cols), "gain": (cols,), "out": (rows, cols)},
        inputs=normal_inputs,
        expected=lambda frame, dark, gain: (
            (frame - dark) * gain,
            4 * FLOAT32_STEP * (abs(frame) + abs(dark)) * abs(gain),
        ),
        cases=((1, 1), (3, 5), (32, 32), (33, 70), (70, 33), (2, 1100), (1100, 3)),
        grading_cases=((1, 257), (257, 1), (129, 65)),
        speed=Speed(
            sizes=(640, 1024),
            correct_score=0,
            levels=(
                Level("silver", "coalescing.along_rows", 1.8, 0.5, _calibration_hint),
                Level("gold", "coalescing.along_rows", 1.2, 1.0, _calibration_hint),
            ),
        ),
        instructions_per_thread=2**18,
        warp_instructions=2**25,
    ),
    KernelExercise(
        "fetch_particles",
        LESSON,
        shapes=lambda n, width, m: {"records": (n, width), "fields": (width, n), "chosen": (m,), "out": (m, width)},
        inputs=_particles,
        expected=lambda records, fields, chosen: records[chosen],
        cases=((1, 1, 1), (7, 3, 5), (50, 32, 8), (9, 33, 70), (300, 100, 17), (40, 8, 1100)),
        grading_cases=((2, 65, 1), (1000, 1, 257), (129, 31, 129)),
        dtypes={"chosen": np.int32},
        speed=Speed(
            sizes=(131_072, 32, 20_480),
            correct_score=0.5,
            levels=(Level("gold", "layout.from_records", 1.6, 1.0, _fetching_hint),),
        ),
        instructions_per_thread=2**18,
        warp_instructions=2**25,
    ),
)
