"""Proves a loop endless: all that decides its exit is as it was some rounds ago, and depends on nothing else."""

from dataclasses import dataclass

import numpy as np

from warplab.gpu.core import layout
from warplab.gpu.loading.branches import branches_of
from warplab.gpu.loading.dataflow import dataflow_of
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import Program
from warplab.gpu.slots import Slot

PATIENCE = 2**13  # instructions of one warp
_SNAPSHOTS_KEPT = 64
_FIXED_ROWS = frozenset({layout.VOTES, layout.STAGE})  # the core writes them too
_HIDDEN_INPUTS = ("addc", "subc", "madc", "activemask")


@dataclass(frozen=True)
class Exit:
    """What decides when a thread leaves a loop."""

    tests: list[int]
    ops: list[int]  # those in the loop that work out the tests' operands
    rows: list[int]


@dataclass(frozen=True)
class Standstill:
    thread: int
    loop: range
    exit: Exit


@kernel_cache
def _exit_of(program: Program, loop: range) -> Exit | None:
    """None if memory, a clock or another thread has a say."""
    branches, flow = branches_of(program), dataflow_of(program)
    if any(program.instructions[pc].opcode == "warplab.jump" for pc in loop):
        return None
    choices = {choice: branches.decided_by(choice) for choice in branches.choices if choice in loop}
    tests = [choice for choice, decided in choices.items() if decided.stop >= loop.stop]
    pending, needed, rows = list(tests), set[int](), set[int]()
    while pending:
        if (pc := pending.pop()) in needed:
            continue
        needed.add(pc)
        computes = program.ops["kind"][pc] == layout.COMPUTE and program.instructions[pc].name not in _HIDDEN_INPUTS
        if not (computes or pc in choices) or not _FIXED_ROWS.isdisjoint(flow.sources[pc]):
            return None
        rows.update(flow.sources[pc], flow.results[pc])
        pending += (writer for row in flow.sources[pc] for writer in flow.writers.get(row, ()) if writer in loop)
        pending += (choice for choice, decided in choices.items() if pc in decided)
    return Exit(tests, sorted(needed - choices.keys()), sorted(rows))


class Watch:
    """Looks at one lane whenever the core has paused in a warp that has run for long."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._snapshots: dict[tuple[int, int, int], tuple[int, np.ndarray, np.ndarray]] = {}

    def look(self, slot: Slot, executed: np.ndarray) -> Standstill | None:
        """`executed` counts each op."""
        warp = slot.warps[index := int(slot.block["cursor"])]
        active, pcs = int(warp["active"]), warp["lane_pc"].tolist()
        if not (lanes := active or int(warp["live"])):
            return None
        lane = min([lane for lane in range(32) if lanes >> lane & 1], key=pcs.__getitem__)
        pc, thread = int(warp["pc"]) if active else pcs[lane], 32 * index + lane
        spent, registers = int(warp["spent"][lane]), slot.registers_of(index)
        before = self._snapshots.pop(key := (int(slot.block["index"]), thread, pc), None)
        if len(self._snapshots) == _SNAPSHOTS_KEPT:
            del self._snapshots[next(iter(self._snapshots))]
        self._snapshots[key] = spent, executed.copy(), registers.copy()
        if before is None or before[0] == spent:
            return None
        ran = np.flatnonzero(executed != before[1]).tolist()  # nobody has left a loop that holds all of these
        branches = branches_of(self._program)

        def exit_if_unmoved(loop: range) -> Exit | None:
            exit_ = _exit_of(self._program, loop)
            return exit_ if exit_ and self._are_equal(registers, before[2], exit_.rows, lane) else None

        for loop in branches.loops_around(ran[0], ran[-1])[:1]:
            if exit_ := exit_if_unmoved(loop):
                # It may have been other threads that went round, while this one got on with an inner loop.
                if all(exit_if_unmoved(inner) for inner in branches.loops_around(pc) if len(inner) < len(loop)):
                    return Standstill(thread, loop, exit_)
                self._snapshots[key] = before
        return None

    def _are_equal(self, now: np.ndarray, before: np.ndarray, rows: list[int], lane: int) -> bool:
        def value(registers: np.ndarray, row: int) -> object:
            bits = self._program.row_bits.get(row, 32)
            values = registers[row : row + 2 * layout.ROW].view(np.uint64 if bits == 64 else np.uint32)
            return values[0] >> lane & 1 if bits == 1 else values[lane]

        return all(value(now, row) == value(before, row) for row in rows)
