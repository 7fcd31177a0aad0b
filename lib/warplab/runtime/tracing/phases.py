"""One block's shared memory, from barrier to barrier."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.ordering.search import Search
from warplab.findings.ordering.stamps import Access, stamps_of
from warplab.findings.scene import Scene
from warplab.gpu import addresses
from warplab.gpu.core import layout
from warplab.gpu.execution import Burst
from warplab.gpu.memory import host_bytes
from warplab.runtime.tracing.arrays import Array, arrays_of
from warplab.runtime.tracing.rerun import Rerun

_MAX_PHASES, _MAX_EVENTS = 256, 40_000

Race = tuple[Access, Access]


@dataclass
class Phase:
    memory: np.ndarray  # the block's shared bytes at its end
    events: np.ndarray  # its accesses to them
    barrier: int | None  # the op that ends it, or None for the end of the block or of the trace
    races: dict[tuple[int, int], Race] = field(default_factory=dict)  # by region and offset


@dataclass(frozen=True)
class Phases:
    scene: Scene
    arrays: list[Array]
    phases: list[Phase]
    cut_short: bool


class _RaceWitness:
    """Notes every place at which the launch's races happen in one block."""

    def __init__(self, scene: Scene, block: int | None, findings: Sequence[Finding]) -> None:
        self._scene, self._search, self._stamps = scene, Search(scene), stamps_of(scene.execution)
        self.races: dict[tuple[int, int], Race] = {}
        self._block, self._lines = block, [set(finding.lines) for finding in findings]
        self._reported: dict[tuple[int, int], bool] = {}

    def observe(self, burst: Burst) -> None:
        events, rows = burst.events, (row for races in self._search.races_in(burst) for row in races.tolist())
        for position, _, offset, *stamps in rows:
            place = int(events["region"][position]), offset
            if place in self.races or events["block"][position] != self._block:
                continue
            earlier, later = map(self._stamps.unpack, stamps)
            if (pcs := (earlier.pc, later.pc)) not in self._reported:
                self._reported[pcs] = {self._scene.line(pc)[0] for pc in pcs} - {None} in self._lines
            if self._reported[pcs]:
                self.races[place] = earlier, later


def trace_phases(rerun: Rerun, races: Sequence[Finding]) -> Phases:
    """The rerun must pause at every event. `races` are the launch's own findings: no other race is shown."""
    execution, witness = rerun.execution, _RaceWitness(rerun.scene, rerun.block, races)
    is_shared = (execution.regions["space"] == addresses.SHARED).tolist()
    writes = (execution.ops["flags"] & layout.WRITES).tolist()
    memory, count = np.zeros(execution.shared_bytes, np.uint8), 0
    phases: list[Phase] = []
    accesses: list[bytes] = []

    def close(barrier: int | None) -> None:
        phases.append(Phase(memory, np.frombuffer(b"".join(accesses), layout.Event.dtype), barrier, witness.races))
        accesses.clear()
        witness.races = {}

    for burst in rerun.bursts():
        if races:
            witness.observe(burst)
        for event in burst.events:
            if event["block"] != rerun.block:
                continue
            count += 1
            if event["kind"] == layout.ACCESS and is_shared[event["region"]]:
                accesses.append(event.tobytes())
                if writes[event["pc"]]:
                    arena = execution.slots[event["slot"]].block["shared"]
                    memory = host_bytes(int(arena), execution.shared_bytes).copy()
            elif event["kind"] == layout.BARRIER:
                # The warps have just been let through, so each stands one op past its barrier.
                warp = execution.slots[event["slot"]].warps[event["warp"]]
                live = int(warp["live"])
                barrier = int(warp["lane_pc"][live.bit_length() - 1]) - 1
                close(barrier)
        if len(phases) >= _MAX_PHASES or count > _MAX_EVENTS:
            rerun.cut_short = True
            break
    close(None)
    arrays: dict[str, Array] = {}
    for phase in phases:
        arrays_of(rerun, phase.events, arrays)
    shared = sorted((array for array in arrays.values() if array.shared), key=lambda array: array.region)
    return Phases(rerun.scene, shared, phases, rerun.cut_short)
