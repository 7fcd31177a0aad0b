"""Replays a submission on inputs that its author never saw."""

import functools
import hashlib
import math
import pkgutil

import numpy as np

from warplab.exercises.differences import describe_difference
from warplab.exercises.exercise import Exercise, KernelExercise, Level, NumberExercise, Sizes
from warplab.exercises.plan import BadSubmission, Failure, Plan, Submission
from warplab.exercises.recording import GRADING_DEVICE, record_cases
from warplab.exercises.replay import Replay
from warplab.exercises.verdict import Outcome, Verdict
from warplab.findings.finding import Finding, digest
from warplab.gpu.memory import BadAddress, OutOfMemory
from warplab.ptx.errors import PtxError, UnsupportedPtx
from warplab.runtime.errors import LaunchError
from warplab.runtime.launcher import Allowance, TooMuchWork
from warplab.runtime.report import format_seconds

MEMORY_BYTES = 2**29

_PRINTED_LINES_SHOWN = 10
_OUTCOMES: dict[str, Outcome] = {"unfinished": "not attempted", "unsupported": "unsupported"}


class _Failed(Exception):
    def __init__(self, *reasons: str, outcome: Outcome = "wrong", too_slow: bool = False) -> None:
        self.reasons, self.outcome, self.too_slow = list(reasons), outcome, too_slow


def _failed(failure: Failure) -> _Failed:
    return _Failed(failure.message, outcome=_OUTCOMES.get(failure.kind, "wrong"))


def _describe_case(exercise: KernelExercise, sizes: Sizes) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in exercise.shapes(*sizes).items())


def _prepare(exercise: KernelExercise, sizes: Sizes, secret: str, checks: bool) -> tuple[Replay, list[np.ndarray]]:
    *shapes, output_shape = exercise.shapes(*sizes).values()
    seed = hashlib.sha256(f"{secret}/{exercise.name}/{sizes}".encode()).digest()
    inputs, output = (
        exercise.inputs(np.random.default_rng(list(seed)), *shapes),
        np.empty(output_shape, np.float32),
    )
    allowance = Allowance(exercise.instructions_per_thread, exercise.warp_instructions)
    replay = Replay(GRADING_DEVICE, allowance, checks, MEMORY_BYTES)
    for array in inputs:
        replay.add_array(array)
    replay.add_array(output, is_set=False)
    return replay, [*inputs, output]


def _run(replay: Replay, plan: Plan, submission: Submission) -> None:
    try:
        replay.run(plan.steps, submission.codes)
    except UnsupportedPtx as error:
        raise _Failed(str(error), outcome="unsupported") from None
    except (PtxError, LaunchError, OutOfMemory, BadAddress, TooMuchWork) as error:
        raise _Failed(str(error), too_slow=isinstance(error, TooMuchWork)) from None
    if errors := [finding for launch in replay.launches for finding in launch.errors]:
        too_slow = all(finding.kind == "runaway" for finding in errors)
        raise _Failed(*digest(replay.findings), too_slow=too_slow)


def _try_case(exercise: KernelExercise, sizes: Sizes, submission: Submission, secret: str) -> Replay:
    plan = next((plan for plan in submission.plans if plan.sizes == sizes), None)
    if plan is None:
        raise BadSubmission(f"it has no plan for {_describe_case(exercise, sizes)}")
    if plan.failure:
        raise _failed(plan.failure)
    replay, (*inputs, output) = _prepare(exercise, sizes, secret, checks=True)
    _run(replay, plan, submission)
    *names, output_name = exercise.shapes(*sizes)
    unwritten = replay.unwritten(len(inputs), output)
    if unwritten.all() and submission.placeholder:
        raise _Failed(submission.placeholder, outcome="not attempted")
    for buffer, (name, array) in enumerate(zip(names, inputs, strict=True)):
        if replay.values(buffer, array).tobytes() != array.tobytes():
            raise _Failed(
                f"Your function changed its input `{name}`. It may write only `{output_name}` and scratch arrays."
            )
    if not replay.launches:
        raise _Failed(f"Your function launched no kernel, so `{output_name}` was never computed.")
    if unwritten.all():
        raise _Failed(
            f"Nothing was written to `{output_name}`.\nTry: assign to its elements, as in `{output_name}[i] = ...`. "
            f"A bare `{output_name} = ...` only gives the name to something else."
        )
    expected, tolerance = exercise.expected(*(array.astype(np.float64) for array in inputs))
    if problem := describe_difference(output_name, replay.values(len(inputs), output), unwritten, expected, tolerance):
        printed = "".join(launch.printed for launch in replay.launches).splitlines()[:_PRINTED_LINES_SHOWN]
        raise _Failed(
            problem,
            *digest(replay.findings),
            *(["\n  ".join(["Your kernel printed:", *printed])[:2000]] if printed else []),
        )
    return replay


