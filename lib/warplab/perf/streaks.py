"""Requests in a row for the very same sectors, as when each thread walks along a row of its own.

While those sectors all have the same stamps, one copy of the stamps stands for them all. It is written back when a
request for other sectors comes.
"""

from warplab.gpu.core.native import address, helper, record_accessor
from warplab.gpu.core.records import LaneInts, Record
from warplab.gpu.core.rows import copy_words, words_not_shifted
from warplab.perf.requests import SECTORS, Pattern
from warplab.perf.reuse import L1_READS, L2_READS, L2_WRITES, count_gap, own_tick, owner_of, renewed, stamps_at

STREAKS = 4  # arrays share them, by their number
_FEWEST_SECTORS = 8  # fewer are as quickly stamped one by one


class Streak(Record):
    sectors: LaneInts  # first, so that the record's address is theirs
    lines: int  # the address of the array's stamps
    first_sector: int
    count: int  # 0 when there is no streak
    halves: int  # of lines: L2 stamps two sectors at once
    is_used: int
    in_l1: int
    in_l2: int
    written: int


streak_at = record_accessor(Streak)


@helper
def goes_on(streak: Streak, lines: int, first_sector: int, pattern: Pattern) -> bool:
    if streak.count != pattern.sector_count or streak.first_sector != first_sector or streak.lines != lines:
        return False
    return not words_not_shifted(address(streak), address(pattern) + SECTORS, 0, (1 << streak.count) - 1)


@helper
def note_again(streak: Streak, writes: int, block: int, tick: int, gaps: int) -> None:
    """As `note_reads`, or `note_write` for each sector. The second sector of a half finds the first one's stamp."""
    owner = owner_of(block)
    before = streak.written if writes else streak.in_l2
    count_gap(gaps, L2_WRITES if writes else L2_READS, before, tick, streak.halves)
    count_gap(gaps, L2_WRITES if writes else L2_READS, max(tick, before), tick, streak.count - streak.halves)
    if writes:
        streak.written = max(tick, before)
    else:
        count_gap(gaps, L1_READS, own_tick(streak.in_l1, owner), tick, streak.count)
    streak.in_l1, streak.in_l2 = renewed(streak.in_l1, owner, tick), max(tick, streak.in_l2)
    streak.is_used = 1


@helper
def end(streak: Streak) -> None:
    in_l1, in_l2, written = streak.in_l1, streak.in_l2, streak.written
    for position in range(streak.count * streak.is_used):
        sector = streak.first_sector + streak.sectors[position]
        line, half = stamps_at(streak.lines, sector >> 2), sector >> 1 & 1
        line.in_l1[sector & 3], line.in_l2[half], line.written[half] = in_l1, in_l2, written
    streak.count = 0


@helper
def begin(streak: Streak, lines: int, first_sector: int, pattern: Pattern) -> None:
    """After a request that was stamped one by one, if it looks as if the next will be like it."""
    is_likely = streak.is_used or (streak.first_sector == first_sector and streak.lines == lines)
    streak.lines, streak.first_sector, streak.is_used = lines, first_sector, 0
    if not is_likely or pattern.sector_count < _FEWEST_SECTORS:
        return
    line, half = stamps_at(lines, first_sector >> 2), first_sector >> 1 & 1
    in_l1, in_l2, written = line.in_l1[first_sector & 3], line.in_l2[half], line.written[half]
    differences, halves, last = 0, 0, -1
    for position in range(pattern.sector_count):
        sector = first_sector + pattern.sectors[position]
        line, half = stamps_at(lines, sector >> 2), sector >> 1 & 1
        differences |= line.in_l1[sector & 3] ^ in_l1 | line.in_l2[half] ^ in_l2 | line.written[half] ^ written
        halves, last = halves + (sector >> 1 != last), sector >> 1
    if not differences:
        streak.count, streak.halves = pattern.sector_count, halves
        streak.in_l1, streak.in_l2, streak.written = in_l1, in_l2, written
        copy_words(address(streak), address(pattern) + SECTORS)
