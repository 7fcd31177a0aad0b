"""Stands in for the shadow of an array whose accesses have no pattern, and tells only which cells are in doubt.

Each cell keeps two bits for the kinds of access that it has had. A cell whose first access was recent has its stamps
too, which clear the usual read and write by one thread. Any other cell is in doubt if its kinds could race.

A replay then follows the cells in doubt, with whole stamps, in a pool where they lie side by side.
"""

from warplab.findings.ordering.shadows import (
    GROUP,
    Shadow,
    cells_at,
    cells_of,
    drop_last_place,
    is_unused,
    planes_in_use,
    shadow_at,
)
from warplab.gpu.core.layout import BLOCK_SCOPE, STRONG, WRITES, op_at
from warplab.gpu.core.native import bytes_at, count_lanes, fill_bytes, helper, longs_at, rare_entry, words_at

_PLAIN_READ, _ATOMIC, _ANY = 1, 2, 3  # kinds. The first two cannot race with their own


@helper
def _kind_of(flags: int) -> int:
    if flags & (STRONG | BLOCK_SCOPE) == STRONG:
        return _ATOMIC
    return _ANY if flags & WRITES else _PLAIN_READ


@helper
def _add_kind(shadow: Shadow, cell: int, kind: int) -> int:
    """Returns those that it had."""
    kinds, bit = bytes_at(shadow.kinds + (cell >> 2)), 2 * (cell & 3)
    before = kinds[0] + 0
    kinds[0] = before | kind << bit
    return before >> bit & _ANY


@helper
def _stamps_at(shadow: Shadow, place: int, plane: int) -> int:
    return cells_at(shadow, 0, plane) + 8 * place


@helper
def _place_of(shadow: Shadow, table: int, cell: int) -> int:
    """In one of the two hash tables of recent cells, each of which has half of the pool. It may be empty."""
    count = GROUP * shadow.groups // 2
    slot = cell * 0x5851F42D4C957F2D >> 40
    while True:
        place = table * count + (slot & count - 1)
        key = words_at(shadow.recent)[place] + 0
        if not key or key == cell + 1:
            return place
        slot += 1


@helper
def _make_recent(shadow: Shadow, cell: int) -> int:
    """When the newer table is half full, the older is emptied and takes its turn."""
    count = GROUP * shadow.groups // 2
    if 2 * shadow.pooled >= count:
        shadow.newer, shadow.pooled = 1 - shadow.newer, 0
        fill_bytes(shadow.recent + 4 * count * shadow.newer, 4 * count, 0)
    place = _place_of(shadow, shadow.newer, cell)
    words_at(shadow.recent)[place] = cell + 1
    shadow.pooled += 1
    for plane in range(planes_in_use(shadow)):
        longs_at(_stamps_at(shadow, place, plane))[0] = 0
    return place


@rare_entry
def find_recent(shadow_address: int, offset: int, flags: int) -> int:
    """The address of the cell's stamps, or 0. Once there are accesses to parts of cells, no stamps will do."""
    shadow, kind = shadow_at(shadow_address, 0), _kind_of(flags)
    cell = offset >> shadow.unit_shift
    before = _add_kind(shadow, cell, kind)
    if shadow.shift == shadow.unit_shift:
        if not before:
            return _stamps_at(shadow, _make_recent(shadow, cell), 0)
        for age in range(2):
            place = _place_of(shadow, shadow.newer ^ age, cell)
            if words_at(shadow.recent)[place]:
                return _stamps_at(shadow, place, 0)
    if before and before | kind == _ANY:
        longs_at(shadow.doubts)[cell >> 6] |= 1 << (cell & 63)
    return 0


@rare_entry
def keep_recent(old_address: int, sieve_address: int, cells: int, count: int) -> int:
    """Carries the stamps of these cells over from a shadow in groups."""
    old, sieve = shadow_at(old_address, 0), shadow_at(sieve_address, 0)
    for index in range(count):
        cell = longs_at(cells)[index]
        source, place = longs_at(cells_of(old, cell >> 3)), _make_recent(sieve, cell)
        for plane in range(planes_in_use(old)):
            longs_at(_stamps_at(sieve, place, plane))[0] = source[plane * GROUP * old.groups + (cell & GROUP - 1)]
    return 0


@rare_entry
def sift_groups(old_address: int, sieve_address: int, ops: int, start: int, end: int, rows: int) -> int:
    """Takes the kinds of their stamps. For each cell that has any, it writes a row: the cell, and then those stamps.

    Returns the number of rows. The groups must not be used again.
    """
    old, sieve = shadow_at(old_address, 0), shadow_at(sieve_address, 0)
    count, planes, pooled = 0, planes_in_use(old), old.pooled
    for group in range(start, end):
        if is_unused(old, group):
            continue
        source = longs_at(cells_of(old, group))
        for cell in range(GROUP):
            row, kinds = longs_at(rows + 8 * (1 + planes) * count), 0
            row[0] = GROUP * group + cell
            for plane in range(planes):
                row[1 + plane] = stamp = source[plane * GROUP * old.groups + cell]
                kinds |= _kind_of(op_at(ops, stamp & (1 << old.thread_shift) - 1).flags) if stamp else 0
            _add_kind(sieve, row[0], kinds)
            count += kinds != 0
        if old.pooled > pooled:
            drop_last_place(old)
    return count


@helper
def _place_in_doubt(shadow: Shadow, offset: int) -> int:
    """-1 unless this replay follows the cell. Each has a place for every part that it will be split into."""
    cell = offset >> shadow.unit_shift
    word = longs_at(shadow.doubts)[cell >> 6]
    if not word >> (cell & 63) & 1:
        return -1
    rank = words_at(shadow.ranks)[cell >> 6] + count_lanes(word & (1 << (cell & 63)) - 1) - shadow.first_rank
    if not 0 <= rank < shadow.rank_count:
        return -1
    return (rank << shadow.unit_shift | offset & (1 << shadow.unit_shift) - 1) >> shadow.fine_shift


@rare_entry
def find_in_doubt(shadow_address: int, offset: int, flags: int) -> int:
    shadow = shadow_at(shadow_address, 0)
    place = _place_in_doubt(shadow, offset)
    return _stamps_at(shadow, place, 0) if place >= 0 else 0


@rare_entry
def restore_rows(shadow_address: int, rows: int, count: int, planes: int) -> int:
    """Of the rows that `sift_groups` wrote, those that this replay follows."""
    shadow = shadow_at(shadow_address, 0)
    for index in range(count):
        row = longs_at(rows + 8 * (1 + planes) * index)
        place = _place_in_doubt(shadow, row[0] << shadow.unit_shift)
        for plane in range(planes * (place >= 0)):
            longs_at(_stamps_at(shadow, place, plane))[0] = row[1 + plane]
    return 0
