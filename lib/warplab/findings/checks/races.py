"""Races: two accesses to one place, one of them a write, that nothing puts in order."""

import functools
from collections.abc import Hashable, Iterable

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.observer import Observer
from warplab.findings.ordering import shadows
from warplab.findings.ordering.fences import Access, Ordering
from warplab.findings.ordering.harmless import SpareCopies, elected_by
from warplab.findings.ordering.recall import Recall
from warplab.findings.ordering.scanner import Scanner
from warplab.findings.remedies.barrier_places import IN_ONE_WARP
from warplab.findings.remedies.races import diagnose, lost_update_in_a_program
from warplab.findings.scene import Scene
from warplab.gpu.addresses import FIRST_SHARED_REGION, SHARED
from warplab.gpu.core.layout import COPY_LANDED, WRITES
from warplab.gpu.execution import Burst


class RaceObserver(Observer):
    speaks_first = True

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        execution = scene.execution
        shared_count = len(execution.program.shared_arrays)
        self._ordering = Ordering(execution, range(FIRST_SHARED_REGION, FIRST_SHARED_REGION + shared_count))
        self._scanner = Scanner(execution, scene.code.hides_threads)
        self._recall = Recall(execution, self._scanner)
        self._spares = SpareCopies(scene) if scene.code.hides_threads else None

    def observe(self, burst: Burst) -> None:
        events, unpack = burst.events, self._scanner.unpack
        if self._spares:
            self._spares.observe(burst)
        pending = (relevant := self._ordering.relevant_positions(burst)).tolist()[::-1]

        def catch_up(position: int) -> None:
            while pending and pending[-1] < position:
                self._ordering.apply(events[pending.pop()])

        for conflicts in self._scanner.conflicts(events, burst.address):
            if self._ordering.active:
                firsts, alike = self._alike(conflicts, relevant)
                racing = np.ones(conflicts.size, bool)
                for row, (position, _, earlier, later) in zip(firsts, conflicts[firsts].tolist(), strict=True):
                    catch_up(position)
                    slot = int(events["slot"][position])
                    racing[row] = not self._ordering.orders(unpack(earlier), unpack(later), slot)
                conflicts = conflicts[racing[alike]]
            if conflicts.size:
                self._report(conflicts, events)
        if self._ordering.active:
            self._ordering.put_off(events[pending[::-1]])
        self._recall.after_burst()

    def findings(self) -> Iterable[Finding]:
        self._recall.look_again()
        return super().findings()

    def _alike(self, conflicts: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between two events that order, the same two threads and clocks get one answer, whatever the op or element.

        Returns the first row of each such set, in order, and that row for each of the conflicts.
        """
        keys = np.stack(
            [
                *(conflicts[side] >> self._scanner.thread_shift for side in ("earlier", "later")),
                np.searchsorted(relevant, conflicts["event"]),
            ]
        )
        rows = np.lexsort(keys)
        starts = np.r_[True, np.diff(keys[:, rows]).any(axis=0)]
        alike = np.empty_like(rows)
        alike[rows] = rows[starts][starts.cumsum() - 1]
        return np.sort(rows[starts]), alike

    def _report(self, conflicts: np.ndarray, events: np.ndarray) -> None:
        """Of each pair of ops, the sighting whose threads are furthest apart decides the cure."""
        stamps, ops = np.stack([conflicts["earlier"], conflicts["later"]]), 1 << self._scanner.thread_shift
        pcs, threads = stamps % ops, stamps % (1 << self._scanner.clock_shift) >> self._scanner.thread_shift
        apart = np.not_equal(*stamps >> self._scanner.block_shift)
        distances = np.maximum(2 * apart, np.not_equal(*threads // 32))
        readers = np.zeros(conflicts.size, int)
        if self._spares:  # whether a load before a store matters depends on the thread that made it
            upper = pcs.argmin(axis=0), np.arange(conflicts.size)
            readers = (threads[upper] + 1) * (~apart & (self.scene.execution.ops["flags"][pcs[upper]] & WRITES == 0))
        keys = ((pcs[0] * ops + pcs[1]) * 3 + distances) << shadows.THREAD_BITS + 1 | readers
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        for first, count in sorted(zip(firsts.tolist(), counts.tolist(), strict=True)):
            position, offset, *pair = conflicts[first].tolist()
            (earlier, later), region = map(self._scanner.unpack, pair), int(events["region"][position])
            has_landed = bool(events["kind"][position] == COPY_LANDED)
            cause = *pcs[:, first].tolist(), int(readers[first])
            describe = functools.partial(self._describe, earlier, later, region, offset, has_landed)
            if self.add(cause, count, describe, rank=int(distances[first])):
                self._recall.ask(region, offset, earlier, later)

    def identity(self, finding: Finding) -> Hashable:
        """Code that counts on a warp running in step races on every line, and has one cure."""
        return IN_ONE_WARP if finding.explanation == IN_ONE_WARP else super().identity(finding)

    def _describe(self, earlier: Access, later: Access, region: int, offset: int, has_landed: bool) -> Finding | None:
        scene, apart, diagnosis = self.scene, earlier.block != later.block, None
        if apart and scene.verb(later.pc) != "updates" and later.pc in elected_by(scene.execution.program, earlier.pc):
            return None
        upper = min(earlier, later, key=lambda access: access.pc)
        if self._spares and not apart and scene.verb(upper.pc) == "reads":
            if self._spares.is_written_back(upper.pc, upper.thread):
                diagnosis = lost_update_in_a_program()
            elif earlier.thread // 32 == later.thread // 32 or not self._spares.is_used(upper.pc, upper.thread):
                return None  # Triton's warps never split, so within one the load comes first

        def who(access: Access | None) -> str:
            if not access:
                return f"another {scene.words['block']}"
            if scene.code.hides_threads:
                return scene.block(access.block)
            return scene.thread(access.thread) + (f" of {scene.block(access.block)}" if apart else "")

        sides = (earlier.pc, self._recall.answer(region, offset, earlier, later)), (later.pc, later)
        steps = tuple(scene.step(pc, f"{who(access)} {scene.verb(pc)}") for pc, access in sides)
        where = f"in {scene.code.name}" if apart else scene.where(later.block)
        title = f"Race on {scene.element(region, offset, later.pc)} {where}"
        in_shared = scene.execution.regions["space"][region] == SHARED
        return Finding("race", title, steps, *diagnosis or diagnose(scene, earlier, later, in_shared, has_landed))
