"""Loads, stores and atomics of the usual kind: all lanes inside one array, in a block that holds no unset value.

Anything else goes to `access`, whose results this must match exactly. Reads of shared memory are most of a tiled
kernel, so they are spared an event each: equal ones are counted together, and the race checker hears of them only if
their array is written before the next barrier. In a train, only the first read is located.
"""

from warplab.gpu.addresses import FIRST_SHARED_REGION, GENERIC, GLOBAL, SHARED
from warplab.gpu.core.access import lane_address, region_index
from warplab.gpu.core.layout import (
    ACCESS,
    ALL_LANES,
    CONTINUE,
    COUNTED_READ,
    HELD,
    LAST_STORE,
    MAX_HELD,
    NARROW_ADDRESS,
    OPERANDS,
    READS,
    REPORTED,
    REQUESTS,
    SET,
    STRONG,
    WRITES,
    Block,
    Event,
    Machine,
    Op,
    Region,
    Warp,
    event_at,
    region_at,
    train_at,
)
from warplab.gpu.core.native import address, bytes_at, call, entry, first_lane, helper, longs_at
from warplab.gpu.core.rows import (
    add_to_words,
    copy_words,
    fill_words,
    longs_miss,
    words_above,
    words_miss,
    words_not_shifted,
)
from warplab.gpu.core.set_bits import first_unset
from warplab.gpu.core.state import draft_event, emit

_EIGHT_SET = int.from_bytes(bytes([SET] * 8))
_MAP_BYTES_PER_ACCESS = 1024
_WORD = 2**32 - 1


@helper
def _report_held(machine: Machine, block: Block, warp: Warp) -> None:
    """They have had their share of the burst already, so it grows by as many."""
    machine.event_limit += machine.held_count
    for position in range(machine.held_count):
        own = event_at(machine.held, position)
        held = event_at(own.detail, 0)
        event = emit(machine, block, warp, COUNTED_READ, own.pc, held.lanes)
        event.region, event.warp, event.clock, event.sync_clock = held.region, held.warp, held.clock, held.sync_clock
        copy_words(address(event), address(held))
        add_to_words(address(event), ALL_LANES, own.changed)
    machine.held_count = machine.held_arrays = 0
    machine.train_epoch += 1


@helper
def _catch_up(machine: Machine, block: Block) -> None:
    """Nothing before a barrier can race with what comes after it."""
    if machine.shared_block != machine.next_block:
        for index in range(FIRST_SHARED_REGION, FIRST_SHARED_REGION + machine.shared_count):
            region_at(machine.regions, index).set_bytes = 0
    machine.shared_block, machine.shared_phase = machine.next_block, block.barrier_clock
    machine.held_count = machine.held_arrays = machine.written_arrays = 0
    machine.train_epoch += 1


@helper
def _aim(machine: Machine, op: Op, value: int) -> None:
    """Sets the op's window, from one lane's address register. All in it share their high word."""
    op.window_region = region_index(machine, value + op.offset)
    region, high = region_at(machine.regions, op.window_region), value >> 32 << 32
    start = region.start - op.offset - high
    low, last = max(start, 0), min(start + region.size - op.width, _WORD - 1)
    is_usual = (region.space == SHARED or region.space == GLOBAL) and (op.space == GENERIC or op.space == region.space)
    op.window, op.window_offset, op.window_size = high + low, low - start, 0
    if is_usual and -_WORD <= start <= last and low <= last and not region.start & op.width - 1:
        op.window_size = last - low + 1


@helper
def _locate_all(warp: Warp, op: Op, lanes: int, offsets: int) -> bool:
    """As `locate`, but for all of the lanes or none. It works on the low words of addresses, which is quicker."""
    if not op.window_size:
        return False
    row, high, span = warp.registers + op.address, op.window >> 32, op.window_size - 1
    if op.flags & NARROW_ADDRESS:
        misses = words_miss(row, lanes, high, op.window, span, op.window_offset, op.width, offsets)
    else:
        misses = longs_miss(row, lanes, high, op.window, span, op.window_offset, op.width, offsets)
    if lanes != ALL_LANES:
        fill_words(offsets, ~lanes, 0)
    return not misses


@helper
def _is_all_set(region: Region, map_: int) -> bool:
    """Looks a little further each time. Once it is, accesses can leave the map alone."""
    known = region.set_bytes
    end = min(region.size, known + _MAP_BYTES_PER_ACCESS)
    while known + 8 <= end and longs_at(map_ + known)[0] == _EIGHT_SET:
        known += 8
    while region.size - 8 < known < end and bytes_at(map_)[known] == SET:
        known += 1
    region.set_bytes = known
    return known == region.size


@helper
def _count_read(machine: Machine, block: Block, warp: Warp, op: Op, read: Event) -> None:
    lane, same = first_lane(read.lanes), event_at(op.requests, 0)
    if op.requests_burst == machine.burst and same.lanes == read.lanes and same.region == read.region:
        shift = read.offsets[lane] - same.offsets[lane] & _WORD
        if not shift & 3 and not words_not_shifted(address(read), address(same), shift, read.lanes):
            same.detail += 1
            machine.event_limit -= 1  # bursts end where they would if each read were an event
            return
    event = emit(machine, block, warp, REQUESTS, op.pc, read.lanes)
    event.region, event.detail = read.region, 1
    copy_words(address(event), address(read))
    op.requests, op.requests_burst = address(event), machine.burst


