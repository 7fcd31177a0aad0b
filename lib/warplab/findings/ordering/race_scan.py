"""The compiled half of race detection: finds accesses that no barrier puts in order.

Each cell of memory remembers its last plain write (until there is one, its first read), two reads and two
atomic writes. An access is a stamp: block, clock, thread and op, packed in that order. Two of a kind are
enough, provided they are the two furthest apart: whatever thread comes next, it is unordered with one if it
is with any. `shadows` has how they are kept.
"""

from typing import NamedTuple

from warplab.findings.ordering.shadows import (
    ATOMICS,
    GROUP,
    PLANES,
    READS,
    THREAD_BITS,
    WRITE,
    Shadow,
    cells_of,
    shadow_at,
)
from warplab.gpu.addresses import FIRST_SHARED_REGION, GLOBAL, SHARED
from warplab.gpu.core.layout import (
    ACCESS,
    BARRIER_MADE,
    BLOCK_SCOPE,
    BULK,
    COPY_LANDED,
    COUNTED_READ,
    STRONG,
    WRITES,
    Event,
    Op,
    Region,
    event_at,
    op_at,
    region_at,
)
from warplab.gpu.core.native import (
    address,
    bytes_at,
    call,
    entry,
    first_lane,
    helper,
    longs_at,
    prefetch,
    record_accessor,
    words_at,
)
from warplab.gpu.core.records import Record
from warplab.gpu.core.rows import words_above, words_in_rows

SCANNED, NEEDS_SHADOW, CROWDED, FULL = range(4)
UNWATCHED = 2  # as a shadow's `read_only`: not even writes are looked at
MAX_CONFLICTS_PER_EVENT = 32 * 16 * PLANES


class Scan(Record):
    events: int
    event_count: int
    position: int
    lane: int
    ops: int
    regions: int
    region_count: int
    shared_count: int
    shadows: int  # one per region, then one per slot and shared array
    wanted_shadow: int
    wanted_shift: int
    conflicts: int
    conflict_count: int
    conflict_limit: int
    thread_shift: int
    clock_shift: int
    block_shift: int
    sums_up: int
    cluster_blocks: int
    clocks: int  # 0 unless the kernel is pipelined
    block: int  # of the last event that they have seen
    follow: int
    knows_of: int
    # The rest is for `race_screen`.
    cleared: int  # a flag for each event, or 0
    phase: int
    open_block: int  # the block, and its barrier clock, of the last event
    open_clock: int


class Conflict(Record):
    event: int
    lane: int
    offset: int
    earlier: int
    later: int


scan_at, _conflict_at = record_accessor(Scan), record_accessor(Conflict)


class _Moment(NamedTuple):
    """Of the event in hand. The stamps from `floor` up to `horizon` are ordered before it by a barrier."""

    first: int  # those below it are none, or from an earlier cluster that had this shared memory
    floor: int
    horizon: int
    sync_clock: int
    grid_clock: int
    thread_shift: int
    clock_shift: int
    block_shift: int
    clocks: int
    knows_of: int
    slot: int


class _Use(NamedTuple):
    """Of a shadow, by the event in hand."""

    flags: int
    first_rival: int  # the planes that it may race with, beside the write
    last_rival: int


@helper
def _distance(now: _Moment, a: int, b: int) -> int:
    """0 for one thread, 1 for one warp, 2 for one block, else 3."""
    threads = (a ^ b) >> now.thread_shift & (1 << THREAD_BITS) - 1
    return max(3 * ((a ^ b) >> now.block_shift != 0), (threads > 0) + (threads >= 32))


@helper
def _ordered(now: _Moment, earlier: int, later: int) -> bool:
    if earlier < now.first or now.floor <= earlier < now.horizon:
        return True
    distance = _distance(now, earlier, later)
    clock = (earlier & (1 << now.block_shift) - 1) >> now.clock_shift
    is_ordered = (distance == 0) | (clock < (now.sync_clock if distance == 1 else now.grid_clock))
    if is_ordered or not now.clocks:
        return is_ordered
    own, other = later >> now.thread_shift + 5 & 31, earlier >> now.thread_shift + 5 & 31
    return call(now.knows_of, now.clocks, now.slot, own, earlier >> now.block_shift, other, clock) != 0


