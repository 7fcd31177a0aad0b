"""What each warp of a pipelined kernel knows to be over, as a vector clock that barriers carry from warp to warp.

For each block of the cluster, a vector has four times for each warp, and then the phase of each barrier. Whatever has
a stamp below such a time is over. The lanes of a warp count as one here.
"""

from typing import Annotated

import numpy as np

from warplab.gpu.core import layout
from warplab.gpu.core.layout import Event, event_at, op_at, signal_at
from warplab.gpu.core.native import (
    address,
    address_of,
    fill_bytes,
    helper,
    rare_entry,
    record_accessor,
    sparse_zeros,
    words_at,
)
from warplab.gpu.core.records import Items, LaneInts, Record
from warplab.gpu.execution import Execution
from warplab.ptx_reader.errors import UnsupportedPtx

MOST_BARRIERS = 256  # of one block

# Of a warp: its accesses; those of them that a proxy fence has followed; its groups of bulk copies; and of wgmmas.
ACCESSES, FENCED, COPIES, PRODUCTS, BARRIERS = range(5)


class SlotClocks(Record):
    block: int  # plus 1
    barrier_count: int
    most_barriers: int  # in the cluster's first slot: of any of its blocks
    copy_groups: LaneInts  # that each warp has committed
    product_groups: LaneInts
    keys: Annotated[Items, f"({MOST_BARRIERS},)i4"]
    parities: Annotated[Items, f"({MOST_BARRIERS},)i4"]
    phases: Annotated[Items, f"({MOST_BARRIERS},)i4"]


class Clocks(Record):
    ops: int
    slots: int
    vectors: int  # for each slot: its warps', and for each barrier that of the phase in hand and that of those before
    vector_bytes: int
    warps: int
    cluster_blocks: int
    has_overflowed: int


slot_clocks_at, clocks_at = record_accessor(SlotClocks), record_accessor(Clocks)


@helper
def _vector(clocks: Clocks, slot: int, index: int) -> int:
    return clocks.vectors + (slot * (clocks.warps + 2 * MOST_BARRIERS) + index) * clocks.vector_bytes


@helper
def component(clocks: Clocks, kind: int, index: int, slot: int) -> int:
    return (kind * clocks.warps + index) * clocks.cluster_blocks + slot % clocks.cluster_blocks


@helper
def time_known(clocks: Clocks, slot: int, warp: int, place: int) -> int:
    return words_at(_vector(clocks, slot, warp))[place] + 0


@helper
def _join(clocks: Clocks, slot: int, target: int, source: int) -> None:
    barriers = slot_clocks_at(clocks.slots, slot - slot % clocks.cluster_blocks).most_barriers
    mine, theirs = words_at(target), words_at(source)
    for place in range((BARRIERS * clocks.warps + barriers) * clocks.cluster_blocks):
        mine[place] = max(mine[place], theirs[place])


@helper
def barrier_of(clocks: Clocks, event: Event) -> int:
    """The number of the one that an event is about, once it is in the phase that the event says."""
    about = signal_at(address(event), 0)
    slot = event.slot + about.home
    home, number = slot_clocks_at(clocks.slots, slot), 0
    while number < home.barrier_count and home.keys[number] != about.key:
        number += 1
    if number == MOST_BARRIERS:
        clocks.has_overflowed = 1
        return 0
    arriving, released = (
        _vector(clocks, slot, clocks.warps + 2 * number),
        _vector(clocks, slot, clocks.warps + 2 * number + 1),
    )
    if number == home.barrier_count:
        home.barrier_count += 1
        home.keys[number], home.parities[number], home.phases[number] = about.key, about.parity, 0
        first = slot_clocks_at(clocks.slots, slot - slot % clocks.cluster_blocks)
        first.most_barriers = max(first.most_barriers, home.barrier_count)
        fill_bytes(arriving, 2 * clocks.vector_bytes, 0)
    if home.parities[number] != about.parity and event.kind != layout.BARRIER_MADE:
        home.phases[number] += 1
        _join(clocks, slot, released, arriving)
        words_at(released)[component(clocks, BARRIERS, number, slot)] = home.phases[number]
    home.parities[number] = about.parity
    return number


