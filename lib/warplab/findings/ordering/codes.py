"""The shadow of an array whose accesses have no pattern: each stamp is cut down to a code, with no gaps between.

From the top, a code is the clock, the op's number, the block and the thread, each in no more bits than it has needed so
far. Ops are numbered from 1 as they first come to the array, so 0 still means that there is no stamp.
"""

from warplab.findings.ordering.shadows import (
    CODED,
    GROUP,
    GROUPED,
    THREAD_BITS,
    Shadow,
    cells_at,
    cells_of,
    planes_in_use,
    shadow_at,
)
from warplab.gpu.core.native import address, call, entry, helper, longs_at, words_at


@helper
def _low(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


@helper
def note_use(shadow: Shadow, pc: int, block: int, clock: int) -> bool:
    """Whether there is room for this event's stamps."""
    if not words_at(shadow.op_numbers)[pc]:
        shadow.op_count += 1
        words_at(shadow.op_numbers)[pc] = shadow.op_count
        words_at(shadow.numbered_ops)[shadow.op_count] = pc
    shadow.last_block, shadow.last_clock = block, max(shadow.last_clock, clock)
    if shadow.form == CODED:
        return not (shadow.op_count >> shadow.op_bits or clock >> shadow.clock_bits)
    return shadow.pooled <= shadow.limit


@helper
def _code_of(shadow: Shadow, stamp: int) -> int:
    clock = _low(stamp, shadow.block_shift) >> shadow.thread_shift + THREAD_BITS
    code = clock << shadow.op_bits | words_at(shadow.op_numbers)[_low(stamp, shadow.thread_shift)]
    code = code << shadow.block_bits | stamp >> shadow.block_shift
    return code << shadow.thread_bits | _low(stamp >> shadow.thread_shift, THREAD_BITS)


@helper
def _stamp_of(shadow: Shadow, code: int) -> int:
    thread, block = _low(code, shadow.thread_bits), _low(code >> shadow.thread_bits, shadow.block_bits)
    rest = code >> shadow.thread_bits + shadow.block_bits
    pc = words_at(shadow.numbered_ops)[_low(rest, shadow.op_bits)]
    return block << shadow.block_shift | (rest >> shadow.op_bits << THREAD_BITS | thread) << shadow.thread_shift | pc


@helper
def _first_bit(shadow: Shadow, cell: int, plane: int) -> int:
    return (plane * GROUP * shadow.groups + cell) * shadow.code_bits


@helper
def _code_at(shadow: Shadow, bit: int) -> int:
    words, spare = longs_at(shadow.codes + 8 * (bit >> 6)), 63 - (bit & 63)
    return _low(words[0] >> (bit & 63) & (2 << spare) - 1 | words[1] << 1 << spare, shadow.code_bits)


@entry
def read_cell(shadow_address: int, cell: int) -> int:
    """Into the first cell of the pool, which has no other use now."""
    shadow = shadow_at(shadow_address, 0)
    for plane in range(planes_in_use(shadow)):
        longs_at(cells_at(shadow, 0, plane))[0] = _stamp_of(shadow, _code_at(shadow, _first_bit(shadow, cell, plane)))
    return shadow.pool


@entry
def write_cell(shadow_address: int, cell: int) -> int:
    shadow = shadow_at(shadow_address, 0)
    for plane in range(planes_in_use(shadow)):
        bit, stamp = _first_bit(shadow, cell, plane), longs_at(cells_at(shadow, 0, plane))[0]
        change = _code_at(shadow, bit) ^ (_code_of(shadow, stamp) if stamp else 0)
        if change:  # a page that is only read takes no memory
            words = longs_at(shadow.codes + 8 * (bit >> 6))
            words[0] ^= change << (bit & 63)
            words[1] ^= change >> 1 >> 63 - (bit & 63)
    return 0


@helper
def open_cell(shadow: Shadow, cell: int) -> int:
    """The address of its first stamp in the pool, however it is kept. `close_cell` must follow a change."""
    if shadow.form != GROUPED:
        return call(shadow.read_cell, address(shadow), cell)
    return cells_of(shadow, cell >> 3) + 8 * (cell & GROUP - 1)


@helper
def close_cell(shadow: Shadow, cell: int) -> None:
    if shadow.form != GROUPED:
        call(shadow.write_cell, address(shadow), cell)