@helper
def _lead(machine: Machine, op: Op, read: Event, size: int, data: int, map_: int) -> None:
    """Lets the train follow, if all of its reads lie inside the array too."""
    train, offsets = train_at(machine.trains, op.train), address(read)
    last = size - op.width - train.most
    if last < 0 or words_above(offsets, last) or (train.least and words_above(offsets, -train.least - 1) != ALL_LANES):
        return
    copy_words(address(train), offsets)
    train.epoch, train.data, train.map, train.region = machine.train_epoch, data, map_, read.region
    train.held, train.requests = offsets, op.requests


@entry
def access_quickly(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    if op.leads_train:
        train_at(machine.trains, op.train).epoch = 0
    value = lane_address(warp, op, first_lane(lanes)) - op.offset
    if not 0 <= value - op.window < op.window_size:
        _aim(machine, op, value)
    index = op.window_region
    region, array = region_at(machine.regions, index), 1 << (index & 63)
    is_shared, writes = region.space == SHARED, op.flags & WRITES
    may_be_shared = op.space == SHARED or op.space == GENERIC
    if may_be_shared and (machine.shared_phase != block.barrier_clock or machine.shared_block != machine.next_block):
        _catch_up(machine, block)
    is_spared = is_shared and machine.shared_reads != REPORTED and not op.flags & (WRITES | STRONG)
    if is_shared and machine.shared_reads == HELD:
        is_spared = is_spared and not machine.written_arrays & array
        if machine.held_count == MAX_HELD or (not is_spared and machine.held_arrays & array):
            _report_held(machine, block, warp)
        machine.written_arrays |= 0 if is_spared else array
    event = (
        event_at(machine.held, machine.held_count) if is_spared else draft_event(machine, block, warp, ACCESS, op.pc, 0)
    )
    if block.tainted or (region.spare and writes) or not _locate_all(warp, op, lanes, address(event)):
        if may_be_shared:
            _report_held(machine, block, warp)
            machine.written_arrays = -1
        return call(machine.access, machine, block, warp, op, lanes)

    data, map_, bits = region.data, 0, region.map
    if is_shared:
        data += block.shared
        map_ = data + machine.shared_bytes if machine.tracks_unset else 0
        if map_ and machine.is_alone and (region.set_bytes == region.size or _is_all_set(region, map_)):
            map_ = 0
    elif bits:
        region.set_bytes = first_unset(
            bits, region.set_bytes, min(region.size, region.set_bytes + _MAP_BYTES_PER_ACCESS)
        )
        bits = 0 if region.set_bytes == region.size else bits
    result = call(op.handler, warp.registers, address(op) + OPERANDS, lanes, data, address(event), map_, region.space)
    event.region, event.lanes, event.other = index, lanes, 0
    if bits:
        result |= call(machine.follow_bits, op, event, bits) << 32
    if is_spared:
        event.kind, event.pc, event.warp, event.clock, event.sync_clock = (
            ACCESS,
            op.pc,
            warp.index,
            block.clock,
            warp.sync_clock,
        )
        if machine.watched:
            _count_read(machine, block, warp, op, event)
        if op.leads_train and lanes == ALL_LANES:
            _lead(machine, op, event, region.size, data, map_)
        if machine.shared_reads == HELD:
            event.detail, event.changed = address(event), 0
            machine.held_count += 1
            machine.held_arrays |= array
    else:
        event.changed = result
        machine.event_kinds |= 1 << ACCESS
        machine.event_count += machine.watched
        if writes:
            machine.progress += result & _WORD != 0
            region.is_written = 1
            fill_words(address(warp) + LAST_STORE, lanes, op.pc)
    if op.flags & READS and result >> 32:
        call(op.origin_handler, machine, block, warp, op, event, map_ or bits)
    return CONTINUE


@entry
def follow_train(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    train = train_at(machine.trains, op.train)
    distance, is_usual = op.offset - train.offset, train.epoch == machine.train_epoch and lanes == ALL_LANES
    if is_usual and not block.tainted and machine.held_count < MAX_HELD:
        operands, map_ = address(op) + OPERANDS, train.map + distance if train.map else 0
        result = call(op.handler, warp.registers, operands, lanes, train.data + distance, address(train), map_, SHARED)
        if not result >> 32:  # an unset value is read again, the longer way
            read = event_at(machine.held, machine.held_count)
            if op.counted_with == train.requests and op.requests_burst == machine.burst:
                event_at(op.requests, 0).detail += 1
                machine.event_limit -= 1
            elif machine.watched:
                copy_words(address(read), address(train))
                add_to_words(address(read), ALL_LANES, distance)
                read.lanes, read.region, op.counted_with = lanes, train.region, train.requests
                _count_read(machine, block, warp, op, read)
            read.pc, read.detail, read.changed = op.pc, train.held, distance
            machine.held_count += machine.shared_reads == HELD
            return CONTINUE
    op.counted_with = 0
    return call(machine.access_quickly, machine, block, warp, op, lanes)
