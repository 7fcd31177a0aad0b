"""A fact says that what some threads of a block did before a clock is done. Facts are numbered, and held in sets.

A set is an integer's bits or, past LEAF facts, a tree of those: its height, and the lower and upper halves. Sets share
their branches, so adding a fact to a large one takes little time or room.
"""

import copy
import functools
from array import array
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from warplab.findings.ordering.stamps import Access
from warplab.gpu.core.layout import ALL_LANES

LEAF = 2**10
FactSet: TypeAlias = "int | tuple[int, FactSet, FactSet]"


def set_of(number: int) -> FactSet:
    leaves, bit = divmod(number, LEAF)
    facts: FactSet = 1 << bit
    for height in range(leaves.bit_length()):
        if leaves >> height & 1:
            facts = height + 1, 0, facts
    return facts


def holds(facts: FactSet, number: int) -> bool:
    while not isinstance(facts, int):
        height, lower, upper = facts
        half = LEAF << height - 1
        facts, number = (lower, number) if number < half else (upper, number - half)
    return bool(facts >> number & 1)


def joined(one: FactSet, other: FactSet) -> FactSet:
    """It is one of the two, if that has it all."""
    if one is other or not one or not other:
        return one or other
    if isinstance(one, int):
        if not isinstance(other, int):
            return joined(other, one)
        both = one | other
        return one if both == one else other if both == other else both
    if isinstance(other, int) or other[0] < one[0]:
        lower = joined(one[1], other)
        return one if lower is one[1] else (one[0], lower, one[2])
    if other[0] > one[0]:
        return joined(other, one)
    lower, upper = joined(one[1], other[1]), joined(one[2], other[2])
    return next((old for old in (one, other) if lower is old[1] and upper is old[2]), (one[0], lower, upper))


def union(sets: Iterable[FactSet]) -> FactSet:
    return functools.reduce(joined, {id(facts): facts for facts in sets}.values() or [0])


class _Fact(NamedTuple):
    clock: int
    warps: int  # its threads are these lanes of each of these warps
    lanes: int
    barrier_clock: int  # the whole block is done up to here
    sync_clock: int  # and the next field's warp up to here
    warp: int
    block_scope: bool


class Facts:
    """Blocks mostly make the same ones, so each kind is kept once."""

    def __init__(self) -> None:
        self._kinds, self._places = list[_Fact](), dict[_Fact, int]()
        self._place_of, self._before = array("i"), array("i")  # by number: its kind, and its block's one before
        self._latest, self._cleared = array("i"), 0  # by block, counting those that were cleared too
        self._last_joined: tuple[FactSet, FactSet, FactSet] = 0, 0, 0

    def fork(self) -> "Facts":
        other = copy.copy(self)
        other._place_of, other._before, other._latest = self._place_of[:], self._before[:], self._latest[:]
        return other

    def clear(self) -> None:
        self._cleared += len(self._before)
        del self._place_of[:], self._before[:]

    def _latest_of(self, block: int) -> int:
        """Negative if it has none."""
        return self._latest[block] - self._cleared if block < len(self._latest) else -1

    def add(self, event: np.void, warps: int, lanes: int, block_scope: bool) -> FactSet:
        clocks = int(event["barrier_clock"]), int(event["sync_clock"]), int(event["warp"])
        fact = _Fact(int(event["clock"]), warps, lanes, *clocks, block_scope)
        if fact not in self._places:
            self._places[fact] = len(self._kinds)
            self._kinds.append(fact)
        block, number = int(event["block"]), len(self._before)
        self._latest.extend([-1] * (block + 1 - len(self._latest)))
        self._place_of.append(self._places[fact])
        self._before.append(self._latest_of(block))
        self._latest[block] = self._cleared + number
        return set_of(number)

    def join(self, one: FactSet, other: FactSet) -> FactSet:
        """The lanes of a warp mostly join the same two, and then share the result."""
        if one is not self._last_joined[0] or other is not self._last_joined[1]:
            self._last_joined = one, other, joined(one, other)
        return self._last_joined[2]

    def lanes_done(self, known: FactSet, earlier: Access, for_its_own_block: bool) -> int:
        """Those of the earlier access's warp that a set of facts says have got past its clock."""
        number, warp, lanes = self._latest_of(earlier.block) if known else -1, earlier.thread // 32, 0
        while number >= 0 and lanes != ALL_LANES:
            fact = self._kinds[self._place_of[number]]
            if fact.clock <= earlier.clock:
                break
            is_whole = earlier.clock < fact.barrier_clock or (warp == fact.warp and earlier.clock < fact.sync_clock)
            covered = ALL_LANES if is_whole else fact.lanes * (fact.warps >> warp & 1)
            if covered & ~lanes and (for_its_own_block or not fact.block_scope) and holds(known, number):
                lanes |= covered
            number = self._before[number]
        return lanes
