"""A kernel's loops and branches. `ptx.control_flow` has laid the ops out so that each is a range of them."""

import functools

import numpy as np

from warplab.gpu.core import layout
from warplab.gpu.loading.dataflow import dataflow_of
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import Program
from warplab.ptx_reader.syntax import Symbol

_THREAD_ROWS = (*(layout.THREAD_INDEX + axis * layout.ROW for axis in range(3)), layout.WARP_INDEX)


class Branches:
    def __init__(self, program: Program) -> None:
        self._program, ops = program, program.ops
        callees = set(map(Symbol, program.function_addresses))
        calls = np.array([item.name == "bra" and item.operands[0] in callees for item in program.instructions])
        jumps = (ops["kind"] == layout.BRANCH) & ~calls
        leaves = np.array([item.name == "exit" for item in program.instructions])
        self.targets = np.select([jumps, leaves], [ops["target"], ops.size], ops["pc"] + 1)
        self.choices: list[int] = np.flatnonzero((jumps | leaves) & (ops["guard"] != layout.ALWAYS)).tolist()
        ends = np.flatnonzero(self.targets <= ops["pc"]).tolist()
        self._loops = sorted((range(self.targets[end], end + 1) for end in ends), key=len)

    def loops_around(self, *pcs: int) -> list[range]:
        """Innermost first."""
        return [loop for loop in self._loops if all(pc in loop for pc in pcs)]

    def decided_by(self, choice: int) -> range:
        """The ops before its two ways meet again. If one way leaves a loop, that is all of the loop."""
        start, end = choice, choice + 1
        while True:
            targets = self.targets[start:end]
            wider = min(start, int(targets.min())), max(end, int(targets.max()))
            if wider == (start, end):
                return range(start, end)
            start, end = wider

    @functools.cached_property
    def uneven(self) -> dict[int, range]:
        """The choices that may differ among the threads of a block, and what each decides."""
        program, flow = self._program, dataflow_of(self._program)
        atomics = (pc for pc, item in enumerate(program.instructions) if item.name == "atom")
        lane_rows = (row for row, name in program.named_rows.items() if name.startswith("%lane"))
        users = flow.users([*_THREAD_ROWS, *lane_rows, *(row for pc in atomics for row in flow.results[pc])])
        return {choice: self.decided_by(choice) for choice in self.choices if choice in users}


branches_of = kernel_cache(Branches)
