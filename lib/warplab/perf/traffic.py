"""Counts what each warp's memory request asks of the hardware, as Nsight Compute defines it."""

import numpy as np

from warplab.gpu.addresses import GLOBAL, SHARED
from warplab.gpu.core.layout import ACCESS, READS, WRITES, event_at, op_at, region_at
from warplab.gpu.core.native import (
    Record,
    address,
    address_of,
    entry,
    fill_bytes,
    first_lane,
    helper,
    longs_at,
    record_accessor,
    struct,
    words_at,
)
from warplab.gpu.core.rows import copy_words, words_shifted
from warplab.gpu.execution import Burst, Execution

SECTOR_BYTES, LINE_BYTES, BANKS = 32, 128, 32

# One per op. The last request's pattern is kept, as the next one usually repeats it at another place.
TRAFFIC = struct(
    last_offsets="(32,)u4",
    last_lanes="i8",
    last_phase="i8",
    last_units="i8",
    last_passes="i8",
    global_requests="i8",
    sectors="i8",
    lines="i8",
    shared_requests="i8",
    wavefronts="i8",
    ideal_wavefronts="i8",
)
_traffic_at = record_accessor(TRAFFIC)


@helper
def _distinct(event: Record, lanes: int, start: int, shift: int, found: int) -> int:
    """Lists the different values of address >> shift at `found`, and returns how many there are."""
    values, count, highest = longs_at(found), 0, -1
    while lanes:
        value = (start + event.offsets[first_lane(lanes)]) >> shift
        lanes &= lanes - 1
        position = count - 1 if value <= highest else -1
        while position >= 0 and values[position] != value:
            position -= 1
        if position < 0:
            values[count] = value
            count += 1
            highest = max(highest, value)
    return count


@helper
def _count_wavefronts(traffic: Record, event: Record, op: Record, start: int, scratch: int) -> None:
    """Lanes that share a word cost nothing more, unless they update it. Each bank gives one word a pass."""
    shift, per_bank = max(2, first_lane(op.width)), words_at(scratch + 8 * 32)
    group = 32 >> shift - 2  # wide accesses go by half or quarter warps
    if group < 32 and _distinct(event, event.lanes, start, shift, scratch) <= group // 2:
        group *= 2  # and those merge in pairs when their lanes ask for little enough
    traffic.last_units = traffic.last_passes = 0
    for first in range(0, 32, group):
        lanes = event.lanes & ((1 << group) - 1) << first
        fill_bytes(scratch + 8 * 32, 4 * BANKS, 0)
        worst = 0
        updates = op.flags & READS and op.flags & WRITES
        while lanes:
            batch = lanes & -lanes if updates else lanes
            lanes &= ~batch
            for position in range(_distinct(event, batch, start, shift, scratch)):
                bank = (longs_at(scratch)[position] << shift - 2) % BANKS
                per_bank[bank] += 1
                worst = max(worst, per_bank[bank] + 0)
        traffic.last_units += worst
        traffic.last_passes += worst > 0


@entry(int, int, int, int, int, int, int)
def _count(events: int, count: int, ops: int, regions: int, traffics: int, region_sectors: int, scratch: int) -> int:
    for position in range(count):
        event = event_at(events, position)
        if event.kind != ACCESS:
            continue
        region, op, traffic = (
            region_at(regions, event.region),
            op_at(ops, event.pc),
            _traffic_at(traffics, event.pc),
        )
        if region.space != GLOBAL and region.space != SHARED:
            continue
        lane, start = first_lane(event.lanes), region.start % LINE_BYTES
        # Moving a request by whole lines changes nothing; in shared memory, neither do whole words.
        period = LINE_BYTES if region.space == GLOBAL else max(4, op.width)
        phase = ((start + event.offsets[lane]) & period - 1) * 8 + region.space
        same = words_shifted(address(event), address(traffic), event.offsets[lane] - traffic.last_offsets[lane])
        if event.lanes != traffic.last_lanes or phase != traffic.last_phase or event.lanes & ~same:
            traffic.last_lanes, traffic.last_phase = event.lanes, phase
            copy_words(address(traffic), address(event))
            if region.space == SHARED:
                _count_wavefronts(traffic, event, op, start, scratch)
            else:
                traffic.last_units = _distinct(event, event.lanes, start, 5, scratch)
                traffic.last_passes = _distinct(event, event.lanes, start, 7, scratch)
        if region.space == SHARED:
            traffic.shared_requests += 1
            traffic.wavefronts += traffic.last_units
            traffic.ideal_wavefronts += traffic.last_passes
        else:
            traffic.global_requests += 1
            traffic.sectors += traffic.last_units
            traffic.lines += traffic.last_passes
            longs_at(region_sectors)[2 * event.region + (op.flags & WRITES != 0)] += traffic.last_units
    return 0


class TrafficCounter:
    def __init__(self, execution: Execution) -> None:
        self.by_op = np.zeros(execution.ops.size, TRAFFIC)
        self.sectors_by_region = np.zeros((execution.regions.size, 2), np.int64)  # read, written
        self._scratch = np.empty(64, np.int64)
        tables = execution.ops, execution.regions, self.by_op, self.sectors_by_region, self._scratch
        self._addresses = tuple(map(address_of, tables))

    def observe(self, burst: Burst) -> None:
        _count(address_of(burst.events), burst.events.size, *self._addresses)
