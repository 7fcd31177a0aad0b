"""Each reference ladder: every rung's modelled time, its gain over the rung before, and its bound."""

import importlib
import pkgutil
from collections.abc import Iterator
from types import ModuleType

import numpy as np

from warplab import kernels
from warplab.exercises.cases import arguments
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.exercise import KernelExercise
from warplab.exercises.references import run_reference


def families() -> Iterator[tuple[str, ModuleType]]:
    for found in pkgutil.iter_modules(kernels.__path__):
        family = importlib.import_module(f"warplab.kernels.{found.name}")
        if hasattr(family, "LADDER"):
            yield found.name, family


def timed_exercise(family: str) -> KernelExercise:
    """The last whose top speed level this ladder sets. Its timed shape and inputs are the ladder's."""
    return [
        exercise
        for exercise in EXERCISES.values()
        if isinstance(exercise, KernelExercise)
        and exercise.speed
        and str(exercise.speed.levels[-1].reference).startswith(f"{family}.")
    ][-1]


def timed_arrays(family: str) -> list[np.ndarray]:
    exercise = timed_exercise(family)
    assert exercise.speed
    return arguments(exercise, exercise.speed.sizes, "")


def main() -> None:
    for name, family in families():
        arrays, before, device = timed_arrays(name), None, timed_exercise(name).device
        print(f"{name} on {device}: {', '.join(str(array.shape) for array in arrays)}")
        for rung in family.LADDER:
            replay = run_reference(rung, *arrays, device=device)
            gain = f"{before / replay.seconds:.2f}x" if before else ""
            bound = max(replay.launches, key=lambda launch: launch.seconds).bound
            print(f"  {rung.__name__:<20} {replay.seconds * 1e6:8,.1f} µs modelled {gain:>7}  {bound}")
            before = replay.seconds


if __name__ == "__main__":
    main()
