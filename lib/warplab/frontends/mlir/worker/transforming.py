"""Runs passes and schedules."""

import re
from typing import Any

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import interpreter
from msgspec.structs import replace

from warplab.frontends.mlir.messages import SCHEDULE, Problem
from warplab.frontends.mlir.worker.reading import Refused, named, parse, place_of, run

_SAID = re.compile(r'at loc\("(.*?)":(\d+):(\d+)\): (.*)')


def run_passes(text: str, passes: list[str]) -> str:
    module = parse(text)
    for one in passes:
        run(module, one)
    return str(module)


def _main_of(schedule: Any) -> Any:
    for sequence in named(schedule, "transform.named_sequence"):
        if sequence.sym_name.value == "__transform_main":
            return sequence
    raise Refused("it has no transform.named_sequence @__transform_main, which is where a schedule starts")


def _steps(main: Any) -> list[Any]:
    return list(main.regions[0].blocks[0])[:-1]


def steps_of(schedule: str) -> list[tuple[str, int]]:
    module = parse(schedule)
    return [(step.operation.name, place_of(step.location)[1]) for step in _steps(_main_of(module))]


def apply_schedule(module: Any, script: Any) -> None:
    try:
        interpreter.apply_named_sequence(module, _main_of(script), script)
    except ValueError as error:  # the interpreter hands its diagnostics over as text
        said = [Problem(words, file, int(line), int(column)) for file, line, column, words in _SAID.findall(str(error))]
        raise Refused.because(replace(said[0], notes=tuple(said[1:])) if said else Problem(str(error))) from None
    module.operation.verify()


def run_schedule(text: str, schedule: str, count: int) -> str:
    module, script = parse(text), ir.Operation.parse(schedule, source_name=SCHEDULE)
    main = _main_of(script)
    if left_out := _steps(main)[count:]:
        for operation in reversed([*left_out, list(main.regions[0].blocks[0])[-1]]):
            operation.operation.erase()
        transform.YieldOp([], ip=ir.InsertionPoint(main.regions[0].blocks[0]))
    apply_schedule(module, script)
    return str(module)
