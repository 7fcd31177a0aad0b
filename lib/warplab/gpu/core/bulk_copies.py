"""The copy engine (TMA). Its data moves at once, in pieces of 16 bytes, and `findings.hazards` knows when it counts."""

from typing import Annotated

from warplab.gpu.addresses import CONST, GLOBAL, PARAM
from warplab.gpu.core import layout
from warplab.gpu.core.access import keep_original, region_index
from warplab.gpu.core.clusters import find_in_shared, misuse, peer_of
from warplab.gpu.core.layout import CARRIED, SET, Block, Machine, Op, Region, Warp, event_at, region_at
from warplab.gpu.core.mbarriers import count_bytes
from warplab.gpu.core.native import (
    address,
    bytes_at,
    copy_bytes,
    fill_bytes,
    first_lane,
    helper,
    longs_at,
    rare_entry,
    record_accessor,
    words_at,
)
from warplab.gpu.core.records import Items, Record, Word
from warplab.gpu.core.set_bits import bit_at, set_run
from warplab.gpu.core.state import blame_unset, emit, origin_at, park, signal

PIECE, MOST_AXES, MOST_BOX = 16, 5, 256
TO_SHARED, TO_GLOBAL, TO_PEER = range(1, 4)
BUFFER, OTHER_END, SIZE, BARRIER, RANKS, COORDINATES = range(6)  # its operands

# The types of element, as PTX numbers them.
TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz")
TYPE_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)
_FIRST_TF32 = TYPES.index("tf32")
_NAN = 0x7FF77FF77FF77FF7  # in every type
_MAP_BYTES = 128


class TensorMap(Record):
    """NVIDIA's own layout is not published. The axes start with the innermost."""

    start: int
    strides: Annotated[Items, "(4,)i8"]  # in bytes, of all but the first axis
    lengths: Annotated[Items, "(5,)u4"]
    box: Annotated[Items, "(5,)u4"]
    steps: Annotated[Items, "(5,)u4"]
    last_axis: Word
    type: Word
    interleave: Word
    swizzle: Word  # over 16 << swizzle bytes
    fills_nan: Word
    mark: int  # of one that the host made


_map_at = record_accessor(TensorMap)


@helper
def swizzled(offset: int, span: int, first_row: int) -> int:
    """The row of 128 bytes that an offset lies in reorders the pieces within each `span` bytes."""
    return offset ^ ((offset >> 7) - first_row << 4 & span - PIECE)


@helper
def _operand(warp: Warp, op: Op, position: int, lane: int) -> int:
    return longs_at(warp.registers + op.operands[position])[lane]


@helper
def _rows(tensor: TensorMap, axis: int) -> int:
    return (tensor.box[axis] + tensor.steps[axis] - 1) // tensor.steps[axis]


@helper
def _box_bytes(tensor: TensorMap, axes: int) -> int:
    """0 if this is no map of so many axes."""
    if tensor.last_axis + 1 != axes or tensor.type >= len(TYPE_BYTES) or tensor.swizzle > 3:
        return 0
    size = tensor.box[0] * TYPE_BYTES[tensor.type]
    if tensor.box[0] > MOST_BOX or size % PIECE or tensor.start % PIECE:
        return 0
    for axis in range(1, axes):
        if tensor.box[axis] > MOST_BOX or not 0 < tensor.steps[axis] <= 8 or tensor.strides[axis - 1] % PIECE:
            return 0
        size *= _rows(tensor, axis)
    return size


@helper
def _read_map(machine: Machine, warp: Warp, op: Op, lane: int, tensor: TensorMap) -> int:
    """Returns the bytes of the copy. A plain one is a tensor of one row."""
    start, size = _operand(warp, op, OTHER_END, lane), _operand(warp, op, SIZE, lane)
    fill_bytes(address(tensor), _MAP_BYTES, 0)
    if not op.details:
        tensor.start, tensor.lengths[0], tensor.box[0] = start, size, size
        return size
    region = region_at(machine.regions, region_index(machine, start))
    if region.space in (GLOBAL, CONST, PARAM) and 0 <= start - region.start <= region.size - _MAP_BYTES:
        copy_bytes(address(tensor), region.data + start - region.start, _MAP_BYTES)
    return _box_bytes(tensor, op.details)


