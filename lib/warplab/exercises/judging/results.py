"""Judges what an answer returned: values, or IR."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from warplab.exercises.judging.verdict import Failed, Verdict, enforce
from warplab.exercises.plans.plan import BadSubmission, Submission
from warplab.exercises.plans.recording import record_cases
from warplab.exercises.plans.values import NotPlain, unpack
from warplab.exercises.spec.exercise import FunctionExercise, IrExercise, Sizes
from warplab.exercises.spec.inputs import seeded
from warplab.frontends.mlir.diagnostics import MlirError
from warplab.frontends.mlir.modules import Module

_SHOWN = 600  # characters of one argument
_IDLE = {"func.func", "func.return", "arith.constant", "memref.dim"}


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} array of the shape {value.shape}>"
    return repr(value)[:_SHOWN]


def _describe_call(name: str, arguments: Sequence[Any]) -> list[str]:
    match arguments:
        case [str(text)] if "func.func" in text:
            return []  # the task shows it
        case [str(text)]:
            return ["For this program:\n" + textwrap.indent(text.strip("\n")[:_SHOWN], "  ")]
    return [f"For this call:\n  {name}({', '.join(map(_shown, arguments))})"] * bool(arguments)


def _returned(submission: Submission, number: int) -> Any:
    if number >= len(submission.results):
        raise BadSubmission("it holds too few results")
    if failure := submission.results[number].failure:
        raise Failed.because(failure)
    try:
        return unpack(submission.results[number].value)
    except NotPlain as error:
        raise BadSubmission(f"it holds {error}") from None


def module_of(result: Any) -> Module:
    if not isinstance(result, str):
        raise Failed(f"Your function must return IR. It returned {_shown(result)}.")
    try:
        return Module(result)
    except MlirError as error:
        raise Failed(str(error)) from None


def judge_function(exercise: FunctionExercise, submission: Submission, secret: str, grading: bool) -> Verdict:
    random = seeded(secret, exercise.name)
    calls = exercise.calls(grading)
    for number, arguments in enumerate(calls):
        try:
            with np.errstate(all="ignore"):
                if problem := exercise.verify(_returned(submission, number), random, *arguments):
                    raise Failed(problem)
        except MlirError as error:
            raise Failed(*_describe_call(exercise.name, arguments), str(error)) from None
        except Failed as failed:
            failed.reasons[:0] = _describe_call(exercise.name, arguments) * (failed.outcome == "wrong")
            raise
    cases = [f"Right in all {len(calls)} cases."] * (len(calls) > 1)
    return Verdict(exercise.name, "correct", [*cases, exercise.explanation], 1.0)


def modules_in(exercise: IrExercise, submission: Submission, grading: bool) -> dict[Sizes, Module]:
    modules = {sizes: module_of(_returned(submission, n)) for n, sizes in enumerate(exercise.all_cases(grading))}
    if all(set(module.counts()) <= _IDLE for module in modules.values()):
        raise Failed("The function does nothing yet. Write its body.", outcome="not attempted")
    return modules


def launches_of(exercise: IrExercise, modules: dict[Sizes, Module]) -> Submission:
    """As if a host function had launched them. Untrusted IR runs on the virtual GPU alone, never on this CPU."""
    by_shapes = {tuple(exercise.shapes(*sizes).values()): module for sizes, module in modules.items()}

    def launch(*arrays: Any) -> None:
        by_shapes[tuple(array.shape for array in arrays)]._main(exercise.name).launch(*arrays)

    return record_cases(exercise, launch, list(modules))


def check_structure(exercise: IrExercise, modules: dict[Sizes, Module]) -> None:
    for module in modules.values():
        enforce(exercise.structure, module)