@helper
def _check(scan: Scan, now: _Moment, earlier: int, later: int, flags: int, changed: int, offset: int) -> None:
    if _ordered(now, earlier, later):
        return
    other = op_at(scan.ops, earlier & (1 << now.thread_shift) - 1).flags
    # Threads that store the same value, as to a flag, agree whichever comes last.
    agree = flags & other & WRITES and not changed and not (flags | other) & STRONG
    in_scope = not (flags | other) & BLOCK_SCOPE or _distance(now, earlier, later) < 3
    if (flags | other) & WRITES and not (flags & other & STRONG and in_scope) and not agree:
        conflict = _conflict_at(scan.conflicts, scan.conflict_count)
        conflict.event, conflict.lane, conflict.offset = scan.position, scan.lane, offset
        conflict.earlier, conflict.later = earlier, later
        scan.conflict_count += 1


@helper
def _remember(now: _Moment, first: int, second: int, stamp: int) -> None:
    one, other = longs_at(first), longs_at(second)
    may_be_ordered = now.grid_clock or now.floor == 0 or now.first > 1 or now.clocks
    if (one[0] ^ other[0]) >> now.block_shift and one[0] and other[0] and not may_be_ordered:
        return  # two blocks have been here, and nothing is further apart than that
    if _ordered(now, one[0], stamp):
        one[0] = stamp
    elif _ordered(now, other[0], stamp) or _distance(now, one[0], stamp) > _distance(now, one[0], other[0]):
        other[0] = stamp


@helper
def _check_cell(
    scan: Scan, now: _Moment, use: _Use, cell: int, plane: int, own: int, changed: int, offset: int
) -> None:
    _check(scan, now, longs_at(cell)[WRITE], own, use.flags, changed, offset)
    for index in range(use.first_rival, use.last_rival + 1):
        _check(scan, now, longs_at(cell + index * plane)[0], own, use.flags, 1, offset)


@helper
def _stamp_cell(now: _Moment, use: _Use, cell: int, plane: int, own: int) -> None:
    writes, first = use.flags & WRITES, longs_at(cell)
    if writes and not use.flags & STRONG:
        first[WRITE] = own
        for index in range(use.first_rival, use.last_rival + 1):
            earlier = longs_at(cell + index * plane)
            if earlier[0]:
                earlier[0] = 0
    elif not writes and not first[WRITE]:
        first[WRITE] = own
    else:
        pair = cell + plane * (ATOMICS if writes else READS)
        _remember(now, pair, pair + plane, own)


@helper
def _lanes_wanted(shadow: Shadow, event: Event, op: Op) -> int:
    """By a shadow that is not in groups. They are likely to be far apart, so all that they need is fetched at once."""
    lanes = event.lanes & ~words_above(address(event), shadow.last_offset)
    if shadow.first_offset >= op.width:
        lanes &= words_above(address(event), shadow.first_offset - op.width)
    rest = lanes
    while rest:
        prefetch(shadow.bits + (event.offsets[first_lane(rest)] >> shadow.bits_shift))
        rest &= rest - 1
    return lanes


@helper
def _visit_lanes(scan: Scan, now: _Moment, shadow: Shadow, event: Event, op: Op, stamp: int) -> None:
    summaries, shift, plane = shadow.summaries, shadow.shift, 8 * shadow.groups  # bytes from one to the next
    flags, parts, lanes, changed = op.flags + 0, op.width >> shift, event.lanes + 0, event.changed + 0
    minds_atomics = shadow.atomic_flags and (not flags & STRONG or (shadow.atomic_flags | flags) & BLOCK_SCOPE)
    first_rival = READS if flags & WRITES and shadow.was_read else ATOMICS
    last_rival = ATOMICS + 1 if minds_atomics else READS + 1
    use = _Use(flags, first_rival, last_rival)
    sums_up = parts == 1 and scan.sums_up and not shadow.find
    in_rows = lanes & words_in_rows(address(event), shift) if sums_up else 0
    each, most = 31, 2**62  # a summary's write may be no more than this
    if shadow.is_lean and flags & (WRITES | STRONG) != WRITES:
        most = -1 if flags & WRITES else 0
    if flags & BULK:  # one thread is behind it all
        in_rows, each, stamp = 0, 0, stamp | event.detail << now.thread_shift
    if shadow.find:
        lanes = _lanes_wanted(shadow, event, op)
    while lanes:
        lane = first_lane(lanes)
        own, offset = stamp | (lane & each) << now.thread_shift, words_at(address(event))[lane] + 0
        summary = summaries + 8 * (offset >> shift >> 3)
        if not lane & 7 and in_rows >> lane & 0xFF == 0xFF and 0 <= longs_at(summary)[WRITE] <= most:
            before = scan.conflict_count
            _check_cell(scan, now, use, summary, plane, own, 1, offset)
            if scan.conflict_count == before:
                _stamp_cell(now, use, summary, plane, own)
                lanes &= ~(0xFF << lane)
                continue
            scan.conflict_count = before
        lanes &= lanes - 1
        scan.lane = lane
        for cell in range(offset >> shift, (offset >> shift) + parts):
            if shadow.find:
                stamps = call(shadow.find, address(shadow), offset, flags)
            else:
                stamps = cells_of(shadow, cell >> 3) + 8 * (cell & GROUP - 1)
            if stamps:
                _check_cell(scan, now, use, stamps, GROUP * plane, own, changed >> lane & 1, offset)
                _stamp_cell(now, use, stamps, GROUP * plane, own)
            offset += 1 << shift