@helper
def start_cluster(clocks: Clocks, event: Event) -> bool:
    """Whether the event is the first of its cluster."""
    if slot_clocks_at(clocks.slots, event.slot).block == event.block + 1:
        return False
    own = event.slot % clocks.cluster_blocks
    for rank in range(clocks.cluster_blocks):
        slot = slot_clocks_at(clocks.slots, event.slot - own + rank)
        slot.block, slot.barrier_count, slot.most_barriers = event.block - own + rank + 1, 0, 0
        for warp in range(32):
            slot.copy_groups[warp] = slot.product_groups[warp] = 0
        fill_bytes(_vector(clocks, event.slot - own + rank, 0), clocks.warps * clocks.vector_bytes, 0)
    return True


@helper
def _raise_to(vector: int, place: int, time: int) -> None:
    words_at(vector)[place] = max(words_at(vector)[place] + 0, time)


@rare_entry
def follow(clocks_address: int, event_address: int) -> int:
    clocks, event = clocks_at(clocks_address, 0), event_at(event_address, 0)
    start_cluster(clocks, event)
    kind, slot, warp = event.kind, event.slot + 0, event.warp + 0
    own, state = _vector(clocks, slot, warp), slot_clocks_at(clocks.slots, slot)
    if kind in (layout.BARRIER_MADE, layout.ARRIVED, layout.PASSED):
        home = slot + signal_at(event_address, 0).home
        arriving = _vector(clocks, home, clocks.warps + 2 * barrier_of(clocks, event))
        if kind == layout.PASSED:
            _join(clocks, slot, own, arriving + clocks.vector_bytes)
        elif kind == layout.ARRIVED:
            _join(clocks, slot, arriving, own)
            _raise_to(arriving, component(clocks, ACCESSES, warp, slot), event.clock + 0)
    elif kind == layout.PROXY_FENCE:
        for place in range(clocks.warps * clocks.cluster_blocks):
            _raise_to(own, component(clocks, FENCED, 0, 0) + place, words_at(own)[place] + 0)
        _raise_to(own, component(clocks, FENCED, warp, slot), event.clock + 0)
    elif kind == layout.COPIES_COMMITTED:
        state.copy_groups[warp] += 1
    elif kind == layout.PRODUCTS_COMMITTED:
        state.product_groups[warp] += 1
    elif kind == layout.COPIES_AWAITED:
        _raise_to(
            own, component(clocks, COPIES, warp, slot), state.copy_groups[warp] - op_at(clocks.ops, event.pc).count
        )
    elif kind == layout.PRODUCTS_AWAITED:  # a wgmma is over for all of its warps together
        done = state.product_groups[warp] - op_at(clocks.ops, event.pc).count
        _raise_to(own, component(clocks, PRODUCTS, warp & -4, slot), done)
    return 0


@rare_entry
def knows_of(clocks_address: int, slot: int, warp: int, block: int, other_warp: int, clock: int) -> int:
    """Whether a warp knows that an access is over."""
    clocks = clocks_at(clocks_address, 0)
    rank = block - (slot_clocks_at(clocks.slots, slot - slot % clocks.cluster_blocks).block - 1)
    is_near = 0 <= rank < clocks.cluster_blocks
    return is_near and time_known(clocks, slot, warp, component(clocks, ACCESSES, other_warp, rank)) > clock


class VectorClocks:
    def __init__(self, execution: Execution) -> None:
        warps, together, slots = execution.geometry.warps, execution.geometry.cluster_blocks, execution.slot_limit
        length = (BARRIERS * warps + MOST_BARRIERS) * together
        self._vectors = sparse_zeros(slots * (warps + 2 * MOST_BARRIERS) * length, np.uint32)
        self._slots, self._state = sparse_zeros(slots, SlotClocks.dtype), np.zeros(1, Clocks.dtype)
        self._state[0] = *map(address_of, (execution.ops, self._slots, self._vectors)), 4 * length, warps, together, 0
        self.address = address_of(self._state)

    def learn_from(self, other: "VectorClocks", slots: int) -> None:
        """Only so many slots are in use."""
        self._slots[:slots] = other._slots[:slots]
        known = np.flatnonzero(other._vectors[: slots * self._vectors.size // self._slots.size])
        self._vectors[known] = other._vectors[known]

    def require_room(self) -> None:
        if self._state["has_overflowed"][0]:
            raise UnsupportedPtx(f"more than {MOST_BARRIERS} barriers in one block, with its checks on", 1)
