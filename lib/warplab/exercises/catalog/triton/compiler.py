"""Reading Triton's layouts, and letting its compiler prove that an access can be wide."""

import re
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
from warplab.exercises.spec.rules import Trial, in_triton, require

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "03_triton/07_compiler"

_PAGE = 1000
_WIDE_LOAD = re.compile(r"ld\.global\S*\.(?:v4\.b32|v2\.b64)")


def _pixels(random: np.random.Generator, *shapes: Sizes) -> Arrays:
    return [random.integers(256, size=shape) for shape in shapes]


def _is_vectorised(launch: "LaunchReport") -> bool:
    """A lane's average load and store are of nearly 4 bytes or more. The tail may go byte by byte."""
    counters, least = launch.counters, 3.5 * 32
    return (
        counters.global_load_bytes >= least * counters.global_load_requests
        and counters.global_store_bytes >= least * counters.global_store_requests
    )


def _lighten_hint(launch: "LaunchReport") -> str:
    if _is_vectorised(launch):
        return "give each thread 16 bytes, as blocks of 2,048 on 4 warps do, and each program no more than one tail."
    if launch.counters.global_store_bytes < 3.5 * launch.geometry.blocks * launch.geometry.threads:
        return "go back to larger blocks. A thread that holds only one or two bytes has nothing wider to load."
    return (
        "look at your loads and your store in warplab.profile(...).stages(). They move one byte at a time, because a "
        "mask may end anywhere among a thread's bytes. Which programs need a mask at all?"
    )


def _pages(random: np.random.Generator, pages: Sizes, starts: Sizes) -> Arrays:
    """No page stays in its own place, unless it is alone."""
    order, places = random.permutation(starts[0]), np.empty(starts, int)
    places[order] = np.roll(order, 1)
    return [random.standard_normal(pages), _PAGE * places]


def _placed(pages: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return pages[np.argsort(starts)].ravel()


def _loads_are_wide(trial: Trial) -> bool:
    """A page takes 32 requests element by element, and 4 at best. Each warp also loads its start."""
    has_one = any(_WIDE_LOAD.search(code.ptx[0]) for code in trial.codes)
    return has_one and trial.total("global_load_requests") < 32 * trial.sizes[0]


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "layout_owner",
        LESSON,
        answer=53,
        explanation="The pattern is 16 rows tall, so row 22 is like row 6: warp 1, and its third row of 8 lanes. "
        "Column 43 is in the sixth run of 8. That is thread 32 + 2 × 8 + 5.",
        hint="Find how many rows one warp covers, and how many all four do. Then find the warp, and last the lane.",
        near_misses={
            21: "That is the lane. Which warp is it in?",
            181: "There are only 128 threads. What happens below the rows that the four warps cover?",
            54: "Warps, lanes and columns all count from 0.",
            85: "A warp covers 4 rows at a time, not 8 in one piece. The whole pattern repeats further down.",
        },
    ),
    NumberExercise(
        "bytes_in_a_load",
        LESSON,
        answer=4,
        explanation="512 elements among 256 threads are 2 each, and 2 float16 are 4 bytes: an ld.global.b32.",
        hint="The compiler can prove all that it needs here. But how many elements does one thread hold?",
        near_misses={
            16: "That is the most that a load can fetch. Does a thread hold that much?",
            2: "That is the number of elements, or the size of one. How many bytes are a thread's elements together?",
            8: "That would be so with 4 warps, or with float32.",
        },
    ),
    KernelExercise(
        "lighten",
        LESSON,
        shapes=lambda n: {"a": (n,), "b": (n,), "out": (n,)},
        inputs=_pixels,
        expected=np.maximum,
        cases=((1,), (5,), (2047,), (2048,), (2049,), (4112,), (8191,), (20_011,)),
        grading_cases=((16,), (16_384,), (70_001,)),
        dtypes=dict.fromkeys(("a", "b", "out"), np.uint8),
        rules=(in_triton,),
        device="a100",
        speed=Speed(
            (2999 * 1999,),
            correct_score=0,
            levels=(
                Level(
                    "vectorised",
                    "triton_compiler.masked_at_the_end",
                    1.7,
                    1.0,
                    _lighten_hint,
                    Technique("vectorised loads and stores", _is_vectorised),
                ),
            ),
        ),
    ),
    KernelExercise(
        "place_pages",
        LESSON,
        shapes=lambda count: {"pages": (count, _PAGE), "starts": (count,), "out": (count * _PAGE,)},
        inputs=_pages,
        expected=_placed,
        cases=((1,), (2,), (7,), (48,)),
        grading_cases=((3,), (301,)),
        dtypes={"pages": np.float16, "starts": np.int32, "out": np.float16},
        rules=(
            in_triton,
            require(
                _loads_are_wide,
                "The pages are not loaded 16 bytes at a time.\nTry: open the def line in .stages(). What does the "
                "compiler know about the numbers in this load's offsets, and in its mask? It ignores a "
                "tl.multiple_of on an argument.",
            ),
            require(
                lambda trial: trial.total("global_store_requests") < 8 * trial.sizes[0],
                "The pages are not stored 16 bytes at a time.\nTry: follow the store's pointers back. Besides the "
                "mask, what goes into them that the compiler knows nothing about?",
            ),
        ),
        device="a100",
    ),
)
