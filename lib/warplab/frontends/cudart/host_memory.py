"""The program's own memory, as the runtime reaches it, and the pages that the two share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from warplab.driver.virtual.page_guard import OPEN, PAGE, RIGHTS, PageGuard, stretches
from warplab.frontends.cudart.allocations import Allocation, Allocations
from warplab.frontends.cudart.link import Link, Unreachable, Verb
from warplab.gpu.core.native import address_of


class _Guard(PageGuard):
    """Over the program's mapping, not ours. It only notes what it wants, and that is sent when the call returns."""

    applied: np.ndarray
    changed: set["_Guard"]
    address = 0  # in the program

    def set(self, first: int, last: int, level: int) -> None:
        self.levels[first:last] = level
        self.changed.add(self)

    def arm(self) -> None:
        self.levels[:] = self.wanted
        self.changed.add(self)

    def open(self) -> None:
        self.set(0, self.levels.size, OPEN)


class HostMemory:
    def __init__(self, link: Link, allocations: Allocations) -> None:
        self._link, self._allocations = link, allocations
        self._guards: dict[int, _Guard] = {}  # by our address
        self._changed: set[_Guard] = set()

    def _shared(self, address: int, size: int) -> np.ndarray | None:
        """The program's view of it may be guarded."""
        if not (found := self._allocations.near(address)) or found.kind == "registered":
            return None
        if found.freed or found.memory is None or not found.holds(address, size):
            raise Unreachable(address)
        return found.view(address, size)

    def read(self, address: int, size: int) -> np.ndarray:
        return self._link.read(address, size) if (view := self._shared(address, size)) is None else view

    def write(self, address: int, data: np.ndarray) -> None:
        if (view := self._shared(address, data.size)) is None:
            self._link.write(address, data)
        else:
            view[:] = data

    def make_guard(self, memory: np.ndarray, owns_its_pages: bool, on_touch: Callable[[int, bool], bool]) -> PageGuard:
        guard = _Guard(memory, owns_its_pages, on_touch)
        guard.applied, guard.changed = guard.levels.copy(), self._changed
        self._guards[address_of(memory)] = guard
        return guard

    def watch(self, memory: np.ndarray, address: int) -> None:
        """0 for memory that the program has no longer."""
        if guard := self._guards.get(address_of(memory)):
            guard.address = address
            if not address:
                del self._guards[address_of(memory)]

    def let_through(self, allocation: Allocation, address: int) -> bool:
        """Whether the fault at that address was a guard's doing."""
        if allocation.memory is None or allocation.freed or not allocation.holds(address, 1):
            return False
        guard = self._guards.get(ours := address_of(allocation.memory))
        return bool(guard and guard.address and guard.let_through(ours + address - allocation.start))

    def apply_guards(self) -> None:
        while self._changed:
            guard = self._changed.pop()
            if guard.address and (levels := guard.levels).size and not np.array_equal(levels, guard.applied):
                for first, last in stretches(levels):
                    self._link.order(
                        Verb.PROTECT, guard.address + first * PAGE, (last - first) * PAGE, RIGHTS[levels[first]]
                    )
                guard.applied[:] = levels

    @contextmanager
    def mirrored(self) -> Iterator[None]:
        """Kernels work on a copy of registered memory. The program waits meanwhile, so it cannot tell."""
        mapped = [item for item in self._allocations if item.mapped_at]
        for item in mapped:
            item.view(item.start, item.size)[:] = self._link.read(item.start, item.size)
        yield
        for item in mapped:
            self._link.write(item.start, item.view(item.start, item.size))
