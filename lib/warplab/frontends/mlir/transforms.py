"""Pipelines and schedules. Either can stop after any of its steps, which also finds the step behind a crash."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from warplab.frontends.mlir.diagnostics import MlirError, describe, explained, problem_of
from warplab.frontends.mlir.messages import PAYLOAD, SCHEDULE
from warplab.frontends.mlir.process import Aborted, Rejected, ask

MAX_STEPS = 200


@dataclass(frozen=True)
class Step:
    title: str
    line: int = 0  # in a schedule


def split_passes(pipeline: str) -> Iterator[str]:
    """`a, f(b, c{d=1,2})` gives `a`, `f(b)` and `f(c{d=1,2})`."""
    nests, braces, current = list[str](), 0, ""
    for token in [*re.findall(r"[(){},]|[^(){},]+", re.sub(r"(?m)(?://|#).*", "", pipeline)), ","]:
        braces += (token == "{") - (token == "}")
        if braces or token not in "(),":
            current += token
            continue
        name, current = " ".join(current.split()), ""
        if token == "(":
            nests.append(name)
        elif name:
            anchors = nests[1:] if nests[:1] == ["builtin.module"] else nests
            yield "".join(f"{anchor}(" for anchor in anchors) + name.lstrip("-") + ")" * len(anchors)
        if token == ")":
            braces -= not nests
            del nests[-1:]
    if nests or braces:
        raise MlirError("The pipeline's brackets do not match.")


class Transform:
    steps: list[Step]
    _schedule = ""

    def _after(self, text: str, count: int) -> str:
        raise NotImplementedError

    def _failed_step(self, text: str, count: int) -> Step:
        for steps in range(1, count):
            try:
                self._after(text, steps)
            except (Rejected, Aborted):
                return self.steps[steps - 1]
        return self.steps[count - 1]

    def apply(self, text: str, count: int | None = None) -> str:
        """The IR after the first `count` steps, or after all."""
        if len(self.steps) > MAX_STEPS:
            raise MlirError(f"That is {len(self.steps):,} steps, and the limit is {MAX_STEPS}.")
        count = len(self.steps) if count is None else count
        try:
            return self._after(text, count)
        except (Rejected, Aborted) as error:
            step = self._failed_step(text, count) if count else Step("Printing")
            file = SCHEDULE * bool(step.line)
            problem = error.problem if isinstance(error, Rejected) else problem_of(error, file, step.line)
            where = f" (the schedule's line {step.line})" * bool(step.line and problem.file != SCHEDULE)
            texts = {PAYLOAD: text, SCHEDULE: self._schedule}
            raise MlirError(describe(f"`{step.title}` failed{where}", problem, texts)) from None


class Pipeline(Transform):
    def __init__(self, pipeline: str) -> None:
        self.steps = list(map(Step, split_passes(pipeline)))

    def _after(self, text: str, count: int) -> str:
        return ask("transforming:run_passes", str, text, [step.title for step in self.steps[:count]])


class Schedule(Transform):
    def __init__(self, schedule: str) -> None:
        self._schedule = schedule
        with explained("This is no schedule", schedule):
            self.steps = [Step(*step) for step in ask("transforming:steps_of", list[tuple[str, int]], schedule)]

    def _after(self, text: str, count: int) -> str:
        return ask("transforming:run_schedule", str, text, self._schedule, count)
