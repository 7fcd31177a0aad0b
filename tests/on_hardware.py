"""`--hardware`: every clean launch on a virtual GPU is repeated on the real one, and must give the same."""

import re

import numpy as np

from warplab.exercises.measuring import are_alike
from warplab.gpu.launch import Launch, Pointer
from warplab.gpu.loading.program import link
from warplab.runtime.real import real_gpu
from warplab.runtime.virtual import VirtualGpu

_MODULE = -(2**40)
_NOT_REPEATABLE = re.compile(r"\batom\.|%clock|%globaltimer|activemask|vprintf")  # they depend on an order or a clock
_run = VirtualGpu.run


def _agree(ours, theirs):
    """PTX does not say what type an array holds, so any width of float will do."""
    floats = [dtype for dtype in map(np.dtype, "efd") if ours.size % dtype.itemsize == 0]
    return are_alike(ours, theirs) or any(are_alike(ours.view(dtype), theirs.view(dtype)) for dtype in floats)


def _repeat(gpu, launch, before):
    copies = {start: gpu.allocate(data.size) for start, (data, _) in before.items()}
    try:
        for start, (data, _) in before.items():
            gpu.write(copies[start], data)

        def moved(item):
            start = next((start for start, (_, pointers) in before.items() if item in pointers), None)
            return item if start is None else Pointer(copies[start] + item.address - start)

        gpu.launch(Launch(launch.code, _MODULE, launch.geometry, tuple(map(moved, launch.arguments))))
        return {start: gpu.read(copies[start], data.size) for start, (data, _) in before.items()}
    finally:
        gpu.unload(_MODULE)
        for address in copies.values():
            gpu.free(address)


def run_on_both(virtual, launch):
    gpu, before = real_gpu(), {}
    pointers = [item for item in launch.arguments if isinstance(item, Pointer)]
    for pointer in pointers:
        if found := virtual.memory.find(pointer.address):
            before.setdefault(found.start, (found.data.copy(), []))[1].append(pointer)
    report = _run(virtual, launch)
    is_clean = virtual.checks and not (virtual.estimate or report.findings)
    is_plain = all(item.array for item in pointers) and not any(map(_NOT_REPEATABLE.search, launch.code.ptx))
    has_state = report.analysis.assembly.program.variables  # memory that is not among its arguments
    if is_clean and is_plain and not has_state and link(launch.code.ptx).target <= gpu.device.target:
        for start, theirs in _repeat(gpu, launch, before).items():
            ours = virtual.read(start, theirs.size)
            assert _agree(ours, theirs), f"{launch.code.name} gives other results on the real GPU"
    return report
