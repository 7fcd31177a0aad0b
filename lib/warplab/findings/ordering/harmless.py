"""Unordered accesses that cannot change a result."""

import numpy as np

from warplab.findings.remedies.races import writes_back
from warplab.findings.scene import Scene
from warplab.gpu.core.layout import ACCESS, ALL_LANES, BRANCH, READS, STRONG, WRITES, event_at, op_at
from warplab.gpu.core.native import address_of, entry, words_at
from warplab.gpu.execution import Burst
from warplab.gpu.loading.branches import branches_of
from warplab.gpu.loading.dataflow import dataflow_of
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import Program


@kernel_cache
def elected_by(program: Program, atomic: int) -> frozenset[int]:
    """The ops that run only if an atomic's result was one certain number.

    If all the other atomics came before such an op in this run, they do in every run: that number counts them.
    """
    ops, flow, branches = program.ops, dataflow_of(program), branches_of(program)
    if ~ops["flags"][atomic] & (READS | WRITES | STRONG):
        return frozenset()
    words = [item.opcode.split(".")[:2] for item in program.instructions]
    tickets = flow.users(flow.results[atomic], through_shared=True, passes=lambda pc: words[pc][0] != "setp")
    tests = [pc for pc in tickets if words[pc] in (["setp", "eq"], ["setp", "ne"])]
    users = flow.users((row for pc in tests for row in flow.results[pc]), through_shared=True).union(tests)
    guarded = {pc for pc in users if not users.isdisjoint(flow.writers.get(ops["guard"][pc], ()))}
    return frozenset(guarded.union(*(branches.decided_by(choice) for choice in guarded.intersection(branches.choices))))


@entry
def _note_writers(events: int, count: int, ops: int, writers: int, warps: int) -> int:
    for position in range(count):
        event = event_at(events, position)
        if event.kind == ACCESS and op_at(ops, event.pc).flags & WRITES:
            words_at(writers)[event.pc * warps + event.warp] |= event.lanes
    return 0


@kernel_cache
def _users_of(program: Program, read: int) -> list[int]:
    flow = dataflow_of(program)
    return sorted(flow.users(flow.results[read]))


class SpareCopies:
    """Triton has several threads load each element of a small block, and masks the stores of all but one.

    What the others load may be old or new, and goes nowhere. So this notes which threads ever write.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene, self._ops = scene, scene.execution.ops
        self._writers = np.zeros((self._ops.size, scene.geometry.warps), np.uint32)  # lanes, by op and warp
        self._tables = address_of(self._ops), address_of(self._writers)

    def observe(self, burst: Burst) -> None:
        _note_writers(burst.address, burst.events.size, *self._tables, self._writers.shape[1])

    def _writes(self, pcs: list[int], warp: int, lanes: int) -> bool:
        return bool((self._writers[pcs, warp] & lanes).any())

    def is_used(self, read: int, thread: int) -> bool:
        """Whether the thread's warp writes, or branches on, anything that follows from the read."""
        users = _users_of(self._scene.execution.program, read)
        return bool((self._ops["kind"][users] == BRANCH).any()) or self._writes(users, thread // 32, ALL_LANES)

    def is_written_back(self, read: int, thread: int) -> bool:
        users = _users_of(self._scene.execution.program, read)
        stores = [pc for pc in writes_back(self._scene, read) if pc in users]
        return self._writes(stores, thread // 32, 1 << thread % 32)
