"""The memory that kernels allocate for themselves. It is one array, so only its ends are checked."""

import copy
from collections import defaultdict

from warplab.gpu.addresses import MAX_REGION_BYTES, round_up

HEAP_BYTES = 2**23  # unless the host asks for another size
_ROOM = 2**28


class Heap:
    """What is freed is used again only once all the room is gone, since its two owners would seem to race."""

    def __init__(self) -> None:
        self.limit, self.start = HEAP_BYTES, 0
        self._sizes: dict[int, tuple[int, int]] = {}  # by address: in all, and against the limit
        self._freed: dict[int, list[int]] = defaultdict(list)  # by size
        self._end = self._used = 0

    @property
    def room(self) -> int:
        return min(MAX_REGION_BYTES, _ROOM + self.limit)

    @property
    def reach(self) -> int:
        """The bytes at its start that have ever been given out."""
        return self._end

    def copy(self) -> "Heap":
        other = copy.copy(self)
        other._sizes = self._sizes.copy()
        other._freed = defaultdict(list, {size: places.copy() for size, places in self._freed.items()})
        return other

    def allocate(self, size: int, is_charged: bool = True) -> int:
        """0 if there is no room."""
        size = round_up(max(1, size), 16)
        if self._used + size * is_charged > self.limit:
            return 0
        if self._end + size <= self.room:
            address, self._end = self.start + self._end, self._end + size
        elif self._freed[size]:
            address = self._freed[size].pop()
        else:
            return 0
        self._sizes[address], self._used = (size, size * is_charged), self._used + size * is_charged
        return address

    def free(self, address: int) -> bool:
        """Whether it was allocated."""
        if address not in self._sizes:
            return not address
        size, charge = self._sizes.pop(address)
        self._freed[size].append(address)
        self._used -= charge
        return True
