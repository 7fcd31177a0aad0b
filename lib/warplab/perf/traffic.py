"""Counts the memory requests of a launch, op by op."""

import numpy as np

from warplab.gpu.addresses import GLOBAL, LOCAL, SHARED
from warplab.gpu.core.layout import (
    ACCESS,
    READS,
    REQUESTS,
    WRITES,
    Event,
    event_at,
    op_at,
    region_at,
)
from warplab.gpu.core.native import (
    address,
    address_of,
    call,
    count_lanes,
    entry,
    first_lane,
    helper,
    longs_at,
    prefetch,
    record_accessor,
    sparse_zeros,
    use_large_pages,
)
from warplab.gpu.core.records import Record
from warplab.gpu.core.rows import copy_words, words_not_shifted
from warplab.gpu.execution import Burst, Execution
from warplab.perf import requests, reuse, streaks
from warplab.perf.assembly import Assembly
from warplab.perf.requests import (
    LINE_BYTES,
    SECTOR_BYTES,
    Pattern,
    count_lines,
    find_places,
    find_sectors,
    first_at_each_place,
)
from warplab.perf.reuse import GAPS, next_tick, note_reads, note_write, stamps_at
from warplab.perf.signals import SignalLog
from warplab.perf.streaks import STREAKS

_TAGS_PER_WAVEFRONT = 4  # cache lines that L1 looks up at once
_FLOAT_ATOMIC_CYCLES = 3  # for each update of one address in L2; an integer takes 1
_GAP_BYTES = 8 * GAPS * len(reuse.LEVELS)


class Totals(Record):
    global_requests: int
    sectors: int
    ideal_sectors: int  # if the same bytes lay side by side
    partial_sectors: int
    bytes: int
    l1_wavefronts: int  # through its banks, for global requests
    l1_passes: int  # through its banks or its tags, whichever takes more; for local requests too
    ideal_l1_passes: int
    shared_requests: int
    shared_wavefronts: int
    ideal_shared_wavefronts: int
    local_requests: int
    constant_requests: int
    constant_passes: int  # it serves one address a pass
    atomic_conflicts: int
    atomic_cycles: int


class _Site(Record):
    """An op."""

    pattern: int  # 0 if it is not counted
    gaps: int
    turn_cycles: int
    region: int


class _State(Record):
    ops: int
    regions: int
    sites: int
    totals: int
    stamps: int  # the address of each region's
    clock: int
    scratch: int
    streaks: int
    finds_streaks: int
    find_wavefronts: int
    hottest_line: int  # the most cycles of atomics on one line


_totals_at, _site_at, _state_at = record_accessor(Totals), record_accessor(_Site), record_accessor(_State)
_pattern_at, _clock_at = record_accessor(Pattern), record_accessor(reuse.Clock)


@helper
def _note_writes(state: _State, event: Event, stamps: int, first: int, site: _Site, tick: int, reads: int) -> None:
    pattern, totals = _pattern_at(site.pattern, 0), _totals_at(state.totals, event.pc)
    for position in range(pattern.sector_count):
        sector = first + pattern.sectors[position]
        line = stamps_at(stamps, sector >> 2)
        note_write(line, sector & 3, event.block, tick, reads != 0, site.gaps)
        if site.turn_cycles:
            cycles = site.turn_cycles * (pattern.turns[position] if pattern.updates else 1)
            totals.atomic_cycles += cycles
            line.atomic_cycles += cycles
            state.hottest_line = max(state.hottest_line, line.atomic_cycles)


