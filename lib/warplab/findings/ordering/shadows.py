"""What race detection remembers of an array: PLANES stamps for each cell, in groups of eight cells.

A group is kept in one of three ways, and the first word of its summary says which.

summed up   Eight lanes in a row have used the eight cells, so the first cell's stamps stand for all.
spelt out   Each cell has stamps of its own, at a place in the pool.
packed      Its least stamp, and the number of a shape: the others' distances from that. A regular kernel makes few
            shapes, however it scatters its accesses. Groups are packed when the pool reaches its limit.

If that leaves too many in the pool, the whole shadow makes way for a `sieve`.
"""

from warplab.gpu.core.native import (
    copy_bytes,
    entry,
    fill_bytes,
    halves_at,
    helper,
    longs_at,
    record_accessor,
    words_at,
)
from warplab.gpu.core.records import Record

PLANES, GROUP = 5, 8
WRITE, READS, ATOMICS = 0, 1, 3  # the reads and the atomics take two planes each
THREAD_BITS = 10  # in a stamp
SHAPE_WORDS = PLANES * GROUP + 1  # the last says that it is in use
_PACKED, _LEAST_PLACE = -(2**63), -(2**62)  # a stamp has 62 bits, and a place is kept inverted
_PROBES = 8


class Shadow(Record):
    size: int  # of the array, in bytes
    groups: int
    shift: int  # from bytes to cells
    thread_shift: int  # in a stamp
    summaries: int  # by plane, and then by group
    pool: int  # by plane, and then by place
    owners: int  # the group at each place
    pooled: int
    limit: int
    shape_numbers: int  # by group
    shapes: int
    shape_count: int  # a power of two
    is_lean: int  # its cells are too small to afford more than one plane of summaries
    read_only: int
    was_read: int
    atomic_flags: int
    quiet_phase: int
    busy_phase: int
    tags: int  # see `race_screen`
    # The rest is for `sieve`.
    find: int  # 0 while it is kept in groups
    bits: int  # the table that this reads first, and how to go from an offset to its byte there
    bits_shift: int
    first_offset: int  # it follows no cell outside these
    last_offset: int
    unit_shift: int  # what `shift` was when it was sifted
    fine_shift: int  # and at the end of the launch
    kinds: int
    doubts: int
    recent: int
    newer: int  # which of the two tables of those
    ranks: int
    first_rank: int
    rank_count: int


shadow_at = record_accessor(Shadow)


def count_planes(atomic_flags: int, was_read: int) -> int:
    return PLANES if atomic_flags else ATOMICS if was_read else READS


_count_planes = helper(count_planes)


@helper
def planes_in_use(shadow: Shadow) -> int:
    return _count_planes(shadow.atomic_flags, shadow.was_read)


@helper
def cells_at(shadow: Shadow, place: int, plane: int) -> int:
    return shadow.pool + 8 * GROUP * (plane * shadow.groups + place)


@helper
def _shape(shadow: Shadow, number: int) -> int:
    return shadow.shapes + 8 * SHAPE_WORDS * number


@helper
def _spell_out(shadow: Shadow, group: int) -> None:
    summary, place = longs_at(shadow.summaries + 8 * group), shadow.pooled
    for plane in range(planes_in_use(shadow)):
        cells = longs_at(cells_at(shadow, place, plane))
        if summary[WRITE] < 0:
            shape = longs_at(_shape(shadow, halves_at(shadow.shape_numbers)[group]) + 8 * GROUP * plane)
            for cell in range(GROUP):
                distance = shape[cell]
                cells[cell] = (distance != 0) * (summary[WRITE] - _PACKED + distance - 1)
        elif summary[plane * shadow.groups]:
            for cell in range(GROUP):
                cells[cell] = summary[plane * shadow.groups] + (cell << shadow.thread_shift)
    words_at(shadow.owners)[place] = group
    summary[WRITE], shadow.pooled = ~place, place + 1


@helper
def cells_of(shadow: Shadow, group: int) -> int:
    """The address of its first plane, which is spelt out if it was not."""
    summary = longs_at(shadow.summaries + 8 * group)
    if not _LEAST_PLACE <= summary[WRITE] < 0:
        _spell_out(shadow, group)
    return cells_at(shadow, ~summary[WRITE], WRITE)


@helper
def is_unused(shadow: Shadow, group: int) -> bool:
    used = 0
    for plane in range(planes_in_use(shadow)):
        used |= longs_at(shadow.summaries)[plane * shadow.groups + group]
    return not used


@helper
def drop_last_place(shadow: Shadow) -> None:
    """Its group must not be used again."""
    shadow.pooled -= 1
    for plane in range(planes_in_use(shadow)):
        fill_bytes(cells_at(shadow, shadow.pooled, plane), 8 * GROUP, 0)


@helper
def _distance(stamp: int, least: int) -> int:
    return stamp - least + 1 if stamp else 0


@helper
def _number_of_shape(shadow: Shadow, place: int, least: int) -> int:
    """-1 if it is new, and the table has no room for it."""
    planes, mixed = planes_in_use(shadow), 0
    for plane in range(planes):
        for cell in range(GROUP):
            mixed = (mixed + _distance(longs_at(cells_at(shadow, place, plane))[cell], least)) * 0x5851F42D4C957F2D
            mixed ^= mixed >> 32
    for probe in range(_PROBES):
        number = (mixed >> 16) + probe & shadow.shape_count - 1
        shape, differences = longs_at(_shape(shadow, number)), 0
        is_new, shape[SHAPE_WORDS - 1] = not shape[SHAPE_WORDS - 1], 1
        for plane in range(planes):
            for cell in range(GROUP):
                distance = _distance(longs_at(cells_at(shadow, place, plane))[cell], least)
                if is_new:
                    shape[plane * GROUP + cell] = distance
                differences |= shape[plane * GROUP + cell] ^ distance
        if not differences:
            return number
    return -1


@entry
def pack(shadow_address: int) -> int:
    """Empties the pool of every group that has a shape."""
    shadow = shadow_at(shadow_address, 0)
    kept, planes, summaries = 0, planes_in_use(shadow), longs_at(shadow.summaries)
    for place in range(shadow.pooled):
        group, least = words_at(shadow.owners)[place] + 0, -_LEAST_PLACE - 1
        for plane in range(planes):
            for cell in range(GROUP):
                least = min(least, longs_at(cells_at(shadow, place, plane))[cell] or least)
        number = _number_of_shape(shadow, place, least)
        if number >= 0:
            summaries[group], halves_at(shadow.shape_numbers)[group] = _PACKED + least, number
            continue
        for plane in range(planes * (kept != place)):
            copy_bytes(cells_at(shadow, kept, plane), cells_at(shadow, place, plane), 8 * GROUP)
        summaries[group], words_at(shadow.owners)[kept], kept = ~kept, group, kept + 1
    for plane in range(planes):
        fill_bytes(cells_at(shadow, kept, plane), 8 * GROUP * (shadow.pooled - kept), 0)
    shadow.pooled = kept
    return 0
