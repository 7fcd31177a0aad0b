"""Follows unset values through memory.

Loading one is harmless: compilers hoist loads, and padding is copied around. So the register is only
marked with the load's origin, and the blame falls when the value decides what a thread does, becomes an address,
or is written to global memory.
"""

from warplab.gpu.addresses import GLOBAL, LOCAL, SHARED, STILL_COPYING
from warplab.gpu.core.layout import (
    CARRIED,
    FAULT,
    FIRST_FREE_ROW,
    IN_FLIGHT,
    READS,
    SET,
    UNSET_USED,
    WRITES,
    Block,
    Event,
    Machine,
    Op,
    Region,
    Warp,
    block_at,
    op_at,
    region_at,
)
from warplab.gpu.core.native import bytes_at, entry, fill_bytes, first_lane, helper, longs_at
from warplab.gpu.core.set_bits import bit_at, set_run
from warplab.gpu.core.state import blame_unset, emit, origin_at, origins_of, unset_lanes


@helper
def _carried_origins(machine: Machine, block: Block, warp: Warp, region: Region) -> int:
    if region.space == LOCAL:
        return warp.stack + 2 * 32 * machine.stack_bytes
    return block.shared + 2 * machine.shared_bytes + 8 * region.data


@helper
def _origin(op: Op, region: int, offset: int, size: int, map_: int, in_bits: bool, carried: int) -> int:
    """One set byte is enough: the rest may be a struct's padding, or the unused half of a pair."""
    origin = 0
    for position in range(offset, offset + size if map_ else offset):
        state = bit_at(map_, position) if in_bits else bytes_at(map_)[position] + 0
        if state == CARRIED:
            origin = longs_at(carried)[position]
        elif state != SET:
            origin = origin_at(op.pc, region, offset) | STILL_COPYING * (state == IN_FLIGHT)
        else:
            return 0
    return origin


@entry
def follow_unset(machine: Machine, block: Block, warp: Warp, op: Op, access: Event, map_: int) -> int:
    # The access may be a draft, which the next event overwrites, so at most one is emitted, at the end.
    region, size = region_at(machine.regions, access.region), op.width // op.count
    carried = _carried_origins(machine, block_at(machine.blocks, block.slot + access.other), warp, region)
    atomic, in_bits = op.flags & READS and op.flags & WRITES, region.space != SHARED and region.space != LOCAL
    guilty = blamed = 0
    lanes = access.lanes + 0
    while lanes:
        lane = first_lane(lanes)
        lanes &= lanes - 1
        for element in range(op.count):
            offset = access.offsets[lane] + element * size
            origins = longs_at(origins_of(warp, op.operands[element]))
            if op.flags & READS:
                origin = _origin(op, access.region, offset, size, map_, in_bits, carried)
                origins[lane] = 0 if atomic else origin
                block.tainted |= origins[lane] != 0
                if atomic:
                    origin = origin or longs_at(origins_of(warp, op.operands[1]))[lane]
                    if map_ and in_bits:
                        set_run(map_, offset, offset + size)
                    elif map_:
                        fill_bytes(map_ + offset, size, SET)
            else:
                origin = origins[lane]
            if not origin or not op.flags & WRITES or access.kind == FAULT:
                continue
            if atomic or region.space == GLOBAL:
                guilty |= 1 << lane
                blamed = blamed or origin
            elif map_:
                for position in range(offset, offset + size):
                    bytes_at(map_)[position] = CARRIED
                    longs_at(carried)[position] = origin
    if guilty:
        emit(machine, block, warp, UNSET_USED, op.pc, guilty).detail = blamed
    return 0


@helper
def _end_detour(machine: Machine, warp: Warp, lane: int) -> None:
    start = warp.detour_start[lane]
    for pc in range(start, op_at(machine.ops, start).rejoin):
        op = op_at(machine.ops, pc)
        for result in range(op.results):
            if op.operands[result] >= FIRST_FREE_ROW:
                longs_at(origins_of(warp, op.operands[result]))[lane] = warp.detour_origin[lane]
    warp.on_detour &= ~(1 << lane)


@entry
def follow_guard(machine: Machine, block: Block, warp: Warp, op: Op, active: int) -> int:
    """Runs before an op. An unset guard is blamed, unless all that it decides is some registers' values."""
    lanes = active & warp.on_detour
    while lanes:
        if op_at(machine.ops, warp.detour_start[first_lane(lanes)]).rejoin == op.pc:
            _end_detour(machine, warp, first_lane(lanes))
        lanes &= lanes - 1
    lanes = unset_lanes(warp, op.guard, active & ~warp.on_detour) if op.rejoin else 0
    warp.on_detour |= lanes
    while lanes:
        lane = first_lane(lanes)
        warp.detour_start[lane], warp.detour_origin[lane] = op.pc, longs_at(origins_of(warp, op.guard))[lane]
        lanes &= lanes - 1
    blame_unset(machine, block, warp, op.pc, op.guard, active)
    return 0
