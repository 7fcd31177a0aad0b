"""Feeds the events of a launch to `race_screen` and `race_scan`, and tends the shadows that those ask for."""

from collections.abc import Callable, Iterator

import numpy as np

from warplab.findings.ordering import clocks, race_scan, race_screen, shadows
from warplab.findings.ordering.race_screen import TAG_MARGIN
from warplab.findings.ordering.read_only import read_only_regions
from warplab.findings.ordering.shadow_keeper import ShadowKeeper
from warplab.findings.ordering.stamps import stamps_of
from warplab.gpu.addresses import region_of
from warplab.gpu.core.native import address_of
from warplab.gpu.core.records import address_of_record
from warplab.gpu.execution import MAX_EVENTS, Burst, Execution

_CONFLICTS_PER_SCAN = 8192

Sift = Callable[[int, int], None]  # is given a region whose shadow has no room, and the position of the event in hand


class Scanner:
    def __init__(self, execution: Execution, hides_threads: bool) -> None:
        shared_count, geometry = len(execution.program.shared_arrays), execution.geometry
        self._execution, self.keeper = execution, ShadowKeeper(execution)
        self._shadows = self.keeper.shadows
        self._shadows["read_only"][: execution.regions.size] = read_only_regions(execution)
        if hides_threads:  # shared memory is the compiler's
            self._shadows["read_only"][execution.regions.size :] = race_scan.UNWATCHED
        self._tags: dict[int, np.ndarray] = {}
        is_simple = not (execution.settings.is_plain or execution.is_pipelined or hides_threads)
        screens = is_simple and shared_count > 0 and geometry.blocks > 1
        self._cleared = np.zeros(MAX_EVENTS * screens, np.uint8)
        self._conflicts = np.empty(
            _CONFLICTS_PER_SCAN + race_scan.MAX_CONFLICTS_PER_EVENT + 1, race_scan.Conflict.dtype
        )
        self._scan = scan = race_scan.Scan.alone()
        self._state_address = address_of_record(scan)
        scan.ops, scan.regions = address_of(execution.ops), address_of(execution.regions)
        scan.region_count, scan.shared_count = execution.regions.size, shared_count
        scan.shadows, scan.conflicts = address_of(self._shadows), address_of(self._conflicts)
        scan.conflict_limit = _CONFLICTS_PER_SCAN
        scan.thread_shift, scan.clock_shift, scan.block_shift = stamps_of(execution)
        scan.sums_up, scan.cluster_blocks = not execution.settings.is_plain, geometry.cluster_blocks
        scan.cleared = address_of(self._cleared) * screens
        if execution.is_pipelined:
            self._clocks = clocks.VectorClocks(execution)
            scan.clocks, scan.block = self._clocks.address, -1
            scan.follow, scan.knows_of = clocks.follow.address, clocks.knows_of.address

    def fork(self) -> "Scanner":
        """One that goes on from the event in hand, and watches no array until it is given a shadow."""
        other = Scanner(self._execution, hides_threads=True)
        other._shadows["read_only"] = race_scan.UNWATCHED
        if self._execution.is_pipelined:
            other._clocks.learn_from(self._clocks, len(self._execution.slots))
            other._scan.block = self._scan.block
        return other

    def conflicts(self, burst: Burst, start: int, sift: Sift | None = None) -> Iterator[np.ndarray]:
        """Some at a time, in order. Each batch overwrites the last."""
        scan, outcome = self._scan, race_scan.FULL
        scan.events, scan.event_count, scan.position = burst.address, burst.events.size, start
        if len(self._execution.slots) > 1:
            scan.cleared = 0
        if scan.cleared and self._tags:  # until the scan has made a shadow, nothing can be cleared
            race_screen.screen_events(self._state_address)
        while outcome != race_scan.SCANNED:
            scan.conflict_count = 0
            outcome = race_scan.scan_events(self._state_address)
            if scan.conflict_count:
                yield self._conflicts[: scan.conflict_count]
            if outcome == race_scan.NEEDS_SHADOW:
                self._refine_shadow(int(burst.events["region"][scan.position]))
            elif outcome == race_scan.CROWDED and sift and not self.keeper.make_room(scan.wanted_shadow):
                sift(scan.wanted_shadow, scan.position)

    def _refine_shadow(self, region: int) -> None:
        """Cells are as large as the smallest element that has been accessed."""
        index, shift, execution = self._scan.wanted_shadow, self._scan.wanted_shift, self._execution
        shadow = self._shadows[index]
        if region == region_of(execution.host_calls.heap.start):
            shift = 0  # it is too large to be refined later
        self.keeper.refine(index, int(execution.regions["size"][region]), shift)
        if self._scan.cleared and index >= execution.regions.size:
            self._tags[index] = np.zeros(shadow["groups"] * shadows.GROUP + 2 * TAG_MARGIN, np.uint32)
            shadow["tags"] = address_of(self._tags[index][TAG_MARGIN:])
