"""Grids in two and three dimensions."""

import math

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Arrays, Exercise, KernelExercise, NumberExercise, Sizes
from warplab.exercises.spec.rules import Trial, at_most_blocks, require
from warplab.exercises.spec.tolerances import Expected, summed

LESSON = "01_execution_model/02_indexing"

# Wide and tall, on and past the edges of common blocks, and with each side longer than the largest block.
_SHAPES = ((1, 1), (3, 5), (6, 2), (32, 32), (17, 70), (65, 33), (3, 1100), (1100, 5))
_GRADING_SHAPES = ((1, 40), (40, 1), (64, 96), (129, 257))
_PER_THREAD, _IN_ALL = 2**18, 2**24  # instructions
_LARGE = 200  # pixels each way: enough to keep a warp busy, whatever the shape of its block


def _pixels(random: np.random.Generator, shape: Sizes) -> Arrays:
    return [random.random(shape, np.float32)]


def _same_shapes(rows: int, cols: int) -> dict[str, Sizes]:
    return {"image": (rows, cols), "out": (rows, cols)}


def _blurred(image: np.ndarray) -> Expected:
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, mode="edge"), (5, 5))
    return summed(squares / 25, axis=(2, 3))


def _writes_each_pixel_once(trial: Trial) -> bool:
    return trial.total("global_store_bytes") <= 4 * math.prod(trial.sizes)


def _shares_the_pixels_out(trial: Trial) -> bool:
    """A thread that works alone makes a request for every pixel."""
    return min(trial.sizes) < _LARGE or trial.total("global_store_requests") <= math.prod(trial.sizes) / 2


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "pixel_block_y",
        LESSON,
        answer=6,
        explanation="y counts rows, and a block is 8 rows tall: 50 // 8 = 6. Across, 100 // 32 = 3. "
        "So the pixel belongs to block (3, 6), and to its thread (4, 2).",
        hint="Does y count rows or columns? How many of those does one block cover?",
        near_misses={
            12: "100 is the column, and columns go with x. Which index goes with y?",
            1: "A block of (32, 8) is 32 threads wide and 8 tall.",
            3: "That is blockIdx.x, which counts across.",
            2: "That is threadIdx.y, its row within the block. How many whole blocks lie above it?",
            7: "Close. Blocks count from 0.",
            6.25: "Blocks have whole numbers. Which one holds that row?",
        },
    ),
    KernelExercise(
        "to_grey",
        LESSON,
        shapes=lambda rows, cols: {"picture": (rows, cols, 3), "out": (rows, cols)},
        inputs=_pixels,
        expected=lambda picture: summed(picture * [0.3, 0.6, 0.1], axis=2),
        cases=_SHAPES,
        grading_cases=_GRADING_SHAPES,
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "mirror",
        LESSON,
        shapes=_same_shapes,
        inputs=_pixels,
        expected=np.fliplr,
        cases=_SHAPES,
        grading_cases=_GRADING_SHAPES,
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "box_blur",
        LESSON,
        shapes=_same_shapes,
        inputs=_pixels,
        expected=_blurred,
        cases=_SHAPES,
        grading_cases=_GRADING_SHAPES,
        instructions_per_thread=_PER_THREAD,
        warp_instructions=_IN_ALL,
    ),
    KernelExercise(
        "photo_negative",
        LESSON,
        shapes=_same_shapes,
        inputs=_pixels,
        expected=lambda image: (1 - image, FLOAT32_STEP * (1 + image)),
        cases=(*_SHAPES, (_LARGE + 3, _LARGE + 41)),
        grading_cases=_GRADING_SHAPES,
        rules=(
            at_most_blocks(6, "launch a grid of a fixed size, and let each thread loop over several pixels."),
            require(
                _writes_each_pixel_once,
                "Some pixels are written more than once, so threads are repeating each other's work.\n"
                "Try: start each thread at its own place, and step by the size of the whole grid on that axis.",
            ),
            require(
                _shares_the_pixels_out,
                "Threads are working alone, one pixel after another, as a CPU would.\n"
                "Try: use blocks such as (32, 8), and give every thread its share of the pixels.",
            ),
        ),
        instructions_per_thread=2**22,  # so that a lone thread finishes, and is told why that will not do
        warp_instructions=_IN_ALL,
    ),
)
