"""`--hardware`: every clean launch on a virtual GPU is repeated on the real one, and must give the same."""

import re

import numpy as np

from warplab.driver.real.card import usable_card
from warplab.driver.virtual.machine import VirtualMachine
from warplab.exercises.plans import measuring, plan
from warplab.exercises.plans.bench import Job, run_once
from warplab.gpu.launch import Pointer

# They depend on an order, a clock, the bytes of a tensor map, a texture's handle, or other launches.
_NOT_REPEATABLE = re.compile(
    r"\b(atom|tex|tld4|suld|sust)\.|%clock|%globaltimer|activemask|vprintf|tensormap|LaunchDevice"
)

_run = VirtualMachine.run


def job_of(virtual, launch):
    """The launch with copies of the memory that its pointers are in, and where each copy came from."""
    starts, arrays, arguments, inner = [], [], [], []

    def place_of(address):
        if not (found := virtual.memory.find(address)):
            return None
        if found.start not in starts:
            starts.append(found.start)
            arrays.append((found.data.copy(), not virtual.memory.unset_bytes(found.start, found.data.size).all()))
        return plan.Place(starts.index(found.start), address - found.start)

    for position, item in enumerate(launch.arguments):
        if isinstance(item, Pointer):
            arguments.append(place_of(item.address) or item.address.to_bytes(8, "little"))
            continue
        arguments.append(item)
        for offset in range(0, len(item) - 7, 8) if len(item) > 8 else ():  # a structure, or a tensor map
            if place := place_of(int.from_bytes(item[offset : offset + 8], "little")):
                inner.append((position, offset, place))
    return Job(arrays, [plan.Run(0, 0, launch.geometry, tuple(arguments), inner=tuple(inner))], [launch.code]), starts


def _holds_addresses(virtual, data):
    words = data[: data.size // 8 * 8].view(np.uint64)
    return any(np.isin(found.start, words) for found in virtual.memory.allocations.values())


def _agree(ours, theirs):
    """PTX does not say what type an array holds, so any width of float will do."""
    views = [np.uint8, *(dtype for dtype in map(np.dtype, "efd") if ours.size % dtype.itemsize == 0)]
    return any(measuring.are_alike(ours.view(dtype), theirs.view(dtype)) for dtype in views)


def run_on_both(virtual, launch, *rest):
    if not virtual.checks or virtual.estimate:
        return _run(virtual, launch, *rest)
    job, starts = job_of(virtual, launch)
    report = _run(virtual, launch, *rest)
    pointers = [item for item in launch.arguments if isinstance(item, Pointer)]
    is_plain = all(item.array for item in pointers) and not any(map(_NOT_REPEATABLE.search, launch.code.ptx))
    has_state = report.analysis.assembly.program.variables or any(
        _holds_addresses(virtual, data) for data, _ in job.arrays if data.size <= 2**12
    )  # memory that is not among its arguments
    if not report.findings and is_plain and not has_state and usable_card().runs(virtual.device):
        for start, theirs in zip(starts, measuring.apart.call(measuring.SECONDS_ALLOWED, run_once, job), strict=True):
            ours = virtual.memory.read(start, theirs.size)
            assert _agree(ours, theirs), f"{launch.code.name} gives other results on the real GPU"
    return report
