"""Gives the shadows of a launch their memory, and remakes one whose cells prove too large."""

from collections.abc import Iterator

import numpy as np

from warplab.findings.ordering import shadows
from warplab.findings.ordering.shadows import (
    GROUP,
    PLANES,
    SHAPE_WORDS,
    Shadow,
    cells_of,
    drop_last_place,
    is_unused,
    planes_in_use,
    shadow_at,
)
from warplab.findings.ordering.stamps import stamps_of
from warplab.gpu.core.native import address_of, entry, give_back, longs_at, sparse_zeros
from warplab.gpu.execution import Execution

LEAST_LIMIT = 2**13  # groups in the pool
LEAST_SHAPES = 2**10
GROUPS_AT_A_TIME = 2**11  # that are carried over
_GROUPS_GIVEN_BACK = 2**15  # at a time
_MOST_SHAPES = 2**14
_BYTES_PER_POOLED = 1024  # of a large array. A group in the pool takes 64 for each plane
_SIEVE_BITS = 3  # for each cell

Parts = dict[str, np.ndarray]


def set_fields(shadow: np.void, **values: int) -> None:
    for name, value in values.items():
        shadow[name] = value


def lay_out(shadow: np.void, **words: int) -> Parts:
    """Zeros for some of its fields to point to. Only what is written takes memory."""
    memory, parts = sparse_zeros(sum(words.values()), np.int64), Parts()
    start = address_of(memory)
    for name, count in words.items():
        shadow[name], parts[name], memory, start = start, memory[:count], memory[count:], start + 8 * count
    return parts


def drain(old: np.void, parts: Parts) -> Iterator[tuple[int, int]]:
    """The start and the end of each stretch of its groups. Their memory is soon given back, but for the pool."""
    groups = int(old["groups"])
    for start in range(0, groups, GROUPS_AT_A_TIME):
        yield start, (end := min(start + GROUPS_AT_A_TIME, groups))
        if not end % _GROUPS_GIVEN_BACK:
            for plane in (*parts["summaries"].reshape(PLANES, -1), parts["shape_numbers"].view(np.uint16)):
                give_back(plane[:end])


def _bytes_at_most(shadow: np.void) -> int:
    if shadow["find"]:
        return int(shadow["size"] >> shadow["unit_shift"]) * _SIEVE_BITS // 8
    planes = 1 + 2 * bool(shadow["was_read"]) + 2 * bool(shadow["atomic_flags"])
    group_bytes = 8 * (1 if shadow["is_lean"] else planes) + 2  # its summaries, and the number of its shape
    return int(shadow["groups"] * group_bytes + shadow["pooled"] * 8 * GROUP * planes)


@entry
def _carry_over(old_address: int, new_address: int, start: int, end: int) -> int:
    """Gives the stamps of each cell in these old groups to the new cells inside it."""
    old, new = shadow_at(old_address, 0), shadow_at(new_address, 0)
    steps, pooled = old.shift - new.shift, old.pooled
    for group in range(start, end):
        last = 0 if is_unused(old, group) else min((group + 1) << steps, new.groups)
        for part in range(group << steps, last):
            source, target = longs_at(cells_of(old, group)), longs_at(cells_of(new, part))
            for plane in range(planes_in_use(old)):
                for cell in range(GROUP):
                    parent = GROUP * part + cell >> steps & GROUP - 1
                    target[plane * GROUP * new.groups + cell] = source[plane * GROUP * old.groups + parent]
        if old.pooled > pooled:
            drop_last_place(old)
    return 0


class ShadowKeeper:
    """There is a shadow for each region, and then one for each slot and shared array."""

    def __init__(self, execution: Execution) -> None:
        count = execution.regions.size + execution.slot_limit * len(execution.program.shared_arrays)
        self.shadows, self.parts = np.zeros(count, Shadow.dtype), dict[int, Parts]()
        self._large: set[int] = set()  # those with more groups than the pool may hold, but for the heap's
        self._execution, self._thread_shift = execution, stamps_of(execution).thread_shift

    def address(self, index: int) -> int:
        return address_of(self.shadows[index:])

    def refine(self, index: int, size: int, shift: int) -> None:
        """For an array of `size` bytes, in cells of `1 << shift`."""
        shadow = self.shadows[index]
        if shadow["ranks"]:
            places = self.parts[index]["pool"].reshape(-1, 1 << shadow["shift"] - shadow["fine_shift"])
            for part in range(1, places.shape[1]):
                places[:, part] = places[:, 0]
        if shadow["find"]:
            shadow["shift"] = shift
            return
        old, old_parts = self.shadows[index : index + 1].copy(), self.parts.get(index)
        self._start_groups(index, size, shift)
        for start, end in drain(old[0], old_parts) if old_parts else ():
            _carry_over(address_of(old), self.address(index), start, end)
            if shadow["pooled"] > shadow["limit"]:
                shadows.pack(self.address(index))

    def _start_groups(self, index: int, size: int, shift: int) -> None:
        shadow, groups = self.shadows[index], -(-size // (GROUP << shift))
        keeps_all = self._execution.settings.is_plain or index >= self._execution.regions.size
        limit = groups if keeps_all else max(LEAST_LIMIT, size // _BYTES_PER_POOLED)
        shape_count = min(max(LEAST_SHAPES, 1 << (limit // 16).bit_length()), _MOST_SHAPES)
        set_fields(shadow, size=size, groups=groups, shift=shift, thread_shift=self._thread_shift)
        set_fields(shadow, pooled=0, limit=limit, shape_count=shape_count, is_lean=shift < 2 and groups > limit)
        if groups > limit and index not in self._execution.memory.heap_regions:
            self._large.add(index)
        self.parts[index] = lay_out(
            shadow,
            pool=PLANES * GROUP * groups,
            summaries=PLANES * groups,
            owners=-(-groups // 2),
            shape_numbers=-(-groups // 4),
            shapes=shape_count * SHAPE_WORDS * (groups > limit),
        )

    def make_room(self, index: int) -> bool:
        """Whether that leaves enough."""
        shadows.pack(self.address(index))
        return bool(2 * self.shadows[index]["pooled"] <= self.shadows[index]["limit"])

    def largest_beyond(self, room: int) -> int:
        """If the shadows of large arrays could take more than this, the largest that is in groups. Otherwise 0."""
        large = {index: self.shadows[index] for index in self._large}
        sizes = {index: _bytes_at_most(shadow) for index, shadow in large.items()}
        grouped = [index for index, shadow in large.items() if not shadow["find"]]
        return max(grouped, key=sizes.__getitem__, default=0) if sum(sizes.values()) > room else 0
