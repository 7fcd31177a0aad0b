"""Exercises that an instructor keeps outside the package, each in a file exercises/NAME.py."""

import contextlib
import functools
import operator
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from warplab.exercises.exercise import Arrays, KernelExercise, Level, Sizes, Speed
from warplab.exercises.inputs import normal_inputs
from warplab.exercises.plan import MAX_PLANS

FOLDER = "exercises"
REFERENCE_TIME = "REFERENCE_SECONDS"  # stands in for the solution, in the students' copy


class BadExercise(ValueError):
    def _render_traceback_(self) -> list[str]:
        return [str(self)]


@dataclass(frozen=True, kw_only=True)
class Exercise:
    """A kernel exercise. Its name is that of its file, and its solution the function of that name."""

    shapes: Callable[..., Mapping[str, Sizes]]
    expected: Callable[..., Any]
    cases: Sequence[Sizes | int]
    grading_cases: Sequence[Sizes | int] = ()
    inputs: Callable[..., Arrays] = normal_inputs
    dtypes: Mapping[str, DTypeLike] = field(default_factory=dict)
    timed_case: Sizes | int | None = None
    speed_ratio: float = 1.5
    speed_hint: str = "look at warplab.profile, to see what limits your kernel."
    correct_score: float = 0.6
    device: str = "t4"


@dataclass(frozen=True)
class PrivateFile:
    path: Path
    text: str
    exercise: KernelExercise
    solution: Callable[..., None] | None  # None in the students' copy


def private_files(home: Path) -> dict[str, Path]:
    """Other Python files in the folder are never run."""
    found = {}
    for path in sorted((home / FOLDER).glob("[!._]*.py")):
        with contextlib.suppress(OSError):
            if b"warplab.authoring" in path.read_bytes():
                found[path.stem] = path
    return found


def _sizes(sizes: Iterable[int] | int) -> Sizes:
    return tuple(map(operator.index, sizes if isinstance(sizes, Iterable) else [sizes]))


def _kernel_exercise(name: str, names: dict[str, Any]) -> KernelExercise:
    given, reference = names.get("exercise"), names.get(name, names.get(REFERENCE_TIME))
    if not name.isidentifier():
        raise ValueError("Its name must also do for a Python function, as in row_norms.py.")
    if not isinstance(given, Exercise):
        raise ValueError("It must set `exercise = Exercise(...)`.")
    if len(given.cases) + len(given.grading_cases) >= MAX_PLANS:
        raise ValueError(f"It must have fewer than {MAX_PLANS} cases.")
    speed = None
    if given.timed_case is not None:
        if reference is None:
            raise ValueError(f"`timed_case` needs a solution to compare with: a function named {name}.")
        level = Level("fast", reference, given.speed_ratio, 1.0, given.speed_hint)
        speed = Speed(_sizes(given.timed_case), given.correct_score, (level,))
    return KernelExercise(
        name,
        None,
        lambda *sizes: {argument: _sizes(shape) for argument, shape in given.shapes(*sizes).items()},
        given.inputs,
        given.expected,
        tuple(map(_sizes, given.cases)),
        tuple(map(_sizes, given.grading_cases)),
        speed,
        {argument: np.dtype(dtype) for argument, dtype in given.dtypes.items()},
        device=given.device,
    )


@functools.lru_cache(maxsize=64)
def from_text(path: Path, text: str) -> PrivateFile:
    """Runs the text, and tries its NumPy functions on one case, so that a slip in them is blamed on no student."""
    from warplab.exercises.cases import arguments, expectation  # slow to import

    names: dict[str, Any] = {"__name__": path.stem, "__file__": str(path)}
    try:
        exec(compile(text, str(path), "exec"), names)
        exercise = _kernel_exercise(path.stem, names)
        *inputs, output = arguments(exercise, exercise.all_cases(grading=True)[0], "")
        expectation(exercise, inputs, output)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}" if lines else ""
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise BadExercise(f"{path}{place}: {kind}{error}") from None
    return PrivateFile(path, text, exercise, names.get(path.stem))


def load(path: Path) -> PrivateFile:
    try:
        return from_text(path.resolve(), path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise BadExercise(f"{path} must be saved as UTF-8.") from None
