"""Races: two accesses to one place, one of them a write, that nothing puts in order."""

import functools

import numpy as np

from warplab.findings import race_scan
from warplab.findings.finding import Finding
from warplab.findings.observer import Observer
from warplab.findings.ordering import Access, Ordering
from warplab.findings.race_remedies import diagnose
from warplab.findings.read_only import read_only_regions
from warplab.findings.scene import Scene
from warplab.gpu.addresses import FIRST_SHARED_REGION, SHARED
from warplab.gpu.core.layout import WRITES
from warplab.gpu.core.native import address_of, sparse_zeros
from warplab.gpu.execution import Burst

_CONFLICTS_PER_SCAN = 8192
_MAX_BLOCK_BITS = 30


class RaceObserver(Observer):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        execution = scene.execution
        shared_count = len(execution.program.shared_arrays)
        self._ordering = Ordering(execution.ops, range(FIRST_SHARED_REGION, FIRST_SHARED_REGION + shared_count))
        self._shadows = np.zeros(execution.regions.size + execution.slot_limit * shared_count, race_scan.SHADOW)
        self._shadows["read_only"][: execution.regions.size] = read_only_regions(execution)
        if scene.code.hides_threads:  # shared memory is the compiler's
            self._shadows["read_only"][execution.regions.size :] = race_scan.UNWATCHED
        self._cells: dict[int, np.ndarray] = {}
        self._conflicts = np.empty(_CONFLICTS_PER_SCAN + race_scan.MAX_CONFLICTS_PER_EVENT + 1, race_scan.CONFLICT)
        self._thread_shift = execution.ops.size.bit_length()
        self._clock_shift = self._thread_shift + race_scan.THREAD_BITS
        self._block_shift = 62 - min(scene.geometry.blocks.bit_length(), _MAX_BLOCK_BITS)
        self._state = np.zeros(1, race_scan.SCAN)
        self._scan = scan = self._state[0]
        scan["ops"], scan["regions"] = address_of(execution.ops), address_of(execution.regions)
        scan["region_count"], scan["shared_count"] = execution.regions.size, shared_count
        scan["shadows"], scan["conflicts"] = address_of(self._shadows), address_of(self._conflicts)
        scan["conflict_limit"], scan["thread_shift"] = _CONFLICTS_PER_SCAN, self._thread_shift
        scan["clock_shift"], scan["block_shift"] = self._clock_shift, self._block_shift

    def observe(self, burst: Burst) -> None:
        scan, events, outcome = self._scan, burst.events, race_scan.FULL
        scan["events"], scan["event_count"], scan["position"] = address_of(events), events.size, 0
        pending = self._ordering.relevant_positions(burst).tolist()[::-1]

        def catch_up(position: int) -> None:
            while pending and pending[-1] < position:
                self._ordering.apply(events[pending.pop()])

        while outcome != race_scan.SCANNED:
            scan["conflict_count"] = 0
            outcome = race_scan.scan_events(address_of(self._state))
            conflicts = self._conflicts[: scan["conflict_count"]]
            if self._ordering.active:
                racing = np.ones(conflicts.size, bool)
                for row, (position, _, earlier, later) in enumerate(conflicts.tolist()):
                    catch_up(position)
                    slot = int(events["slot"][position])
                    racing[row] = not self._ordering.orders(self._unpack(earlier), self._unpack(later), slot)
                conflicts = conflicts[racing]
            if conflicts.size and self.scene.code.hides_threads:
                conflicts = conflicts[~self._are_spare_copies(conflicts)]
            if conflicts.size:
                self._report(conflicts, events)
            if outcome == race_scan.NEEDS_SHADOW:
                self._refine_shadow(int(events["region"][scan["position"]]))
        if pending:
            self._ordering.put_off(events[pending[::-1]])

    def _are_spare_copies(self, conflicts: np.ndarray) -> np.ndarray:
        """A block that is smaller than its program is loaded by several threads, and stored back by only one."""
        stamps = np.stack([conflicts["earlier"], conflicts["later"]])
        in_one_program = np.equal(*stamps >> self._block_shift)
        upper = (stamps % (1 << self._thread_shift)).min(axis=0)
        return in_one_program & (self.scene.execution.ops["flags"][upper] & WRITES == 0)

    def _refine_shadow(self, region: int) -> None:
        """Cells are as large as the smallest element that has been accessed."""
        index, shift = int(self._scan["wanted_shadow"]), int(self._scan["wanted_shift"])
        shadow = self._shadows[index]
        count = -(-int(self.scene.execution.regions["size"][region]) >> shift)
        cells = sparse_zeros(race_scan.PLANES * count, np.int64).reshape(-1, count)  # most arrays use one or two planes
        for plane, coarse in enumerate(self._cells.get(index, ())):
            if coarse.any():
                cells[plane] = coarse.repeat(1 << shadow["shift"] - shift)[: cells.shape[1]]
        self._cells[index] = cells
        shadow["cells"], shadow["count"], shadow["shift"] = address_of(cells), cells.shape[1], shift

    def _unpack(self, stamp: int) -> Access:
        block, rest = divmod(stamp, 1 << self._block_shift)
        clock, rest = divmod(rest, 1 << self._clock_shift)
        return Access(block, clock, *divmod(rest, 1 << self._thread_shift))

    def _report(self, conflicts: np.ndarray, events: np.ndarray) -> None:
        ops = 1 << self._thread_shift
        pairs = conflicts["earlier"] % ops * ops + conflicts["later"] % ops
        causes, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
        for first, cause, count in sorted(zip(firsts.tolist(), causes.tolist(), counts.tolist(), strict=True)):
            self.add(cause, count, functools.partial(self._describe, conflicts, first, events))

    def _describe(self, conflicts: np.ndarray, row: int, events: np.ndarray) -> Finding:
        position, offset, *stamps = conflicts[row].tolist()
        (earlier, later), region = map(self._unpack, stamps), events["region"][position]
        scene, apart = self.scene, earlier.block != later.block

        def who(access: Access) -> str:
            if scene.code.hides_threads:
                return scene.block(access.block)
            return scene.thread(access.thread) + (f" of {scene.block(access.block)}" if apart else "")

        steps = tuple(scene.step(access.pc, f"{who(access)} {scene.verb(access.pc)}") for access in (earlier, later))
        where = f"in {scene.code.name}" if apart else scene.where(later.block)
        title = f"Race on {scene.element(region, offset, later.pc)} {where}"
        in_shared = scene.execution.regions["space"][region] == SHARED
        return Finding("race", title, steps, *diagnose(scene, earlier, later, in_shared))
