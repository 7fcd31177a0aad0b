"""Loads, stores and atomics: finds each lane's array, checks its bounds, then lets the handler move the data."""

from warplab.gpu import addresses
from warplab.gpu.addresses import CONST, GENERIC, GLOBAL, LOCAL, PARAM, SHARED, SHARED_BITS
from warplab.gpu.core.layout import (
    ACCESS,
    CONTINUE,
    FAULT,
    IN_CLUSTER,
    LAST_STORE,
    NARROW_ADDRESS,
    OPERANDS,
    READS,
    SILENT,
    WRITES,
    Block,
    Machine,
    Op,
    Region,
    Warp,
    block_at,
    region_at,
)
from warplab.gpu.core.native import address, call, copy_bytes, entry, fill_bytes, first_lane, helper, longs_at, words_at
from warplab.gpu.core.rows import fill_words, locate_longs, locate_words, spread_words
from warplab.gpu.core.state import blame_unset, draft_event

SINK_BYTES = 64
_WATCHED_IDLE_POLLS = 2**14  # past this, a spinning warp has nothing new to tell the observers

_region_of = helper(addresses.region_of)


@helper
def lane_address(warp: Warp, op: Op, lane: int) -> int:
    if op.flags & NARROW_ADDRESS:
        return words_at(warp.registers + op.address)[lane] + op.offset
    return longs_at(warp.registers + op.address)[lane] + op.offset


@helper
def region_index(machine: Machine, target: int) -> int:
    index = _region_of(target)
    return index if index < machine.region_count else 0


@helper
def tag_of(machine: Machine, op: Op, region: Region, target: int) -> int:
    """For an address in the shared memory of another block of the cluster, that block's rank plus 1. Otherwise 0."""
    tag = target - region.start + region.data >> SHARED_BITS
    return tag if op.flags & IN_CLUSTER and region.space == SHARED and 0 < tag <= machine.cluster_blocks else 0


@helper
def keep_original(machine: Machine, region: Region) -> None:
    """Before a write."""
    if region.spare:
        copy_bytes(region.spare, region.data, region.size)
        if region.map:
            copy_bytes(region.spare + region.size, region.map, (region.size >> 3) + 1)
        region.data, region.spare = region.spare if machine.is_rehearsal else region.data, 0


@helper
def locate(warp: Warp, op: Op, region: Region, tag: int, lanes: int, offsets: int) -> int:
    """The lanes that may access `region`. Their offsets into it are written to `offsets`."""
    read_only = region.space == CONST or region.space == PARAM
    wrong_space = op.space != GENERIC and op.space != region.space
    if wrong_space or (read_only and op.flags & WRITES) or region.size < op.width:
        return 0
    row, start, last = warp.registers + op.address, region.start + (tag << SHARED_BITS), region.size - op.width
    if op.flags & NARROW_ADDRESS:
        return locate_words(row, lanes, op.offset, start, last, op.width, offsets)
    return locate_longs(row, lanes, op.offset, start, last, op.width, offsets)


@entry
def access(machine: Machine, block: Block, warp: Warp, op: Op, remaining: int) -> int:
    operands = address(op) + OPERANDS
    if block.tainted:
        first = region_at(machine.regions, region_index(machine, lane_address(warp, op, first_lane(remaining))))
        blame_unset(machine, block, warp, op.pc, op.address, 0 if first.is_math_table else remaining)
    while remaining:  # once, unless the lanes are in different arrays
        lane = first_lane(remaining)
        target = lane_address(warp, op, lane)
        index = region_index(machine, target)
        region = region_at(machine.regions, index)
        event = draft_event(machine, block, warp, ACCESS, op.pc, 0)
        event.region = index
        tag = tag_of(machine, op, region, target)
        lanes = locate(warp, op, region, tag, remaining, address(event))
        data, map_, bits, watched = region.data, 0, region.map, machine.watched and not op.flags & SILENT
        if not lanes >> lane & 1:
            lanes, data, bits, watched = 1 << lane, machine.sink, 0, True
            event.kind, event.detail = FAULT, target
            fill_bytes(address(event), 4 * 32, 0)
            fill_bytes(data, SINK_BYTES, 0)
        elif region.space == SHARED:
            event.other = tag - 1 - block.rank if tag else 0
            data += block_at(machine.blocks, block.slot + event.other).shared
            map_ = data + machine.shared_bytes if machine.tracks_unset else 0
        elif region.space == LOCAL:
            data += warp.stack
            map_ = data + 32 * machine.stack_bytes if machine.tracks_stack else 0
            spread_words(address(event), machine.stack_bytes)
        elif op.flags & WRITES:
            keep_original(machine, region)
            data = region.data
        result = call(op.handler, warp.registers, operands, lanes, data, address(event), map_, region.space)
        event.lanes, event.changed = lanes, result
        if bits:
            result |= call(machine.follow_bits, op, event, bits) << 32
        remaining &= ~lanes
        machine.event_kinds |= 1 << event.kind
        if event.kind == FAULT:
            machine.event_count += 1
        elif op.flags & WRITES and region.space != LOCAL:
            machine.progress += event.changed != 0
            region.is_written = 1
            if region.space == GLOBAL or region.space == SHARED:
                fill_words(address(warp) + LAST_STORE, lanes, op.pc)
        if event.kind == ACCESS and watched:
            spinning = machine.idle_polls > _WATCHED_IDLE_POLLS and machine.seen_progress == machine.progress
            machine.event_count += not spinning
        if block.tainted or (op.flags & READS and result >> 32):
            call(op.origin_handler, machine, block, warp, op, event, map_ or bits)
    return CONTINUE
