"""Order that does not come from a whole block or warp meeting: fences with atomics, and partial barriers.

Each such occasion is one of the `facts`. A thread knows a set of those, and atomics carry the sets between threads.
"""

import copy
import itertools
from collections.abc import Iterable

import numpy as np

from warplab.findings.ordering.backlog import Backlog
from warplab.findings.ordering.facts import Facts, FactSet, joined, union
from warplab.findings.ordering.holders import Knowledge, Locations, Threads
from warplab.findings.ordering.stamps import stamps_of
from warplab.gpu.addresses import FIRST_SHARED_REGION
from warplab.gpu.checkpoint import Checkpoint
from warplab.gpu.core import layout
from warplab.gpu.execution import Burst, Execution
from warplab.gpu.loading.program import atomics_among

_LANES = np.arange(32)


def _members(mask: int) -> Iterable[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Ordering:
    def __init__(self, execution: Execution, checkpoint: Checkpoint) -> None:
        ops, self._stamps = execution.ops, stamps_of(execution)
        self._shared_regions = range(FIRST_SHARED_REGION, FIRST_SHARED_REGION + len(execution.program.shared_arrays))
        self._flags, self._is_atomic = ops["flags"], atomics_among(ops)
        # `clocks` has the order that mbarriers give. Only with a fence can that reach further, by way of an atomic.
        self._follows_phases = execution.is_pipelined and execution.has_fences
        self._facts = Facts()
        self._slots: dict[int, tuple[int, Threads]] = {}
        self._locations = Locations()
        self._backlog = Backlog(execution, checkpoint)
        self._number = self._applied = 0  # of the burst in hand, and how many of its relevant events
        self.active = self._follows_phases

    def fork(self) -> "Ordering":
        other = copy.copy(self)
        other._facts = self._facts.fork()
        other._slots, other._locations = copy.deepcopy(self._slots), self._locations.fork()
        other._backlog = self._backlog.fork()
        return other

    def enter(self, burst: Burst) -> None:
        """In most kernels it never becomes active. A fork enters the burst that it was made in again."""
        self.active = self.active or burst.has(layout.FENCE, layout.PARTIAL)
        if self.active:
            self._relevant = self._relevant_positions(burst)
            if self._number != burst.number:
                self._number, self._applied = burst.number, 0

    def _relevant_positions(self, burst: Burst) -> np.ndarray:
        kinds = burst.events["kind"]
        meetings, fences = (kinds == layout.BARRIER) | (kinds == layout.MEETING), kinds == layout.FENCE
        strong = (kinds == layout.ACCESS) & self._is_atomic[burst.events["pc"]]
        phases = ((kinds == layout.ARRIVED) | (kinds == layout.PASSED)) & self._follows_phases
        positions = np.flatnonzero(meetings | fences | strong | phases)
        is_whole = ((kinds == layout.BARRIER) & (burst.events["other"] != 0))[positions]
        slots, blocks = burst.events["slot"][positions], burst.events["block"][positions]
        # A barrier of the whole block has nothing to pass on if it comes first, or straight after another.
        is_idle = is_whole[1:] & (slots[1:] == slots[:-1]) & (is_whole[:-1] | (blocks[1:] != blocks[:-1]))
        return np.delete(positions, 1 + np.flatnonzero(is_idle))

    def _threads(self, slot: int, block: int) -> Threads:
        if slot not in self._slots or self._slots[slot][0] != block:
            self._slots[slot] = block, Threads()
            if len(self._slots) == 1 and not self._locations:  # no earlier fact can be known to anyone now
                self._facts.clear()
        return self._slots[slot][1]

    def leave(self, burst: Burst) -> None:
        """What is left of it is put off."""
        if self.active:
            rest, self._applied = burst.events[self._relevant[self._applied :]], self._relevant.size
            if not self._backlog.add(rest, burst):
                self._catch_up(burst, self._applied)

    def _catch_up(self, burst: Burst, count: int) -> None:
        """Until this many of the burst's relevant events have been applied."""
        if self._backlog:
            for event in itertools.chain.from_iterable(self._backlog.take(burst.number, self._relevant_positions)):
                self._apply(event)
        for position in self._relevant[self._applied : count].tolist():
            self._apply(burst.events[position])
        self._applied = count

    def _apply(self, event: np.void) -> None:
        threads, kind = self._threads(int(event["slot"]), int(event["block"])), event["kind"]
        warp, lanes = int(event["warp"]), int(event["lanes"])
        if kind == layout.BARRIER:
            self._meet(event, threads, int(event["detail"]), layout.ALL_LANES)
        elif kind == layout.MEETING:
            self._meet(event, threads, 1 << warp, lanes)
        elif kind == layout.ACCESS:
            self._exchange(event, threads, warp, lanes)
        elif kind == layout.FENCE:
            self._fence(event, threads, warp, lanes)
        else:
            self._signal(event, threads, warp, lanes)

    def _fence(self, event: np.void, threads: Threads, warp: int, lanes: int) -> None:
        flags = int(self._flags[event["pc"]])
        fact = flags & layout.RELEASES and self._facts.add(event, 1 << warp, lanes, bool(flags & layout.BLOCK_SCOPE))
        for part, (known, seen, released) in threads.parts(warp, lanes):
            if flags & layout.ACQUIRES:
                known, seen = joined(known, seen), 0
            threads.put(warp, part, Knowledge(known, seen, joined(known, fact) if fact else released))

    def _signal(self, event: np.void, threads: Threads, warp: int, lanes: int) -> None:
        key, parity = event["offsets"][:2].tolist()
        location = int(event["block"] + event["other"]), -1 - (parity ^ (event["kind"] == layout.PASSED)), key
        carried, parts = self._locations[location], threads.parts(warp, lanes)
        if event["kind"] == layout.ARRIVED:
            fact = self._facts.add(event, 1 << warp, lanes, block_scope=False)
            self._locations[location] = union([carried, fact, *(knowledge.known for _, knowledge in parts)])
        for part, knowledge in parts if event["kind"] == layout.PASSED else ():
            threads.put(warp, part, knowledge._replace(known=joined(knowledge.known, carried)))

    def _meet(self, event: np.void, threads: Threads, warps: int, lanes: int) -> None:
        present = (knowledge for warp in _members(warps) for _, knowledge in threads.parts(warp, lanes))
        known, seen, released = map(union, zip(*present, strict=True))
        if event["kind"] == layout.BARRIER:  # NVIDIA's own last-block reduction has no other fence on this side
            known, seen = joined(known, seen), 0
        if not event["other"]:
            known = joined(known, self._facts.add(event, warps, lanes, block_scope=False))
        if event["kind"] == layout.BARRIER and event["other"]:
            threads.level(Knowledge(known, seen, released))
        else:
            for warp in _members(warps):
                threads.put(warp, lanes, Knowledge(known, seen, released))

    def _exchange(self, event: np.void, threads: Threads, warp: int, lanes: int) -> None:
        flags, region, offsets = int(self._flags[event["pc"]]), int(event["region"]), event["offsets"].tolist()
        owner = int(event["block"] + event["other"]) if region in self._shared_regions else -1
        writers = (int(event["changed"]) if flags & layout.READS else lanes) if flags & layout.WRITES else 0
        by_lane = {lane: knowledge for part, knowledge in threads.parts(warp, lanes) for lane in _members(part)}
        learners: dict[tuple[int, int], tuple[int, Knowledge, FactSet]] = {}  # lanes that knew and found the same
        for lane, knowledge in sorted(by_lane.items()):
            location = owner, region, offsets[lane]
            carried = self._locations[location]
            if carried and flags & layout.READS:
                alike = learners.get(key := (id(knowledge), id(carried)), (0,))[0]
                learners[key] = alike | 1 << lane, knowledge, carried
            if writers >> lane & 1 and knowledge.released:
                self._locations[location] = self._facts.join(carried, knowledge.released)
        for alike, knowledge, carried in learners.values():
            threads.put(warp, alike, knowledge._replace(seen=joined(knowledge.seen, carried)))

    def unordered(self, conflicts: np.ndarray, burst: Burst) -> np.ndarray:
        """Between two relevant events, the same two warps and clocks are looked at once, whatever the op or element."""
        if not self.active or not conflicts.size:
            return conflicts
        threads = np.stack([conflicts["earlier"], conflicts["later"]]) >> self._stamps.thread_shift
        keys = np.vstack([threads // 32, np.searchsorted(self._relevant, conflicts["event"])])
        rows = np.lexsort(keys)
        starts = np.r_[True, np.diff(keys[:, rows]).any(axis=0)]
        alike, firsts = np.empty_like(rows), rows[starts]
        alike[rows] = starts.cumsum() - 1
        done = np.zeros((firsts.size, 32), np.uint32)  # for each of the later lanes, a mask of the earlier ones
        for group in np.argsort(firsts).tolist():
            position, *_, earlier, later = conflicts[firsts[group]].item()
            self._catch_up(burst, int(keys[-1, firsts[group]]))
            earlier, later = self._stamps.unpack(earlier), self._stamps.unpack(later)
            own = self._threads(int(burst.events["slot"][position]), later.block)
            for part, knowledge in own.parts(later.thread // 32, layout.ALL_LANES):
                if lanes := self._facts.lanes_done(knowledge.known, earlier, earlier.block == later.block):
                    done[group, part >> _LANES & 1 != 0] = lanes
        return conflicts[done[alike, threads[1] % 32] >> threads[0] % 32 & 1 == 0]