@helper
def _count_global(state: _State, event: Event, place: int, site: _Site, pattern: Pattern, totals: Totals) -> None:
    first, phase = place >> 5, place & SECTOR_BYTES - 1
    if not pattern.earliest <= phase <= pattern.latest:
        find_sectors(pattern, phase)
    size = pattern.place_count * pattern.width
    totals.global_requests += 1
    totals.bytes += size
    totals.sectors += pattern.sector_count
    totals.ideal_sectors += -(-size // SECTOR_BYTES)
    totals.partial_sectors += pattern.partial_count
    totals.l1_wavefronts += pattern.wavefronts
    totals.l1_passes += max(pattern.wavefronts, -(-count_lines(pattern, first) // _TAGS_PER_WAVEFRONT))
    totals.ideal_l1_passes += pattern.ideal_wavefronts
    flags, stamps = op_at(state.ops, event.pc).flags, longs_at(state.stamps)[event.region]
    tick, streak = next_tick(_clock_at(state.clock, 0), event), streaks.streak_at(state.streaks, event.region % STREAKS)
    if streak.count:
        is_atomic = site.turn_cycles or flags & (READS | WRITES) == READS | WRITES
        if not is_atomic and streaks.goes_on(streak, stamps, first, pattern):
            streaks.note_again(streak, flags & WRITES, event.block, tick, site.gaps)
            return
        streaks.end(streak)
    if flags & WRITES:
        _note_writes(state, event, stamps, first, site, tick, flags & READS)
    else:
        note_reads(stamps, first, pattern, event.block, tick, site.gaps)
    if state.finds_streaks:
        streaks.begin(streak, stamps, first, pattern)


@helper
def _fetch_ahead(state: _State, event: Event) -> None:
    """After a request with no pattern the next most likely has none, and its stamps are far apart."""
    stamps = longs_at(state.stamps)[event.region] if event.kind == ACCESS else 0
    for lane in range(32 * (stamps != 0)):
        line = address(stamps_at(stamps, event.offsets[lane] // LINE_BYTES))
        prefetch(line)
        prefetch(line + 63)


@entry
def _count(events: int, count: int, state_address: int) -> int:
    state = _state_at(state_address, 0)
    for position in range(count):
        event = event_at(events, position)
        if event.kind not in (ACCESS, REQUESTS) or not _site_at(state.sites, event.pc).pattern:
            continue
        site, totals = _site_at(state.sites, event.pc), _totals_at(state.totals, event.pc)
        region, pattern = region_at(state.regions, event.region), _pattern_at(site.pattern, 0)
        lane, start = first_lane(event.lanes), region.start % LINE_BYTES
        place = start + event.offsets[lane]
        phase = (place & 3) * 8 + region.space  # moving a request by whole words changes no conflict
        moved = words_not_shifted(
            address(event), site.pattern, event.offsets[lane] - pattern.offsets[lane], event.lanes
        )
        if event.lanes != pattern.lanes or phase != pattern.phase or moved:
            pattern.lanes, pattern.phase = event.lanes, phase
            copy_words(site.pattern, address(event))
            if region.space in (GLOBAL, SHARED):
                call(state.find_wavefronts, pattern, event, start, state.scratch)
            if region.space != SHARED:
                find_places(pattern, event)
            elif pattern.updates:
                pattern.place_count = count_lanes(first_at_each_place(event))
        site.region = event.region
        if pattern.updates:
            totals.atomic_conflicts += count_lanes(event.lanes) - pattern.place_count
        if region.space == SHARED:
            repeats = event.detail if event.kind == REQUESTS else 1
            totals.shared_requests += repeats
            totals.shared_wavefronts += repeats * pattern.wavefronts
            totals.ideal_shared_wavefronts += repeats * pattern.ideal_wavefronts
        elif region.space == GLOBAL:
            if moved and pattern.place_count == 32 and position + 1 < count:
                _fetch_ahead(state, event_at(events, position + 1))
            _count_global(state, event, place, site, pattern, totals)
        elif region.space == LOCAL:  # threads' stacks are interleaved word by word
            totals.local_requests += 1
            totals.l1_passes += -(-pattern.width // 4)
            totals.ideal_l1_passes += -(-pattern.width // 4)
        else:
            totals.constant_requests += 1
            totals.constant_passes += pattern.place_count
    return 0


class TrafficCounter:
    def __init__(self, execution: Execution, assembly: Assembly, wave_ticks: int = 0) -> None:
        self.execution, self.accesses = execution, np.flatnonzero(assembly.widths)
        accesses, ops, regions = self.accesses, execution.ops, execution.regions
        self.totals = np.zeros(ops.size, Totals.dtype)
        self.gaps = np.zeros((accesses.size, len(reuse.LEVELS), GAPS), np.int64)
        self._patterns, self._sites = np.zeros(accesses.size, Pattern.dtype), np.zeros(ops.size, _Site.dtype)
        self._patterns["width"] = assembly.widths[accesses]
        self._patterns["updates"] = (assembly.atomics & ~assembly.pooled_atomics)[accesses]
        self._sites["pattern"][accesses] = address_of(self._patterns) + Pattern.dtype.itemsize * np.arange(
            accesses.size
        )
        self._sites["gaps"][accesses] = address_of(self.gaps) + _GAP_BYTES * np.arange(accesses.size)
        self._sites["turn_cycles"] = np.where(assembly.float_atomics, _FLOAT_ATOMIC_CYCLES, assembly.atomics)
        lines = np.where(regions["space"] == GLOBAL, regions["size"] // LINE_BYTES + 2, 0)
        self._stamps = sparse_zeros(int(lines.sum()), reuse.Stamps.dtype)
        self._stamp_addresses = address_of(self._stamps) + reuse.Stamps.dtype.itemsize * (lines.cumsum() - lines)
        self._slots, self._clock = np.zeros(execution.slot_limit, reuse.SlotClock.dtype), np.zeros(1, reuse.Clock.dtype)
        self._clock[0] = address_of(self._slots), execution.settings.resident_blocks, wave_ticks, 0, 0, 0, 0
        self._scratch, self._state = np.empty(requests.SCRATCH_BYTES, np.uint8), np.zeros(1, _State.dtype)
        self._streaks, self._bursts = np.zeros(STREAKS, streaks.Streak.dtype), 0
        tables = (
            ops,
            regions,
            self._sites,
            self.totals,
            self._stamp_addresses,
            self._clock,
            self._scratch,
            self._streaks,
        )
        self._state[0] = *map(address_of, tables), not execution.settings.is_plain, requests.find_wavefronts.address, 0
        self._state_address = address_of(self._state)
        self.signals = SignalLog(execution.geometry.cluster_blocks)

    def observe(self, burst: Burst) -> None:
        self._bursts += 1
        if self._bursts == 2:  # a short launch touches too few
            use_large_pages(self._stamps)
        _count(burst.address, burst.events.size, self._state_address)
        if self.execution.program.is_pipelined:
            self.signals.observe(burst)

    @property
    def regions(self) -> np.ndarray:
        """The one that each op accessed last."""
        return self._sites["region"]

    @property
    def hottest_line(self) -> int:
        return int(self._state["hottest_line"][0])

    @property
    def ticks_per_block(self) -> float:
        return max(1.0, float(self._clock["block_ticks"][0]) / max(1, self.execution.blocks_done))
