"""Which bytes of an allocation have been given a value: a bit for each, in its map.

Shared memory and the stack are small, and have more states. Their maps have a byte for each, which handlers keep.
"""

from warplab.gpu.core.layout import ALL_LANES, READS, Event, Op
from warplab.gpu.core.native import address, entry, first_lane, helper, longs_at
from warplab.gpu.core.rows import words_counting


@helper
def bit_at(map_: int, position: int) -> int:
    """SET or UNSET."""
    return longs_at(map_)[position >> 6] >> (position & 63) & 1


@helper
def first_unset(map_: int, start: int, end: int) -> int:
    """Or `end`."""
    while start < end:
        unset = ~longs_at(map_)[start >> 6] >> (start & 63)
        if unset:
            return min(start + first_lane(unset), end)
        start = (start | 63) + 1
    return end


@helper
def set_run(map_: int, start: int, end: int) -> None:
    while start < end:
        count = min(end - start, 64 - (start & 63))
        longs_at(map_)[start >> 6] |= (2 << count - 1) - 1 << (start & 63)
        start += count


@entry
def follow_bits(op: Op, access: Event, map_: int) -> int:
    """Marks what a store has set. Of a load or an atomic, returns the lanes that find a byte unset."""
    lanes, start, width = access.lanes + 0, access.offsets[0] + 0, op.width + 0
    if lanes == ALL_LANES and words_counting(address(access), start, width) == ALL_LANES:
        if not op.flags & READS:
            set_run(map_, start, start + 32 * width)
        if first_unset(map_, start, start + 32 * width) == start + 32 * width:
            return 0
    words, unset = longs_at(map_), 0
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        offset = access.offsets[lane] + 0
        bits = (1 << width) - 1 << (offset & 63)  # it is aligned, so they lie in one word
        if op.flags & READS:
            unset |= (words[offset >> 6] & bits != bits) << lane
        else:
            words[offset >> 6] |= bits
    return unset


@entry
def follow_runs(map_: int, starts: int, count: int, size: int, sets: int) -> int:
    """For the host: sets `size` bytes from each of the starts, if asked to. Returns whether they all are set."""
    for index in range(count):
        start = longs_at(starts)[index]
        if sets:
            set_run(map_, start, start + size)
        elif first_unset(map_, start, start + size) < start + size:
            return 0
    return 1
