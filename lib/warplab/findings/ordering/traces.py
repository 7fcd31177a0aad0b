"""The shadow of an array whose accesses have no pattern, where blocks run one after another and have no fence.

There no later access is in order with those of a block that has ended, so their ops alone decide what races with them.
The pool lists the cells that were used lately, with whole stamps. Any other cell keeps only the number of its *trace*:
the ops of its stamps, and whether the two of a pair came from different blocks. Most kernels leave very few traces.
"""

from warplab.findings.ordering.shadows import ATOMICS, GROUP, READS, Shadow, cells_at, planes_in_use, shadow_at
from warplab.gpu.core.native import fill_bytes, helper, highest_bit, longs_at, rare_entry, words_at

STAND_INS = 2  # a stamp that is made from a trace claims to be of block 0 or 1
MOST_OPS = 2**11 - 1
_PLANE_BITS = 12  # of a trace: the op's number, and the block that stands in


@helper
def _slot_of(slots: int, count: int, keys: int, key: int) -> int:
    """The address of the word in a hash table that has the key's place plus 1, or 0 if the key is new."""
    slot = (key * 0x5851F42D4C957F2D >> 33 & 2**31 - 1) * count >> 31
    while True:
        place = words_at(slots)[slot] + 0
        if not place or longs_at(keys)[place - 1] == key:
            return slots + 4 * slot
        slot = slot + 1 if slot + 1 < count else 0


@helper
def _word_at(shadow: Shadow, cell: int, bit: int) -> int:
    """Each bit of the numbers has a plane of its own, so that they can grow wider and stay where they are."""
    return shadow.trace_numbers + 8 * (bit * (shadow.groups // GROUP + 1) + (cell >> 6))


@rare_entry
def read_cell(shadow_address: int, cell: int) -> int:
    """One that is not listed is made in the pool's next place, and only `write_cell` lists it."""
    shadow = shadow_at(shadow_address, 0)
    shadow.open_slot = _slot_of(shadow.slots, shadow.slot_count, shadow.listed, cell)
    if words_at(shadow.open_slot)[0]:
        return shadow.pool + 8 * (words_at(shadow.open_slot)[0] - 1)
    number = 0
    for bit in range(highest_bit(shadow.trace_count)):
        number |= (longs_at(_word_at(shadow, cell, bit))[0] >> (cell & 63) & 1) << bit
    trace = longs_at(shadow.traces)[number - 1] if number else 0
    for plane in range(planes_in_use(shadow)):
        stamp = (trace & 1) << shadow.block_shift | words_at(shadow.numbered_ops)[trace >> 1 & MOST_OPS]
        _set_stamp(shadow, shadow.pooled, plane, stamp)
        trace >>= _PLANE_BITS
    return shadow.pool + 8 * shadow.pooled


@rare_entry
def write_cell(shadow_address: int, cell: int) -> int:
    shadow = shadow_at(shadow_address, 0)
    if not words_at(shadow.open_slot)[0]:
        longs_at(shadow.listed)[shadow.pooled] = cell
        shadow.pooled += 1
        words_at(shadow.open_slot)[0] = shadow.pooled
    return 0


@helper
def _set_stamp(shadow: Shadow, place: int, plane: int, stamp: int) -> None:
    stamps = longs_at(cells_at(shadow, 0, plane))
    if stamps[place] != stamp:  # a page that is only read takes no memory
        stamps[place] = stamp


@helper
def _number_of_trace(shadow: Shadow, place: int, block: int) -> int:
    """0 if the cell must keep its stamps: one is of `block` or later, or there is no room for a new trace."""
    trace = before = 0
    for plane in range(planes_in_use(shadow)):
        stamp = longs_at(cells_at(shadow, 0, plane))[place]
        if stamp >> shadow.block_shift >= block:
            return 0
        if stamp:
            is_apart = (plane == READS + 1 or plane == ATOMICS + 1) and (stamp ^ before) >> shadow.block_shift != 0
            op = words_at(shadow.op_numbers)[stamp & (1 << shadow.thread_shift) - 1]
            trace |= (op << 1 | is_apart) << _PLANE_BITS * plane
        before = stamp
    slot = words_at(_slot_of(shadow.trace_slots, 2 * shadow.most_traces, shadow.traces, trace))
    if not slot[0] and shadow.trace_count < shadow.most_traces:
        longs_at(shadow.traces)[shadow.trace_count] = trace
        shadow.trace_count += 1
        slot[0] = shadow.trace_count
    return slot[0] + 0


@rare_entry
def forget_before(shadow_address: int, block: int) -> int:
    """Leaves traces for the cells that only earlier blocks have used, and lists the rest afresh."""
    shadow, kept = shadow_at(shadow_address, 0), 0
    fill_bytes(shadow.slots, 4 * shadow.slot_count, 0)
    for place in range(shadow.pooled):
        cell, number = longs_at(shadow.listed)[place], _number_of_trace(shadow, place, block)
        if number:
            for bit in range(highest_bit(shadow.trace_count)):
                word = longs_at(_word_at(shadow, cell, bit))
                change = word[0] & 1 << (cell & 63) ^ (number >> bit & 1) << (cell & 63)
                if change:
                    word[0] ^= change
            continue
        for plane in range(planes_in_use(shadow)):
            _set_stamp(shadow, kept, plane, longs_at(cells_at(shadow, 0, plane))[place])
        longs_at(shadow.listed)[kept] = cell
        kept += 1
        words_at(_slot_of(shadow.slots, shadow.slot_count, shadow.listed, cell))[0] = kept
    shadow.pooled = kept
    return 0
