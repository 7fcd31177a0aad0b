"""Races: two accesses to one place, one of them a write, that nothing puts in order."""

import functools
from collections.abc import Hashable

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.observer import Observer
from warplab.findings.ordering import clocks, race_scan, race_screen, shadows
from warplab.findings.ordering.fences import Access, Ordering
from warplab.findings.ordering.harmless import SpareCopies, elected_by
from warplab.findings.ordering.race_screen import TAG_MARGIN
from warplab.findings.ordering.read_only import read_only_regions
from warplab.findings.ordering.shadow_keeper import ShadowKeeper
from warplab.findings.remedies.barrier_places import IN_ONE_WARP
from warplab.findings.remedies.races import diagnose, lost_update_in_a_program
from warplab.findings.scene import Scene
from warplab.gpu.addresses import FIRST_SHARED_REGION, SHARED, region_of
from warplab.gpu.core.layout import COPY_LANDED, WRITES
from warplab.gpu.core.native import address_of
from warplab.gpu.core.records import address_of_record
from warplab.gpu.execution import MAX_EVENTS, Burst

_CONFLICTS_PER_SCAN = 8192


class RaceObserver(Observer):
    speaks_first = True

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        execution = scene.execution
        shared_count = len(execution.program.shared_arrays)
        self._ordering = Ordering(execution, range(FIRST_SHARED_REGION, FIRST_SHARED_REGION + shared_count))
        self._keeper = ShadowKeeper(execution, execution.regions.size + execution.slot_limit * shared_count)
        self._shadows = self._keeper.shadows
        self._shadows["read_only"][: execution.regions.size] = read_only_regions(execution)
        self._spares = SpareCopies(scene) if scene.code.hides_threads else None
        if scene.code.hides_threads:  # shared memory is the compiler's
            self._shadows["read_only"][execution.regions.size :] = race_scan.UNWATCHED
        self._tags: dict[int, np.ndarray] = {}
        is_simple = not (execution.settings.is_plain or execution.is_pipelined or scene.code.hides_threads)
        screens = is_simple and shared_count > 0 and scene.geometry.blocks > 1
        self._cleared = np.zeros(MAX_EVENTS * screens, np.uint8)
        self._conflicts = np.empty(
            _CONFLICTS_PER_SCAN + race_scan.MAX_CONFLICTS_PER_EVENT + 1, race_scan.Conflict.dtype
        )
        self._thread_shift, self._block_shift = self._keeper.thread_shift, self._keeper.block_shift
        self._clock_shift = self._thread_shift + shadows.THREAD_BITS
        self._scan = scan = race_scan.Scan.alone()
        self._state_address = address_of_record(scan)
        scan.ops, scan.regions = address_of(execution.ops), address_of(execution.regions)
        scan.region_count, scan.shared_count = execution.regions.size, shared_count
        scan.shadows, scan.conflicts = address_of(self._shadows), address_of(self._conflicts)
        scan.conflict_limit, scan.thread_shift = _CONFLICTS_PER_SCAN, self._thread_shift
        scan.clock_shift, scan.block_shift = self._clock_shift, self._block_shift
        scan.sums_up, scan.cluster_blocks = not execution.settings.is_plain, scene.geometry.cluster_blocks
        scan.cleared = address_of(self._cleared) * screens
        if execution.is_pipelined:
            self._clocks = clocks.VectorClocks(execution)
            scan.clocks, scan.block = self._clocks.address, -1
            scan.follow, scan.knows_of = clocks.follow.address, clocks.knows_of.address

    def observe(self, burst: Burst) -> None:
        scan, events, outcome = self._scan, burst.events, race_scan.FULL
        scan.events, scan.event_count, scan.position = burst.address, events.size, 0
        if self._spares:
            self._spares.observe(burst)
        if len(self.scene.execution.slots) > 1:
            scan.cleared = 0
        if scan.cleared and self._tags:  # until the scan has made a shadow, nothing can be cleared
            race_screen.screen_events(self._state_address)
        pending = (relevant := self._ordering.relevant_positions(burst)).tolist()[::-1]

        def catch_up(position: int) -> None:
            while pending and pending[-1] < position:
                self._ordering.apply(events[pending.pop()])

        while outcome != race_scan.SCANNED:
            scan.conflict_count = 0
            outcome = race_scan.scan_events(self._state_address)
            conflicts = self._conflicts[: scan.conflict_count]
            if self._ordering.active and conflicts.size:
                firsts, alike = self._alike(conflicts, relevant)
                racing = np.ones(conflicts.size, bool)
                for row, (position, _, earlier, later) in zip(firsts, conflicts[firsts].tolist(), strict=True):
                    catch_up(position)
                    slot = int(events["slot"][position])
                    racing[row] = not self._ordering.orders(self._unpack(earlier), self._unpack(later), slot)
                conflicts = conflicts[racing[alike]]
            if conflicts.size:
                self._report(conflicts, events)
            if outcome == race_scan.NEEDS_SHADOW:
                self._refine_shadow(int(events["region"][scan.position]))
            elif outcome == race_scan.CROWDED:
                self._keeper.make_room(scan.wanted_shadow)
        if pending:
            self._ordering.put_off(events[pending[::-1]])

    def _alike(self, conflicts: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between two events that order, the same two threads and clocks get one answer, whatever the op or element.

        Returns the first row of each such set, in order, and that row for each of the conflicts.
        """
        keys = np.stack(
            [
                *(conflicts[side] >> self._thread_shift for side in ("earlier", "later")),
                np.searchsorted(relevant, conflicts["event"]),
            ]
        )
        rows = np.lexsort(keys)
        starts = np.r_[True, np.diff(keys[:, rows]).any(axis=0)]
        alike = np.empty_like(rows)
        alike[rows] = rows[starts][starts.cumsum() - 1]
        return np.sort(rows[starts]), alike

    def _refine_shadow(self, region: int) -> None:
        """Cells are as large as the smallest element that has been accessed."""
        index, shift = self._scan.wanted_shadow, self._scan.wanted_shift
        shadow = self._shadows[index]
        if region == region_of(self.scene.execution.host_calls.heap.start):
            shift = 0  # it is too large to be refined later
        self._keeper.refine(index, int(self.scene.execution.regions["size"][region]), shift)
        if self._scan.cleared and index >= self.scene.execution.regions.size:
            self._tags[index] = np.zeros(shadow["groups"] * shadows.GROUP + 2 * TAG_MARGIN, np.uint32)
            shadow["tags"] = address_of(self._tags[index][TAG_MARGIN:])

    def _unpack(self, stamp: int) -> Access:
        block, rest = divmod(stamp, 1 << self._block_shift)
        clock, rest = divmod(rest, 1 << self._clock_shift)
        return Access(block, clock, *divmod(rest, 1 << self._thread_shift))

    def _report(self, conflicts: np.ndarray, events: np.ndarray) -> None:
        """Of each pair of ops, the sighting whose threads are furthest apart decides the cure."""
        stamps, ops = np.stack([conflicts["earlier"], conflicts["later"]]), 1 << self._thread_shift
        pcs, threads = stamps % ops, stamps % (1 << self._clock_shift) >> self._thread_shift
        apart = np.not_equal(*stamps >> self._block_shift)
        distances = np.maximum(2 * apart, np.not_equal(*threads // 32))
        readers = np.zeros(conflicts.size, int)
        if self._spares:  # whether a load before a store matters depends on the thread that made it
            upper = pcs.argmin(axis=0), np.arange(conflicts.size)
            readers = (threads[upper] + 1) * (~apart & (self.scene.execution.ops["flags"][pcs[upper]] & WRITES == 0))
        keys = ((pcs[0] * ops + pcs[1]) * 3 + distances) << shadows.THREAD_BITS + 1 | readers
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        for first, count in sorted(zip(firsts.tolist(), counts.tolist(), strict=True)):
            position, offset, *pair = conflicts[first].tolist()
            (earlier, later), region = map(self._unpack, pair), int(events["region"][position])
            has_landed = bool(events["kind"][position] == COPY_LANDED)
            cause = *pcs[:, first].tolist(), int(readers[first])
            describe = functools.partial(self._describe, earlier, later, region, offset, has_landed)
            self.add(cause, count, describe, rank=int(distances[first]))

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

        def who(access: Access) -> str:
            if scene.code.hides_threads:
                return scene.block(access.block)
            return scene.thread(access.thread) + (f" of {scene.block(access.block)}" if apart else "")

        steps = tuple(scene.step(access.pc, f"{who(access)} {scene.verb(access.pc)}") for access in (earlier, later))
        where = f"in {scene.code.name}" if apart else scene.where(later.block)
        title = f"Race on {scene.element(region, offset, later.pc)} {where}"
        in_shared = scene.execution.regions["space"][region] == SHARED
        return Finding("race", title, steps, *diagnosis or diagnose(scene, earlier, later, in_shared, has_landed))
