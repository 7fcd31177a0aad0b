"""A course's warplab-course.json."""

import difflib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from warplab.exercises.spec.exercise import Exercise, KernelExercise, Speed
from warplab_grader.release.colab import Address

SETTINGS_FILE, SETTINGS_VERSION = "warplab-course.json", 1

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class CourseError(Exception):
    pass


class Settings(msgspec.Struct, frozen=True):
    version: int
    secret: str | int
    speed_weight: Share | None = None  # None leaves each exercise its own
    late_penalty_per_day: Share = 0
    worked_solutions: bool = True
    speed_by: Literal["modelled", "measured"] = "modelled"
    address: str = ""  # that notebooks install warplab from; empty leaves it as in the lessons


def read_settings(root: Path) -> Settings:
    path = root / SETTINGS_FILE
    if not path.is_file():
        raise CourseError(f"{root} is not a course: it has no {SETTINGS_FILE}. Make one with `warplab course new`.")
    try:
        given = json.loads(path.read_bytes())
        version, _ = given["version"], given["secret"]
    except (ValueError, KeyError, TypeError):
        raise CourseError(f'{path} must be JSON with a "version" and a "secret".') from None
    if version != SETTINGS_VERSION:
        raise CourseError(f"{path} has version {version!r}, which needs a newer warplab.")
    for key in set(given) - set(Settings.__struct_fields__):
        if meant := difflib.get_close_matches(key, Settings.__struct_fields__, n=1):
            raise CourseError(f"{path} has no setting {key!r}. Did you mean {meant[0]!r}?")
    try:
        settings = msgspec.convert(given, Settings)
        Address(settings.address)
    except msgspec.ValidationError as error:
        kinds = 'A weight or a penalty is a share from 0 to 1, and speed_by is "modelled" or "measured".'
        raise CourseError(f"{path}: {error}. {kinds}") from None
    except ValueError as error:
        raise CourseError(f"{path}: {error}") from None
    return settings


def change_setting(root: Path, name: str, value: str) -> None:
    read_settings(root)
    given = json.loads((path := root / SETTINGS_FILE).read_bytes())
    write_settings(partial := path.with_suffix(".partial"), given | {name: value})
    partial.replace(path)


def write_settings(path: Path, settings: Mapping[str, Any]) -> None:
    """For its owner's eyes only, since it holds the secret."""
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(settings, file, indent=2)


def weighted(exercise: Exercise, speed_weight: float | None) -> Exercise:
    """An exercise whose starter is right already keeps all of its marks for speed."""
    if speed_weight is None or not isinstance(exercise, KernelExercise):
        return exercise
    if not (speed := exercise.speed) or not speed.correct_score:
        return exercise
    if not speed_weight:  # the timed shape is still verified
        return replace(exercise, speed=None, grading_cases=(*exercise.grading_cases, speed.sizes))
    scale = speed_weight / (1 - speed.correct_score)
    levels = tuple(replace(level, score=1 - scale * (1 - level.score)) for level in speed.levels)
    return replace(exercise, speed=Speed(speed.sizes, 1 - speed_weight, levels))
