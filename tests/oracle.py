"""Runs each launch the plain way too, and holds every shortcut to that, bit for bit."""

import dataclasses
import gc
import os
from unittest import mock

import numpy as np

from warplab.driver.virtual.machine import VirtualMachine
from warplab.findings.ordering import shadow_keeper
from warplab.gpu.fusing import tiers
from warplab.gpu.loading.program import load_program

_run = VirtualMachine.run

# A segment is compiled for whole warps and 32-bit values first, and then for anything.
# With little room, the shadows of small arrays too are packed, or kept in codes.
WAYS = {
    "interpreted": (float("inf"), {"LEAST_LIMIT": 2}),
    "compiled for the usual case": (0, {"LEAST_LIMIT": shadow_keeper.LEAST_LIMIT}),
    "compiled for any case": (0, {"LEAST_LIMIT": 2, "LEAST_SHAPES": 2}),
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
    for way, (hot, room) in WAYS.items():
        for array, saved in before:
            array[:] = saved
        machine.memory.note_change()
        machine.allowance.total = work_left
        with mock.patch.object(tiers, "HOT", hot), mock.patch.multiple(shadow_keeper, **room):
            report = _run(machine, launch, gpu, notes_touches)
        np.testing.assert_equal(_outcome(machine, report), expected, f"{launch.code.name}, {way}")
    return report
