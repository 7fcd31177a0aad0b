"""Runs each launch the plain way too, and holds every shortcut to that, bit for bit."""

import contextlib
import dataclasses
import gc
import math
import os
from unittest import mock

import numpy as np

from warplab.driver.virtual.machine import VirtualMachine
from warplab.findings.ordering import backlog, forms, shadow_keeper
from warplab.findings.ordering.traces import STAND_INS
from warplab.gpu.fusing import tiers
from warplab.gpu.loading.program import load_program

_run = VirtualMachine.run

# A segment is compiled for whole warps and 32-bit values first, and then for anything.
# With little room, the shadows of small arrays too are packed, or kept in codes or in traces.
_NO_ROOM = {"LEAST_LIMIT": 2, "LEAST_SHAPES": 2}
WAYS = {
    "interpreted": {tiers: {"HOT": math.inf}, forms: {"LEAST_LIMIT": 2}},
    "compiled for the usual case": {tiers: {"HOT": 0}},
    "compiled for any case": {tiers: {"HOT": 0}, forms: _NO_ROOM, shadow_keeper: {"TRACED_SHARE": math.inf}},
    "with second runs": {
        forms: _NO_ROOM,
        shadow_keeper: {"TRACED_SHARE": -math.inf},
        backlog: {"LEAST_BYTES": 0, "COPIED_SHARE": 0},
    },
}


def _arrays(machine):
    allocations = machine.memory.allocations.values()
    return [array for item in allocations for array in (item.data, item.map) if array is not None]


def _outcome(machine, report):
    facts = report.as_json() | {"printed": report.printed, "modelled": report.analysis.timing.seconds}
    facts |= {"work left": machine.allowance.total}
    facts["messages"] = [(finding.message, finding.count) for finding in report.findings]
    facts["touches"] = report.touches
    facts["memory"] = [array.copy() for array in _arrays(machine)]
    return facts | {"tally": dataclasses.asdict(report.analysis.tally)}


def run_every_way(machine, launch, gpu=0, notes_touches=False):
    if machine.estimate:
        return _run(machine, launch, gpu)
    gc.disable()  # or it could free an old array between two of the runs
    try:
        return _compare(machine, launch, gpu, notes_touches)
    finally:
        gc.enable()


def _compare(machine, launch, gpu, notes_touches):
    program = load_program(launch.code.ptx, launch.code.entry)
    machine.variables_of(launch.module, gpu).load(program.variables, program.function_addresses)
    before, work_left = [(array, array.copy()) for array in _arrays(machine)], machine.allowance.total
    with mock.patch.dict(os.environ, WARPLAB_PLAIN="1"):
        expected = _outcome(machine, _run(machine, launch, gpu, notes_touches))
    for way, changes in WAYS.items():
        if way == "with second runs" and launch.geometry.blocks <= STAND_INS:
            continue  # nothing could be forgotten
        for array, saved in before:
            array[:] = saved
        machine.memory.note_change()
        machine.allowance.total = work_left
        with contextlib.ExitStack() as stack:
            for module, values in changes.items():
                stack.enter_context(mock.patch.multiple(module, **values))
            report = _run(machine, launch, gpu, notes_touches)
        np.testing.assert_equal(_outcome(machine, report), expected, f"{launch.code.name}, {way}")
    return report
