"""Races: two accesses to one place, one of them a write, that nothing puts in order."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.observer import Observer
from warplab.findings.ordering import shadows
from warplab.findings.ordering.harmless import SpareCopies, elected_by
from warplab.findings.ordering.search import Search
from warplab.findings.ordering.stamps import Access, stamps_of
from warplab.findings.remedies.barrier_places import IN_ONE_WARP
from warplab.findings.remedies.races import diagnose, lost_update_in_a_program
from warplab.findings.scene import Scene
from warplab.gpu.addresses import SHARED
from warplab.gpu.core.layout import COPY_LANDED, WRITES
from warplab.gpu.execution import Burst


class _First(NamedTuple):
    """Of the races of two ops at one distance, so far. A replay may find one that came before."""

    moment: tuple[int, ...]
    earlier: Access
    later: Access
    region: int
    offset: int
    has_landed: bool


class RaceObserver(Observer):
    speaks_first = True

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._search, self._stamps = Search(scene), stamps_of(scene.execution)
        self._spares = SpareCopies(scene) if scene.code.hides_threads else None
        self._firsts: dict[tuple[Hashable, int], _First] = {}  # by cause and distance
        self._counts = Counter[tuple[Hashable, int]]()

    def observe(self, burst: Burst) -> None:
        if self._spares:
            self._spares.observe(burst)
        for races in self._search.races_in(burst):
            self._report(races, burst)

    def findings(self) -> Iterable[Finding]:
        for races, burst in self._search.races_in_doubt():
            self._report(races, burst)
        for (cause, distance), first in sorted(self._firsts.items(), key=lambda item: item[1].moment):
            self.add(cause, self._counts[cause, distance], functools.partial(self._describe, first), rank=distance)
        return super().findings()

    def _report(self, conflicts: np.ndarray, burst: Burst) -> None:
        """Of each pair of ops, the sighting whose threads are furthest apart decides the cure."""
        events, (thread_shift, clock_shift, block_shift) = burst.events, self._stamps
        stamps, ops = np.stack([conflicts["earlier"], conflicts["later"]]), 1 << thread_shift
        pcs, threads = stamps % ops, stamps % (1 << clock_shift) >> thread_shift
        apart = np.not_equal(*stamps >> block_shift)
        distances = np.maximum(2 * apart, np.not_equal(*threads // 32))
        readers = np.zeros(conflicts.size, int)
        if self._spares:  # whether a load before a store matters depends on the thread that made it
            upper = pcs.argmin(axis=0), np.arange(conflicts.size)
            readers = (threads[upper] + 1) * (~apart & (self.scene.execution.ops["flags"][pcs[upper]] & WRITES == 0))
        keys = ((pcs[0] * ops + pcs[1]) * 3 + distances) << shadows.THREAD_BITS + 1 | readers
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        for first, count in zip(firsts.tolist(), counts.tolist(), strict=True):
            position, lane, offset, *pair = conflicts[first].tolist()
            cause, moment = (
                (*pcs[:, first].tolist(), int(readers[first])),
                (burst.number, position, lane, offset, first),
            )
            self._counts[key := (cause, int(distances[first]))] += count
            if key not in self._firsts or moment < self._firsts[key].moment:
                (earlier, later), region = map(self._stamps.unpack, pair), int(events["region"][position])
                has_landed = bool(events["kind"][position] == COPY_LANDED)
                self._firsts[key] = _First(moment, earlier, later, region, offset, has_landed)

    def identity(self, finding: Finding) -> Hashable:
        """Code that counts on a warp running in step races on every line, and has one cure."""
        return IN_ONE_WARP if finding.explanation == IN_ONE_WARP else super().identity(finding)

    def _describe(self, race: _First) -> Finding | None:
        _, earlier, later, region, offset, has_landed = race
        scene, apart, diagnosis = self.scene, earlier.block != later.block, None
        if apart and scene.verb(later.pc) != "updates" and later.pc in elected_by(scene.execution.program, earlier.pc):
            return None
        upper = min(earlier, later, key=lambda access: access.pc)
        if self._spares and not apart and scene.verb(upper.pc) == "reads":
            if self._spares.is_written_back(upper.pc, upper.thread):
                diagnosis = lost_update_in_a_program()
            elif earlier.thread // 32 == later.thread // 32 or not self._spares.is_used(upper.pc, upper.thread):
                return None  # Triton's warps never split, so within one the load comes first

        def who(access: Access) -> str:
            if scene.code.hides_threads:
                return scene.block(access.block)
            return scene.thread(access.thread) + (f" of {scene.block(access.block)}" if apart else "")

        steps = tuple(scene.step(access.pc, f"{who(access)} {scene.verb(access.pc)}") for access in (earlier, later))
        where = f"in {scene.code.name}" if apart else scene.where(later.block)
        title = f"Race on {scene.element(region, offset, later.pc)} {where}"
        in_shared = scene.execution.regions["space"][region] == SHARED
        return Finding("race", title, steps, *diagnosis or diagnose(scene, earlier, later, in_shared, has_landed))
