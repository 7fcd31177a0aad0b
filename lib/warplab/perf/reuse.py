"""Notes how long ago each piece of global memory was last used, from which `caches` works out the hits.

The virtual GPU runs one warp at a time, and a real one runs a wave of blocks side by side. So time here is
in ticks: a warp's n-th global request is made n ticks after its block's wave began. A warp that comes to data
at an earlier tick than the last one that used it is taken to be in step with that one, and its gap is 0.
"""

from typing import Annotated

from warplab.gpu.core.layout import Event
from warplab.gpu.core.native import address, helper, highest_bit, longs_at, record_accessor
from warplab.gpu.core.records import Items, LaneLongs, Record
from warplab.perf.requests import Pattern

L2_FETCH_BYTES = 64  # what a miss brings from DRAM
GAPS = 42  # a gap of g ticks is counted at g.bit_length(); the last place is for a first use
FIRST_USE = GAPS - 1
L1_READS, L2_READS, L2_WRITES = LEVELS = range(3)

_TICK_BITS = 40
_TICKS = (1 << _TICK_BITS) - 1


class Stamps(Record):
    """For each 128-byte line. A stamp of 0 means never."""

    in_l1: Annotated[Items, "(4,)i8"]  # per sector: the block, and then the tick
    in_l2: Annotated[Items, "(2,)i8"]
    written: Annotated[Items, "(2,)i8"]
    atomic_cycles: int


stamps_at = record_accessor(Stamps)
_IN_L2 = Stamps.offset_of("in_l2") // 8


class SlotClock(Record):
    block: int
    start: int
    longest: int
    ticks: LaneLongs


_slot_clock_at = record_accessor(SlotClock)


class Clock(Record):
    slots: int
    resident_blocks: int
    wave_ticks: int  # how long a wave lasts, or 0 to go by the blocks so far
    blocks: int
    block_ticks: int  # those of each block's busiest warp, summed
    wave: int
    wave_start: int


@helper
def next_tick(clock: Clock, event: Event) -> int:
    slot = _slot_clock_at(clock.slots, event.slot)
    if slot.block != event.block + 1:
        wave = event.block // clock.resident_blocks
        if wave > clock.wave:
            clock.wave = wave
            clock.wave_start = wave * (clock.wave_ticks or clock.block_ticks // max(1, clock.blocks))
        clock.blocks += 1
        slot.block, slot.start, slot.longest = event.block + 1, clock.wave_start, 0
        for warp in range(32):
            slot.ticks[warp] = 0
    slot.ticks[event.warp] += 1
    if slot.ticks[event.warp] > slot.longest:
        slot.longest += 1
        clock.block_ticks += 1
    return slot.start + slot.ticks[event.warp] & _TICKS


@helper
def count_gap(gaps: int, level: int, before: int, tick: int, sectors: int) -> None:
    longs_at(gaps)[level * GAPS + (highest_bit(max(0, tick - before)) if before else FIRST_USE)] += sectors


@helper
def owner_of(block: int) -> int:
    """An SM's L1 is taken to hold only what the same block has used."""
    return (block & 0x3FFFFF) << _TICK_BITS


@helper
def own_tick(stamp: int, owner: int) -> int:
    return stamp ^ owner if stamp ^ owner <= _TICKS else 0


@helper
def renewed(stamp: int, owner: int, tick: int) -> int:
    """A sector's stamp in L1, once this owner has used it."""
    return owner | max(tick, own_tick(stamp, owner))


@helper
def note_reads(lines: int, first_sector: int, pattern: Pattern, block: int, tick: int, gaps: int) -> None:
    """A request's sectors were mostly used last by one and the same request, so equal stamps are counted together."""
    owner = owner_of(block)
    in_l1 = in_l2 = new_l1 = new_l2 = -1
    run_start, count = 0, pattern.sector_count
    for position in range(count):
        sector = first_sector + pattern.sectors[position]
        line = longs_at(address(stamps_at(lines, sector >> 2)))
        own, half = sector & 3, _IN_L2 + (sector >> 1 & 1)
        if line[own] != in_l1 or line[half] != in_l2:
            count_gap(gaps, L1_READS, own_tick(in_l1, owner), tick, position - run_start)
            count_gap(gaps, L2_READS, in_l2, tick, position - run_start)
            in_l1, in_l2, run_start = line[own], line[half], position
            new_l1, new_l2 = renewed(in_l1, owner, tick), max(tick, in_l2)
        line[own], line[half] = new_l1, new_l2
    count_gap(gaps, L1_READS, own_tick(in_l1, owner), tick, count - run_start)
    count_gap(gaps, L2_READS, in_l2, tick, count - run_start)


@helper
def note_write(stamps: Stamps, sector: int, block: int, tick: int, is_atomic: bool, gaps: int) -> None:
    half = sector >> 1
    if is_atomic:  # it passes L1 by
        count_gap(gaps, L2_READS, stamps.in_l2[half], tick, 1)
    else:
        stamps.in_l1[sector] = renewed(stamps.in_l1[sector], owner_of(block), tick)
    count_gap(gaps, L2_WRITES, stamps.written[half], tick, 1)
    stamps.written[half] = max(tick, stamps.written[half])
    stamps.in_l2[half] = max(tick, stamps.in_l2[half])
