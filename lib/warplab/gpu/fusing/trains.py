"""Finds trains: reads in straight-line code that share an address register, as those of an unrolled loop do."""

import numpy as np

from warplab.gpu.addresses import GENERIC, SHARED
from warplab.gpu.core import layout
from warplab.gpu.loading.dataflow import dataflow_of
from warplab.gpu.loading.program import Program

_FURTHEST = 2**20  # bytes, which is more than any shared memory


def trains_of(program: Program, is_quick: np.ndarray) -> list[list[int]]:
    """The ops of each. Only arithmetic and other reads lie between them, so no other warp runs meanwhile."""
    ops, flow = program.ops, dataflow_of(program)
    is_read = is_quick & (ops["flags"] & (layout.WRITES | layout.STRONG) == 0)
    may_join = is_read & np.isin(ops["space"], (SHARED, GENERIC)) & (ops["guard"] == 0)
    is_passed = is_read | (ops["kind"] == layout.COMPUTE)
    trains, open_trains = list[list[int]](), dict[tuple[int, ...], list[int]]()
    for pc, (row, width, space, offset) in enumerate(ops[["address", "width", "space", "offset"]].tolist()):
        if not is_passed[pc] or flow.basic_block[pc] != flow.basic_block[pc - 1]:
            open_trains = {}
        if may_join[pc] and row not in flow.results[pc]:
            if (key := (row, width, space, offset % width, offset // _FURTHEST)) not in open_trains:
                trains.append(open_trains.setdefault(key, []))
            open_trains[key].append(pc)
        if open_trains:
            open_trains = {key: train for key, train in open_trains.items() if key[0] not in flow.results[pc]}
    return [train for train in trains if len(train) > 1]