@helper
def _load(machine: Machine, home: Block, place: int, tensor: TensorMap, region: Region, at: int, size: int) -> bool:
    """Returns whether any of its bytes was set."""
    piece, is_set = home.shared + place, not size or not region.map
    if size == PIECE:
        copy_bytes(piece, region.data + at, PIECE)
    else:
        longs_at(piece)[0] = longs_at(piece)[1] = _NAN if tensor.fills_nan else 0
        copy_bytes(piece, region.data + at, size)
    for position in range(size // 4 if tensor.type >= _FIRST_TF32 else 0):
        word = words_at(piece)[position] + 0
        if word & 0x7F800000 != 0x7F800000:
            words_at(piece)[position] = word + 0xFFF + (word >> 13 & 1) & ~0x1FFF
    while size and not is_set:
        size -= 1
        is_set = bit_at(region.map, at + size) == SET
    fill_bytes(piece + machine.shared_bytes, PIECE, SET if is_set else CARRIED)
    return is_set


@helper
def _store(machine: Machine, home: Block, place: int, region: Region, at: int, size: int, origin: int) -> int:
    """Returns the origin of an unset value among them: one that was carried there, or this if nothing is set."""
    copy_bytes(region.data + at, home.shared + place, size)
    if region.map:
        set_run(region.map, at, at + size)
    for position in range(place, place + size if machine.tracks_unset else place):
        state = bytes_at(home.shared + machine.shared_bytes)[position]
        if state == CARRIED:
            return longs_at(home.shared + 2 * machine.shared_bytes)[position]
        origin = 0 if state == SET else origin
    return origin if machine.tracks_unset else 0


@helper
def _note_piece(machine: Machine, block: Block, warp: Warp, op: Op, lane: int, index: int, at: int, count: int) -> None:
    """To the observers, 32 pieces are an access by a warp."""
    if not count % 32:
        event = emit(machine, block, warp, layout.ACCESS, op.pc, 0)
        event.region, event.detail = index, lane
        fill_bytes(address(event), 4 * 32, 0)
    event = event_at(machine.events, machine.event_count - 1)
    event.offsets[count % 32] = at
    event.lanes = event.changed = (2 << count % 32) - 1


@helper
def _move(
    machine: Machine, block: Block, warp: Warp, op: Op, lane: int, home: Block, start: int, size: int, is_seen: bool
) -> None:
    tensor = _map_at(machine.scratch, 0)
    index, element = region_index(machine, tensor.start), TYPE_BYTES[tensor.type]
    region, row_bytes = region_at(machine.regions, index), tensor.box[0] * element
    first = _operand(warp, op, COORDINATES, lane) * element if op.details else 0
    own = region_index(machine, _operand(warp, op, BUFFER, lane))
    count = stray = origin = 0
    if op.action == TO_GLOBAL:
        keep_original(machine, region)
        region.is_written = 1
    for row in range(size // row_bytes):
        rest, row_start, end = row, tensor.start - region.start, tensor.lengths[0] * element
        for axis in range(1, op.details):
            rest, step = divmod(rest, _rows(tensor, axis))
            coordinate = _operand(warp, op, COORDINATES + axis, lane) + step * tensor.steps[axis]
            row_start += coordinate * tensor.strides[axis - 1]
            end = end if 0 <= coordinate < tensor.lengths[axis] else 0
        for along in range(0, row_bytes, PIECE):
            at, place = row_start + first + along, swizzled(start + row * row_bytes + along, PIECE << tensor.swizzle, 0)
            length = max(0, min(PIECE, end - first - along)) if first + along >= 0 else 0
            if length and not (region.space == GLOBAL and 0 <= at <= region.size - length):
                stray, length = stray or (region.start + at) | 1, 0
            if length == PIECE and is_seen:
                _note_piece(machine, block, warp, op, lane, index, at, count)
                count += 1
            if op.action == TO_GLOBAL and length:
                unset = origin_at(op.pc, own, place - region_at(machine.regions, own).data)
                found = _store(machine, home, place, region, at, length, unset)
                origin = origin or found
            elif op.action == TO_SHARED and not _load(machine, home, place, tensor, region, at, length):
                for position in range(place, place + PIECE):
                    longs_at(home.shared + 2 * machine.shared_bytes)[position] = origin_at(op.pc, index, at)
    if stray and is_seen:
        misuse(machine, block, warp, op, 1 << lane, layout.OUTSIDE_ARRAY, stray & ~1)
    if origin:
        emit(machine, block, warp, layout.UNSET_USED, op.pc, 1 << lane).detail = origin


@helper
def _move_to_peer(machine: Machine, block: Block, source: int, home: Block, start: int, size: int) -> None:
    for position in range(size):
        bytes_at(home.shared)[start + position] = bytes_at(block.shared)[source + position]
        state = bytes_at(block.shared + machine.shared_bytes)[source + position]
        bytes_at(home.shared + machine.shared_bytes)[start + position] = state
        if state == CARRIED:
            origin = longs_at(block.shared + 2 * machine.shared_bytes)[source + position]
            longs_at(home.shared + 2 * machine.shared_bytes)[start + position] = origin


@helper
def _fault(machine: Machine, block: Block, warp: Warp, op: Op, lane: int, size: int) -> tuple[int, int]:
    """The way in which a copy is wrong, or -1, and the address or number at fault."""
    tensor = _map_at(machine.scratch, 0)
    buffer, other, barrier = (
        _operand(warp, op, BUFFER, lane),
        _operand(warp, op, OTHER_END, lane),
        _operand(warp, op, BARRIER, lane),
    )
    row_bytes = tensor.box[0] * TYPE_BYTES[tensor.type if size else 0]
    if op.details and not size:
        return layout.BAD_MAP, other
    if tensor.interleave or (tensor.swizzle and row_bytes != PIECE << tensor.swizzle):
        return layout.UNKNOWN_MAP, row_bytes
    if size % PIECE:
        return layout.BAD_SIZE, size
    if find_in_shared(machine, block, op, buffer, size)[1] < 0:
        return layout.NO_BUFFER, size
    if op.action == TO_PEER and find_in_shared(machine, block, op, other, size)[1] < 0:
        return layout.NO_BUFFER, size
    if buffer % (128 if op.details else PIECE):
        return layout.MISALIGNED_BUFFER, buffer
    first = _operand(warp, op, COORDINATES, lane) * TYPE_BYTES[tensor.type] if op.details else other
    if first % PIECE:
        return layout.MISALIGNED_SOURCE, first
    if op.action != TO_GLOBAL and (barrier & 7 or find_in_shared(machine, block, op, barrier, 8)[1] < 0):
        return layout.NO_BARRIER, barrier
    ranks = _operand(warp, op, RANKS, lane)
    return layout.NO_SUCH_BLOCK if ranks > 0 and ranks >> machine.cluster_blocks else -1, ranks


@helper
def _copy(machine: Machine, block: Block, warp: Warp, op: Op, lane: int, size: int) -> None:
    rank, start = find_in_shared(machine, block, op, _operand(warp, op, BUFFER, lane), size)
    counted_in, key = find_in_shared(machine, block, op, _operand(warp, op, BARRIER, lane), 8)
    multicast = _operand(warp, op, RANKS, lane)
    ranks, is_sequel = multicast if multicast >= 0 else 1 << rank, False
    while ranks:
        home = peer_of(machine, block, first_lane(ranks))
        ranks &= ranks - 1
        counter = home if multicast >= 0 or op.action == TO_GLOBAL else peer_of(machine, block, counted_in)
        parity = 0 if op.action == TO_GLOBAL else count_bytes(machine, counter, key, size)
        if op.action == TO_PEER:
            source = find_in_shared(machine, block, op, _operand(warp, op, OTHER_END, lane), size)[1]
            _move_to_peer(machine, block, source, home, start, size)
            event = emit(machine, block, warp, layout.BULK_READ, op.pc, 1 << lane)
            about = signal(event, key, parity, counter.slot - block.slot, is_sequel)
            about.start, about.size, event.other, is_sequel = source, size, 0, True
        elif size:
            _move(machine, block, warp, op, lane, home, start, size, not is_sequel)
        is_read = op.action == TO_GLOBAL
        event = emit(machine, block, warp, layout.BULK_READ if is_read else layout.BULK_WRITE, op.pc, 1 << lane)
        about = signal(event, layout.IN_A_GROUP if is_read else key, parity, counter.slot - block.slot, is_sequel)
        about.start, about.size, event.other, is_sequel = start, size, home.slot - block.slot, True
        machine.bulk_work += size // PIECE
    machine.progress += 1


@rare_entry
def copy_in_bulk(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    """`details` is the tensor's number of axes, or 0. Lanes take turns, so that a burst has room for the events."""
    lane = first_lane(lanes)
    for position in range(COORDINATES + op.details if block.tainted else 0):
        blame_unset(machine, block, warp, op.pc, op.operands[position], 1 << lane)
    size = _read_map(machine, warp, op, lane, _map_at(machine.scratch, 0))
    way, detail = _fault(machine, block, warp, op, lane, size)
    if way < 0:
        _copy(machine, block, warp, op, lane, size)
    else:
        misuse(machine, block, warp, op, 1 << lane, way, detail)
    if lanes == 1 << lane:
        return layout.CONTINUE
    park(warp, lanes & lanes - 1, op.pc, op.pc + 1)
    return layout.SWITCH
