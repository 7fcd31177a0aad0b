"""Asynchronous copies to shared memory.

The data moves at once, but its bytes count as unset until the thread waits for them, and the write is
reported again then. So reading too early shows up as an unset value or as a race.
"""

from warplab.gpu.addresses import SHARED
from warplab.gpu.core.access import lane_address, locate, region_index
from warplab.gpu.core.layout import (
    CONTINUE,
    COPY_GROUP,
    COPY_LANDED,
    IN_FLIGHT,
    MAX_COPIES,
    SET,
    Block,
    Copy,
    Machine,
    Op,
    Warp,
    copy_at,
    op_at,
    region_at,
)
from warplab.gpu.core.native import address, bytes_at, entry, first_lane, helper
from warplab.gpu.core.rows import add_to_words, copy_words
from warplab.gpu.core.state import emit


@helper
def _mark(machine: Machine, block: Block, copy: Copy, lanes: int, before: int, after: int) -> None:
    map_ = bytes_at(block.shared + machine.shared_bytes + region_at(machine.regions, copy.region).data)
    width = op_at(machine.ops, copy.pc).width
    for lane in range(32):
        if lanes >> lane & 1:
            for position in range(copy.offsets[lane], copy.offsets[lane] + width):
                map_[position] = after if map_[position] == before else map_[position]


@entry
def start_copy(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    """Follows the store that did the copying. Copies past MAX_COPIES land at once."""
    store = op_at(machine.ops, op.pc - 1)
    index = region_index(machine, lane_address(warp, store, first_lane(lanes)))
    region = region_at(machine.regions, index)
    if machine.tracks_unset and warp.copy_count < MAX_COPIES and region.space == SHARED:
        copy = copy_at(warp.copies, warp.copy_count)
        warp.copy_count += 1
        copy.lanes = locate(warp, store, region, lanes, address(copy))
        copy.region, copy.pc = index, store.pc
        for lane in range(32):
            copy.groups[lane] = warp.copy_group[lane]
        _mark(machine, block, copy, copy.lanes, SET, IN_FLIGHT)
    return CONTINUE


@entry
def commit_copies(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    add_to_words(address(warp) + COPY_GROUP, lanes, 1)
    return CONTINUE


@entry
def wait_for_copies(machine: Machine, block: Block, warp: Warp, op: Op, lanes: int) -> int:
    kept = 0
    for position in range(warp.copy_count):
        copy, landed = copy_at(warp.copies, position), 0
        for lane in range(32):
            landed |= (warp.copy_group[lane] - copy.groups[lane] > op.count) << lane
        landed &= lanes & copy.lanes
        if landed:
            _mark(machine, block, copy, landed, IN_FLIGHT, SET)
            event = emit(machine, block, warp, COPY_LANDED, copy.pc, landed)
            event.region, event.changed = copy.region, 0
            copy_words(address(event), address(copy))
        if copy.lanes & ~landed:
            keep = copy_at(warp.copies, kept)
            kept += 1
            keep.lanes, keep.region, keep.pc = copy.lanes & ~landed, copy.region, copy.pc
            for lane in range(32):
                keep.offsets[lane], keep.groups[lane] = copy.offsets[lane], copy.groups[lane]
    warp.copy_count = kept
    return CONTINUE
