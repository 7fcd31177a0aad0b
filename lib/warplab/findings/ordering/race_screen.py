"""Clears whole phases of a block's shared memory before `race_scan` looks at them, at a fraction of its cost.

A phase lasts from one barrier of the whole block to the next, and nothing outside it can race with what is in it. So
it is clear if no cell that it writes is used by a second thread, atomics aside. For that, a cell needs only a tag: the
phase that last wrote it, and the thread. Any other phase goes to the scan. So does the first use of a cell, on which
the scan's later counts depend.
"""

from warplab.findings.ordering.race_scan import Scan, cell_shift, is_access, scan_at
from warplab.findings.ordering.shadows import Shadow, shadow_at
from warplab.gpu.addresses import FIRST_SHARED_REGION
from warplab.gpu.core.layout import STRONG, WRITES, Event, Op, event_at, op_at, region_at
from warplab.gpu.core.native import address, bytes_at, entry, fill_bytes, first_lane, helper, words_at
from warplab.gpu.core.rows import count_in_words, words_above, words_counting, words_equal

TAG_MARGIN = 32  # cells on either side of the tags, for the idle lanes of a row
_ANY_THREAD = 1024  # the tag of an atomic
_PHASE = 2048
_LAST_PHASE = 2**32 - 2 * _PHASE


@helper
def _is_in_shared_memory(scan: Scan, event: Event) -> bool:
    return is_access(event) and 0 <= event.region - FIRST_SHARED_REGION < scan.shared_count


@helper
def _row_is_clear(event: Event, tags: int, phase: int, writes: int) -> bool:
    """For lanes whose cells lie side by side, from that of lane 0 at `tags`."""
    own = phase + 32 * event.warp
    in_this_phase = words_above(tags, phase - 1) & ~words_above(tags, phase + _PHASE - 1)
    spoilt = words_equal(tags, 0) | in_this_phase & ~words_counting(tags, own, 1)
    if writes:
        count_in_words(tags, event.lanes, own)
    return not spoilt & event.lanes


@helper
def _is_clear(shadow: Shadow, event: Event, op: Op, phase: int) -> bool:
    lanes, shift, writes = event.lanes + 0, shadow.shift, op.flags & WRITES
    is_atomic, parts = op.flags & (WRITES | STRONG) == WRITES | STRONG, op.width >> shadow.shift
    start = event.offsets[first_lane(lanes)] - (first_lane(lanes) << shift)
    if parts == 1 and not is_atomic and not lanes & ~words_counting(address(event), start, 1 << shift):
        return _row_is_clear(event, shadow.tags + 4 * (start >> shift), phase, writes)
    tags, spoilt = words_at(shadow.tags), False
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        own, first = phase + (_ANY_THREAD if is_atomic else 32 * event.warp + lane), event.offsets[lane] >> shift
        for cell in range(first, first + parts):
            tag = tags[cell] + 0
            spoilt |= (tag == 0) | (0 < tag ^ own < _PHASE)
            if writes and (tag or not is_atomic):
                tags[cell] = own
    return not spoilt


@helper
def _clear_phase(scan: Scan, start: int, end: int) -> bool:
    """Takes all the writes, and then the reads of the arrays that they went to."""
    scan.phase = phase = scan.phase % _LAST_PHASE + _PHASE  # an old tag that comes round again only raises a doubt
    is_clear, written = True, 0
    for wanted in (WRITES, 0):
        for position in range(start, end):
            event = event_at(scan.events, position)
            if not _is_in_shared_memory(scan, event) or op_at(scan.ops, event.pc).flags & WRITES != wanted:
                continue
            op, array = op_at(scan.ops, event.pc), 1 << (event.region & 63)
            written |= array if wanted else 0
            if written & array:
                shadow = shadow_at(scan.shadows, scan.region_count + event.region - FIRST_SHARED_REGION)
                shift = cell_shift(op, region_at(scan.regions, event.region))
                is_clear &= shadow.tags != 0 and shadow.shift <= shift and _is_clear(shadow, event, op, phase)
        if not written or not is_clear:
            break
    return is_clear


@entry
def screen_events(scan_address: int) -> int:
    """Marks in `cleared` the events that the scan may skip. Blocks must run one at a time."""
    scan, start = scan_at(scan_address, 0), 0
    for position in range(scan.event_count):
        event = event_at(scan.events, position)
        bytes_at(scan.cleared)[position] = _is_in_shared_memory(scan, event)
        if event.block != scan.open_block or event.barrier_clock != scan.open_clock:
            # The burst's first phase may have begun in the one before.
            if not start or not _clear_phase(scan, start, position):
                fill_bytes(scan.cleared + start, position - start, 0)
            scan.open_block, scan.open_clock, start = event.block, event.barrier_clock, position
    fill_bytes(scan.cleared + start, scan.event_count - start, 0)
    return 0
