"""What an exercise is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

Sizes = tuple[int, ...]
Arrays = list[np.ndarray]

FLOAT32_STEP = 2.0**-23  # the gap between 1 and the next float32


@dataclass(frozen=True)
class Level:
    """Earned by taking at most `ratio` times as long as a reference kernel, in modelled time."""

    name: str
    reference: str  # a launcher in warplab.kernels, such as "gemm.tiled"
    ratio: float
    score: float
    hint: Callable[[LaunchReport], str]  # from the answer's slowest launch


@dataclass(frozen=True)
class Speed:
    sizes: Sizes
    correct_score: float  # for an answer that is right and reaches no level
    levels: tuple[Level, ...]  # slowest first


@dataclass(frozen=True)
class KernelExercise:
    """The answer is a host function of float32 device arrays, the last of which it must fill."""

    name: str
    lesson: str | None
    shapes: Callable[..., dict[str, Sizes]]  # from one case's sizes to each argument's shape
    inputs: Callable[..., Arrays]  # (random generator, *input shapes)
    expected: Callable[..., tuple[np.ndarray, np.ndarray]]  # from float64 inputs to (values, tolerances)
    cases: tuple[Sizes, ...]
    grading_cases: tuple[Sizes, ...] = ()  # more, which the notebook's check does not try
    speed: Speed | None = None
    # Far more than any honest answer needs for one case.
    instructions_per_thread: int = 2**24
    warp_instructions: int = 2**28

    def all_cases(self, grading: bool) -> list[Sizes]:
        """Smallest first; the timed one comes last."""
        cases = (*self.cases, *self.grading_cases) if grading else self.cases
        by_size = sorted(cases, key=lambda sizes: sum(np.prod(shape) for shape in self.shapes(*sizes).values()))
        return by_size + ([self.speed.sizes] if self.speed else [])


@dataclass(frozen=True)
class NumberExercise:
    name: str
    lesson: str | None
    answer: float
    explanation: str  # shown with a right answer
    hint: str  # shown with a wrong one
    near_misses: Mapping[float, str] = field(default_factory=dict)  # wrong answers that earn a better hint


Exercise = KernelExercise | NumberExercise


def normal_inputs(random: np.random.Generator, *shapes: Sizes) -> Arrays:
    return [random.standard_normal(shape, np.float32) for shape in shapes]
