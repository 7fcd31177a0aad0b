"""Races, atomics and contention."""

from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.spec.exercise import Arrays, Exercise, KernelExercise, Level, NumberExercise, Sizes, Speed

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

LESSON = "01_execution_model/05_atomics"

_BINS = 256


def _night_sky(random: np.random.Generator, shape: Sizes) -> Arrays:
    """Nine pixels in ten are within a few steps of the sky's own brightness, which is secret."""
    sky = random.integers(40) + random.geometric(0.6, shape) - 1
    return [np.where(random.random(shape) < 0.9, sky, random.integers(_BINS, size=shape))]


def _auction(random: np.random.Generator, opening: Sizes, lots: Sizes, bids: Sizes) -> Arrays:
    """Most bids beat the opening price. Some do not."""
    return [
        random.integers(100, 2000, opening),
        random.integers(opening[0], size=lots),
        random.integers(1, 20_000, bids),
    ]


def _final_prices(opening: np.ndarray, lots: np.ndarray, bids: np.ndarray) -> np.ndarray:
    prices = opening.copy()
    np.maximum.at(prices, lots, bids)
    return prices


def _contention_hint(launch: "LaunchReport") -> str:
    if launch.bound == "atomic contention":
        return (
            "shorten the queue at the fullest bin: spread the threads over more copies of the histogram, "
            "with a whole row of the scratch array for each copy."
        )
    if not launch.counters.global_atomic_requests:
        return f"your slowest launch is {launch.kernel}. Fewer copies would be quicker to clear and to add up."
    return "use a few dozen copies, and let neighbouring threads read neighbouring pixels, in many blocks."


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "votes_counted",
        LESSON,
        answer=5,
        explanation="Every lane reads 0 and writes 1. Each of the 5 counters ends at 1, and 27 votes are lost.",
        hint="All the reads come before any write. What does each lane read, and so what does it write?",
        near_misses={
            32: "That is what a loop would count. Here, does any lane see another's write before it reads?",
            1: "That is one counter. Add them all up.",
            **dict.fromkeys((6, 7), "That is how many lanes vote for one candidate. What does each of them write?"),
        },
    ),
    NumberExercise(
        "waiting_lanes",
        LESSON,
        answer=28,
        explanation="The warp's 32 votes are 4 households of 8, so 4 lanes go first and the other 28 wait.",
        hint="How many different counters do the 32 lanes want? One lane for each of those need not wait.",
        near_misses={
            4: "That many go first. Count the others.",
            7: "That is for one counter. How many counters does the warp use?",
            31: "That would be so if all wanted the same counter.",
            24: "Eight lanes in a row vote alike. So how many different candidates does the warp see?",
        },
    ),
    KernelExercise(
        "histogram",
        LESSON,
        shapes=lambda n: {"pixels": (n,), "out": (_BINS,)},
        inputs=_night_sky,
        expected=lambda pixels: np.bincount(pixels, minlength=_BINS),
        cases=((1,), (5,), (100,), (256,), (257,), (1025,), (40_003,)),
        grading_cases=((2,), (1024,), (70_001,)),
        dtypes={"pixels": np.int32, "out": np.int32},
        speed=Speed(
            sizes=(1_048_576,),
            correct_score=0.6,
            levels=(
                Level("silver", "histogram.in_copies", 4.0, 0.8, _contention_hint),
                Level("gold", "histogram.in_copies", 1.7, 1.0, _contention_hint),
            ),
        ),
        instructions_per_thread=2**20,
        warp_instructions=2**25,
    ),
    KernelExercise(
        "final_prices",
        LESSON,
        shapes=lambda n, m: {"opening": (n,), "lots": (m,), "bids": (m,), "out": (n,)},
        inputs=_auction,
        expected=_final_prices,
        # In this order, each of the starter's mistakes is the first to show in a case of its own.
        cases=((1, 1), (3, 40), (7, 256), (257, 300), (1100, 30), (50, 5003)),
        grading_cases=((1, 1025), (5000, 1), (1025, 20_001)),
        dtypes=dict.fromkeys(("opening", "lots", "bids", "out"), np.int32),
        instructions_per_thread=2**18,
        warp_instructions=2**23,
    ),
)
