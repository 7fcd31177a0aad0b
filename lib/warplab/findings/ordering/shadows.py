"""What race detection remembers of an array: PLANES stamps for each cell, in groups of eight cells.

A group is kept in one of three ways, and the first word of its summary says which.

summed up   Eight lanes in a row have used the eight cells, so the first cell's stamps stand for all.
spelt out   Each cell has stamps of its own, at a place in the pool.
packed      Its least stamp, and the number of a shape: the others' distances from that. A regular kernel makes few
            shapes, however it scatters its accesses. Groups are packed when the pool reaches its limit.
"""

import numpy as np

from warplab.gpu.core.native import (
    address_of,
    copy_bytes,
    fill_bytes,
    halves_at,
    helper,
    longs_at,
    rare_entry,
    record_accessor,
    sparse_zeros,
    words_at,
)
from warplab.gpu.core.records import Record

PLANES, GROUP = 5, 8
WRITE, READS, ATOMICS = 0, 1, 3  # the reads and the atomics take two planes each
LEAST_LIMIT = 2**14  # groups in the pool
_BYTES_PER_POOLED = 512  # of a large array. A group in the pool takes 64 for each plane
_PACKED, _LEAST_PLACE = -(2**63), -(2**62)  # a stamp has 62 bits, and a place is kept inverted
_SHAPES, _PROBES, _SHAPE_WORDS = 2**14, 8, PLANES * GROUP + 1  # the last word says that it is in use


class Shadow(Record):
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
    is_lean: int  # its cells are bytes, so it cannot afford more than one plane of summaries
    read_only: int
    was_read: int
    atomic_flags: int
    quiet_phase: int
    busy_phase: int
    tags: int  # see `race_screen`


shadow_at = record_accessor(Shadow)


def give_memory(shadow: np.void, size: int, shift: int, packs: bool) -> np.ndarray:
    """Starts it afresh, for an array of `size` bytes. The caller keeps the memory, little of which is ever touched."""
    groups = -(-size // (GROUP << shift))
    limit = max(LEAST_LIMIT, size // _BYTES_PER_POOLED) if packs else groups
    words = {
        "pool": PLANES * GROUP * groups,
        "summaries": PLANES * groups,
        "owners": -(-groups // 2),
        "shape_numbers": -(-groups // 4),
        "shapes": _SHAPES * _SHAPE_WORDS * (groups > limit),
    }
    start = address_of(memory := sparse_zeros(sum(words.values()), np.int64))
    for name, count in words.items():
        shadow[name], start = start, start + 8 * count
    shadow["groups"], shadow["shift"], shadow["pooled"], shadow["limit"] = groups, shift, 0, limit
    shadow["is_lean"] = shift == 0 and groups > limit
    return memory


@helper
def _planes_in_use(shadow: Shadow) -> int:
    return PLANES if shadow.atomic_flags else ATOMICS if shadow.was_read else READS


@helper
def _cells_at(shadow: Shadow, place: int, plane: int) -> int:
    return shadow.pool + 8 * GROUP * (plane * shadow.groups + place)


@helper
def _shape(shadow: Shadow, number: int) -> int:
    return shadow.shapes + 8 * _SHAPE_WORDS * number


@helper
def _spell_out(shadow: Shadow, group: int) -> None:
    summary, place = longs_at(shadow.summaries + 8 * group), shadow.pooled
    for plane in range(_planes_in_use(shadow)):
        cells = longs_at(_cells_at(shadow, place, plane))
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
    return _cells_at(shadow, ~summary[WRITE], WRITE)


@helper
def _distance(stamp: int, least: int) -> int:
    return stamp - least + 1 if stamp else 0


@helper
def _number_of_shape(shadow: Shadow, place: int, least: int) -> int:
    """-1 if it is new, and the table has no room for it."""
    planes, mixed = _planes_in_use(shadow), 0
    for plane in range(planes):
        for cell in range(GROUP):
            mixed = (mixed + _distance(longs_at(_cells_at(shadow, place, plane))[cell], least)) * 0x5851F42D4C957F2D
            mixed ^= mixed >> 32
    for probe in range(_PROBES):
        number = (mixed >> 16) + probe & _SHAPES - 1
        shape, differences = longs_at(_shape(shadow, number)), 0
        is_new, shape[_SHAPE_WORDS - 1] = not shape[_SHAPE_WORDS - 1], 1
        for plane in range(planes):
            for cell in range(GROUP):
                distance = _distance(longs_at(_cells_at(shadow, place, plane))[cell], least)
                if is_new:
                    shape[plane * GROUP + cell] = distance
                differences |= shape[plane * GROUP + cell] ^ distance
        if not differences:
            return number
    return -1


@rare_entry
def pack(shadow_address: int) -> int:
    """Empties the pool of every group that has a shape. If that leaves it over half full, the limit rises."""
    shadow = shadow_at(shadow_address, 0)
    kept, planes, summaries = 0, _planes_in_use(shadow), longs_at(shadow.summaries)
    for place in range(shadow.pooled):
        group, least = words_at(shadow.owners)[place] + 0, -_LEAST_PLACE - 1
        for plane in range(planes):
            for cell in range(GROUP):
                least = min(least, longs_at(_cells_at(shadow, place, plane))[cell] or least)
        number = _number_of_shape(shadow, place, least)
        if number >= 0:
            summaries[group], halves_at(shadow.shape_numbers)[group] = _PACKED + least, number
            continue
        for plane in range(planes * (kept != place)):
            copy_bytes(_cells_at(shadow, kept, plane), _cells_at(shadow, place, plane), 8 * GROUP)
        summaries[group], words_at(shadow.owners)[kept], kept = ~kept, group, kept + 1
    for plane in range(planes):
        fill_bytes(_cells_at(shadow, kept, plane), 8 * GROUP * (shadow.pooled - kept), 0)
    shadow.pooled, shadow.limit = kept, max(shadow.limit, 2 * kept)
    return 0


@rare_entry
def _refine(coarse_address: int, fine_address: int, group: int) -> int:
    """Gives each coarse cell's stamps to its fine ones, from this group on. It stops where either must be packed."""
    coarse, fine = shadow_at(coarse_address, 0), shadow_at(fine_address, 0)
    steps, planes = coarse.shift - fine.shift, _planes_in_use(coarse)
    while group < coarse.groups and coarse.pooled <= coarse.limit and fine.pooled <= fine.limit:
        used = 0
        for plane in range(planes):
            used |= longs_at(coarse.summaries)[plane * coarse.groups + group]
        for cell in range(group * GROUP << steps, min((group + 1) << steps, fine.groups) * GROUP * (used != 0)):
            source, target = longs_at(cells_of(coarse, group)), longs_at(cells_of(fine, cell // GROUP))
            for plane in range(planes):
                stamp = source[plane * GROUP * coarse.groups + (cell >> steps) % GROUP]
                target[plane * GROUP * fine.groups + cell % GROUP] = stamp
        group += 1
    return group


def take_over(coarse: np.ndarray, fine: np.ndarray) -> None:
    """Each is an array that starts with its shadow."""
    group = 0
    while (group := _refine(address_of(coarse), address_of(fine), group)) < coarse["groups"][0]:
        pack(address_of(coarse if coarse["pooled"][0] > coarse["limit"][0] else fine))
