"""Feeds the events of a launch to `race_screen` and `race_scan`, and tends the shadows that those ask for."""

from collections.abc import Iterator

import numpy as np

from warplab.findings.ordering import clocks, race_scan, race_screen, shadows
from warplab.findings.ordering.fences import Access
from warplab.findings.ordering.race_screen import TAG_MARGIN
from warplab.findings.ordering.read_only import read_only_regions
from warplab.findings.ordering.shadow_keeper import ShadowKeeper
from warplab.gpu.addresses import region_of
from warplab.gpu.core.native import address_of
from warplab.gpu.core.records import address_of_record
from warplab.gpu.execution import MAX_EVENTS, Execution

_CONFLICTS_PER_SCAN = 8192


class Scanner:
    def __init__(self, execution: Execution, hides_threads: bool) -> None:
        shared_count, geometry = len(execution.program.shared_arrays), execution.geometry
        self._execution = execution
        self.keeper = ShadowKeeper(execution, execution.regions.size + execution.slot_limit * shared_count)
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
        self.thread_shift, self.block_shift = self.keeper.thread_shift, self.keeper.block_shift
        self.clock_shift = self.thread_shift + shadows.THREAD_BITS
        self._scan = scan = race_scan.Scan.alone()
        self._state_address = address_of_record(scan)
        scan.ops, scan.regions = address_of(execution.ops), address_of(execution.regions)
        scan.region_count, scan.shared_count = execution.regions.size, shared_count
        scan.shadows, scan.conflicts = address_of(self._shadows), address_of(self._conflicts)
        scan.conflict_limit, scan.thread_shift = _CONFLICTS_PER_SCAN, self.thread_shift
        scan.clock_shift, scan.block_shift = self.clock_shift, self.block_shift
        scan.sums_up, scan.cluster_blocks = not execution.settings.is_plain, geometry.cluster_blocks
        scan.cleared = address_of(self._cleared) * screens
        if execution.is_pipelined:
            self._clocks = clocks.VectorClocks(execution)
            scan.clocks, scan.block = self._clocks.address, -1
            scan.follow, scan.knows_of = clocks.follow.address, clocks.knows_of.address

    def conflicts(self, events: np.ndarray, address: int) -> Iterator[np.ndarray]:
        """Some at a time, in order. Each batch overwrites the last."""
        scan, outcome = self._scan, race_scan.FULL
        scan.events, scan.event_count, scan.position = address, events.size, 0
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
                self._refine_shadow(int(events["region"][scan.position]))
            elif outcome == race_scan.CROWDED:
                self.keeper.make_room(scan.wanted_shadow)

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

    def unpack(self, stamp: int) -> Access:
        block, rest = divmod(stamp, 1 << self.block_shift)
        clock, rest = divmod(rest, 1 << self.clock_shift)
        return Access(block, clock, *divmod(rest, 1 << self.thread_shift))