@helper
def _is_quiet(scan: Scan, shadow: Shadow, event: Event, phase: int) -> bool:
    """Whether no thread writes this shared array between the barriers around this read.

    Such reads are most of a tiled kernel, and cannot race with anything.
    """
    if phase != shadow.quiet_phase and phase != shadow.busy_phase:
        shadow.busy_phase = phase
        for position in range(scan.position + 1, scan.event_count):
            later = event_at(scan.events, position)
            if later.slot != event.slot:
                continue
            if later.block != event.block or later.barrier_clock != event.barrier_clock:
                shadow.quiet_phase = phase
                break
            if later.kind <= COPY_LANDED and later.region == event.region and op_at(scan.ops, later.pc).flags & WRITES:
                break
    return shadow.quiet_phase == phase


@helper
def is_access(event: Event) -> bool:
    return event.kind == ACCESS or event.kind == COPY_LANDED or event.kind == COUNTED_READ


@helper
def cell_shift(op: Op, region: Region) -> int:
    """Of the largest cells that this op's elements fill whole."""
    return first_lane(op.width // op.count | region.start)


@helper
def _scan_event(scan: Scan, event: Event) -> int:
    region, op = region_at(scan.regions, event.region), op_at(scan.ops, event.pc)
    if region.space != GLOBAL and region.space != SHARED:
        return SCANNED
    index, last_clock = event.region + 0, (1 << scan.block_shift - scan.clock_shift) - 1
    floor = event.block << scan.block_shift
    horizon = floor + (min(event.barrier_clock + 0, last_clock + 1) << scan.clock_shift)
    clock = min(event.clock + 0, last_clock)
    stamp = floor | clock << scan.clock_shift | 32 * event.warp << scan.thread_shift | event.pc
    first, may_be_quiet = 1, region.space == SHARED and scan.cluster_blocks == 1
    if region.space == SHARED:
        index = scan.region_count + (event.slot + event.other) * scan.shared_count + event.region - FIRST_SHARED_REGION
        first = max(1, event.block - event.block % scan.cluster_blocks << scan.block_shift)
    shadow = shadow_at(scan.shadows, index)
    if shadow.read_only == UNWATCHED:
        return SCANNED
    if op.flags & WRITES:
        shadow.busy_phase, shadow.read_only = horizon + 1, 0
    elif shadow.read_only or (may_be_quiet and _is_quiet(scan, shadow, event, horizon + 1)):
        return SCANNED
    shift = cell_shift(op, region)
    is_unfit = not shadow.pool or shadow.shift > shift
    if is_unfit or shadow.pooled > shadow.limit:
        scan.wanted_shadow, scan.wanted_shift = index, shift
        return NEEDS_SHADOW if is_unfit else CROWDED
    if op.flags & (WRITES | STRONG) == WRITES | STRONG:
        shadow.atomic_flags |= op.flags
    shadow.was_read |= not op.flags & WRITES
    now = _Moment(
        first,
        floor,
        horizon,
        event.sync_clock + 0,
        event.grid_clock + 0,
        scan.thread_shift,
        scan.clock_shift,
        scan.block_shift,
        scan.clocks,
        scan.knows_of,
        event.slot + 0,
    )
    _visit_lanes(scan, now, shadow, event, op, stamp)
    return SCANNED


@entry
def scan_events(scan_address: int) -> int:
    """Goes on from `position` until the events end, a shadow needs work, or the conflicts fill their array."""
    scan = scan_at(scan_address, 0)
    while scan.position < scan.event_count:
        if scan.conflict_count > scan.conflict_limit:
            return FULL
        if scan.cleared and bytes_at(scan.cleared)[scan.position]:
            scan.position += 1
            continue
        event = event_at(scan.events, scan.position)
        if scan.clocks and (event.kind >= BARRIER_MADE or event.block != scan.block):
            scan.block = event.block
            call(scan.follow, scan.clocks, event)
        outcome = _scan_event(scan, event) if is_access(event) else SCANNED
        if outcome != SCANNED:
            return outcome
        scan.position += 1
    return SCANNED