@functools.cache
def _reference_seconds(exercise: KernelExercise, level: Level) -> float:
    """Compiled here and now, so that a change of compiler moves it together with the answer."""
    assert exercise.speed
    module, _, name = level.reference.partition(".")
    launcher = pkgutil.resolve_name(f"warplab.kernels.{module}:{name}")
    submission = record_cases(exercise, launcher, [exercise.speed.sizes], allow_library=True)
    if failure := submission.plans[0].failure:
        raise RuntimeError(f"The reference kernel {level.reference} failed: {failure.message}")
    replay, _ = _prepare(exercise, exercise.speed.sizes, "", checks=False)
    replay.run(submission.plans[0].steps, submission.codes)
    return replay.seconds


def _mark_speed(exercise: KernelExercise, replay: Replay, reasons: list[str]) -> Verdict:
    assert exercise.speed
    score, slowest = exercise.speed.correct_score, max(replay.launches, key=lambda launch: launch.seconds)
    reasons.append(
        f"Modelled time on a {GRADING_DEVICE.title}: {format_seconds(replay.seconds)} for "
        f"{_describe_case(exercise, exercise.speed.sizes)}. Limited by: {slowest.bound}."
    )
    for level in exercise.speed.levels:
        limit = level.ratio * _reference_seconds(exercise, level)
        if replay.seconds > limit:
            needed = f'The speed level "{level.name}" needs {format_seconds(limit)} or less.'
            reasons.append(f"{needed}\nTry: {level.hint(slowest)}")
            break
        score = level.score
        reasons.append(f'That earns the speed level "{level.name}", which needs {format_seconds(limit)} or less.')
    return Verdict(exercise.name, "correct", reasons, score, replay.seconds)


def _judge_kernel(exercise: KernelExercise, submission: Submission, secret: str, grading: bool) -> Verdict:
    cases, advice = exercise.all_cases(grading), dict[tuple[str, tuple[int, ...]], Finding]()
    for passed, sizes in enumerate(cases):
        try:
            replay = _try_case(exercise, sizes, submission, secret)
        except _Failed as failed:
            case = _describe_case(exercise, sizes)
            if failed.too_slow and exercise.speed and sizes == exercise.speed.sizes:
                reasons = [
                    f"Right for {passed} sets of shapes, but too slow to be timed on {case}.",
                    *failed.reasons,
                ]
                return Verdict(exercise.name, "correct", reasons, exercise.speed.correct_score)
            if failed.outcome == "wrong":
                smaller = f" It passed {passed} smaller {'case' if passed == 1 else 'cases'}." if passed else ""
                failed.reasons.insert(0, f"The smallest shapes that fail: {case}.{smaller}")
            raise
        for finding in replay.findings:
            advice.setdefault((finding.kind, tuple(finding.lines)), finding)
    reasons = [f"Right for all {len(cases)} sets of shapes, with no races or stray accesses."]
    verdict = (
        _mark_speed(exercise, replay, reasons) if exercise.speed else Verdict(exercise.name, "correct", reasons, 1.0)
    )
    verdict.reasons.extend(f"Advice, at no cost: {message}" for message in digest(advice.values()))
    return verdict


def _judge_number(exercise: NumberExercise, number: float | None) -> Verdict:
    if number is None:
        raise BadSubmission("it holds no number")
    if math.isclose(number, exercise.answer, rel_tol=1e-9):
        return Verdict(exercise.name, "correct", [exercise.explanation], 1.0)
    raise _Failed(f"It is not {number:,.10g}. {exercise.near_misses.get(number, exercise.hint)}")


def unusable(exercise: Exercise, error: BadSubmission) -> Verdict:
    return Verdict(exercise.name, "wrong", [f"The record of this answer cannot be used: {error}."])


def judge(exercise: Exercise, submission: Submission, secret: str = "", grading: bool = False) -> Verdict:
    """The inputs follow from `secret`, so the same answer always gets the same verdict."""
    try:
        if submission.exercise != exercise.name:
            raise BadSubmission(f"it is for another exercise than {exercise.name}")
        if submission.failure:
            raise _failed(submission.failure)
        if isinstance(exercise, NumberExercise):
            return _judge_number(exercise, submission.number)
        return _judge_kernel(exercise, submission, secret, grading)
    except _Failed as failed:
        return Verdict(exercise.name, failed.outcome, failed.reasons)
    except BadSubmission as error:
        return unusable(exercise, error)
