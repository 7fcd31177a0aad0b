"""The ladders of `warplab.kernels`, each with the exercise that gives its shape, inputs and device."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from warplab import kernels
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.cases import right_results
from warplab.exercises.plans.references import run_reference
from warplab.exercises.plans.replay import Replay
from warplab.exercises.spec.exercise import Arrays, KernelExercise, Reference, Sizes
from warplab.exercises.spec.inputs import arguments
from warplab.extras import needed_by

_FOLDER = Path(kernels.__file__).parent
_FILES = {path.stem: path for path in sorted(_FOLDER.rglob("[a-z]*.py"))}


def _place_of(family: str) -> str:
    """As a reference begins, such as "patterns.sorting"."""
    return ".".join(_FILES[family].relative_to(_FOLDER).with_suffix("").parts)


def _module_of(family: str) -> ModuleType:
    return importlib.import_module(f"warplab.kernels.{_place_of(family)}")


def families() -> Iterator[tuple[str, ModuleType]]:
    """Without Triton's, where that is not installed."""
    for name, path in _FILES.items():
        needs = needed_by(path.read_text(encoding="utf-8"))
        if all(importlib.util.find_spec(package.module) for package in needs) and hasattr(_module_of(name), "LADDER"):
            yield name, _module_of(name)


def timed_exercise(family: str) -> KernelExercise:
    """The last whose top speed level this ladder sets, in the module that teaches it."""
    rungs = {f"{_place_of(family)}.{rung.__name__}" for rung in _module_of(family).LADDER}
    timed = [
        exercise
        for exercise in EXERCISES.values()
        if isinstance(exercise, KernelExercise) and exercise.speed and exercise.speed.levels[-1].reference in rungs
    ]
    module = str(timed[0].lesson).partition("/")[0]
    return [exercise for exercise in timed if str(exercise.lesson).startswith(module)][-1]


def timed_sizes(family: str) -> Sizes:
    speed = timed_exercise(family).speed
    assert speed
    return speed.sizes


def timed_arrays(family: str, sizes: Sizes = ()) -> Arrays:
    return arguments(timed_exercise(family), sizes or timed_sizes(family), "")


def timed_scalars(family: str, sizes: Sizes = ()) -> list[float]:
    return list(timed_exercise(family).scalars(*sizes or timed_sizes(family)).values())


def timed_run(family: str, rung: Reference) -> Replay:
    exercise = timed_exercise(family)
    settings: dict[str, Any] = {"scalars": timed_scalars(family), "call_seconds": exercise.call_seconds}
    return run_reference(rung, *timed_arrays(family), device=exercise.device, **settings)


def timed_results_test(family: str) -> Callable[[Arrays], bool]:
    return right_results(timed_exercise(family), timed_sizes(family), timed_arrays(family))
