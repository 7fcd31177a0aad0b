"""Which speed level a right answer earns, and what the next one needs."""

import bisect
import functools

from warplab.exercises.cases import arguments, describe_case
from warplab.exercises.exercise import KernelExercise, Level, Reference
from warplab.exercises.references import run_reference
from warplab.exercises.replay import Replay
from warplab.gpu.devices import device_named
from warplab.perf.model import format_seconds


@functools.lru_cache(maxsize=256)
def reference_seconds(exercise: KernelExercise, reference: Reference | float) -> float:
    assert exercise.speed
    if isinstance(reference, int | float):
        return reference
    return run_reference(reference, *arguments(exercise, exercise.speed.sizes, ""), device=exercise.device).seconds


def time_limit(exercise: KernelExercise, level: Level) -> float:
    return level.ratio * reference_seconds(exercise, level.reference)


def _needs(exercise: KernelExercise, level: Level) -> str:
    technique = f", with {level.technique.name}" if level.technique else ""
    return f"needs {format_seconds(time_limit(exercise, level))} or less{technique}"


def mark_speed(exercise: KernelExercise, timed: Replay) -> tuple[float, list[str]]:
    """The score, and the reasons for it."""
    assert exercise.speed
    levels, slowest = exercise.speed.levels, max(timed.launches, key=lambda launch: launch.seconds)

    def misses(level: Level) -> bool:
        lacks_technique = level.technique is not None and not level.technique.is_used(slowest)
        return lacks_technique or timed.seconds > time_limit(exercise, level)

    # Each reference takes seconds to compile and run. Bisecting runs only those on either side of the answer.
    earned = bisect.bisect_left(levels, True, key=misses)
    reasons = [
        f"Modelled time on a virtual {device_named(exercise.device).title}: {format_seconds(timed.seconds)} for "
        f"{describe_case(exercise, exercise.speed.sizes)}. Limited by: {slowest.bound}."
    ]
    if slowest.analysis and (settings := slowest.analysis.code.settings):
        reasons[0] += f" {slowest.kernel} was compiled for {settings}."
    if earned:
        level = levels[earned - 1]
        reasons.append(f'That earns the speed level "{level.name}", which {_needs(exercise, level)}.')
    if earned < len(levels):
        level = levels[earned]
        worth = "full marks" if level.score == 1 else f"{level.score:.0%} of the marks"
        reasons.append(
            f'The speed level "{level.name}" {_needs(exercise, level)}, for {worth}.'
            f"\nTry: {level.hint(slowest) if callable(level.hint) else level.hint}"
        )
        reasons += [f"What costs the most:\n{advice.message}" for advice in slowest.advice[:1]]
    return levels[earned - 1].score if earned else exercise.speed.correct_score, reasons
