"""Runs each launch the plain way too, and holds every shortcut to that, bit for bit."""

import contextlib
import dataclasses
import gc
import math
import os
from unittest import mock

import numpy as np

from warplab.driver.virtual.machine import VirtualMachine
from warplab.findings.ordering import backlog, doubts, facts, search, shadow_keeper
from warplab.gpu.fusing import tiers
from warplab.gpu.loading.program import load_program

run_once, _races_in = VirtualMachine.run, search.Search.races_in


def _digest(burst):
    """An event's other fields may hold what was there before."""
    return burst.number, [hash(burst.events[name].tobytes()) for name in ("kind", "pc", "block", "warp", "lanes")]


def races_in_with_replays(self, burst):
    """After bursts 2, 8, 32 and so on, the launch goes back to its first, and must make the same events again."""
    self._checkpoint.take()
    digests = vars(self).setdefault("digests", [])
    digests.append(_digest(burst))
    if math.log2(burst.number) % 2 == 1:
        assert list(map(_digest, self._checkpoint.replay(burst.number))) == digests[1:]
    return _races_in(self, burst)


# A segment is compiled for whole warps and 32-bit values first, and then for anything.
# With little room, the shadows of small arrays too are packed, or sifted.
_NO_ROOM = {"LEAST_LIMIT": 2, "LEAST_SHAPES": 2}
WAYS = {
    "interpreted": {tiers: {"HOT": math.inf}, shadow_keeper: {"LEAST_LIMIT": 2}},
    "compiled for the usual case": {tiers: {"HOT": 0}},
    "compiled for any case": {tiers: {"HOT": 0}, shadow_keeper: _NO_ROOM},
    "with replays": {
        shadow_keeper: _NO_ROOM,
        facts: {"LEAF": 2},
        doubts: {"RECENT_CELLS": 16},
        search: {"LEAST_ROOM": 2**15, "ROOM_OF_REST": 0},
        search.Search: {"races_in": races_in_with_replays},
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
        return run_once(machine, launch, gpu)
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
        expected = _outcome(machine, run_once(machine, launch, gpu, notes_touches))
    for way, changes in WAYS.items():
        for array, saved in before:
            array[:] = saved
        machine.memory.note_change()
        machine.allowance.total = work_left
        with contextlib.ExitStack() as stack:
            for module, values in changes.items():
                stack.enter_context(mock.patch.multiple(module, **values))
            report = run_once(machine, launch, gpu, notes_touches)
        np.testing.assert_equal(_outcome(machine, report), expected, f"{launch.code.name}, {way}")
    return report
