"""Pinned host memory, and the host's own use of it while a GPU may still be at work there."""

import functools
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from warplab.driver.calls import calling_site
from warplab.driver.commands import Site
from warplab.driver.virtual import mistakes
from warplab.driver.virtual.accesses import Access, AccessLog
from warplab.driver.virtual.page_guard import CLOSED, OPEN, READ_ONLY, MakeGuard, PageGuard
from warplab.findings.byte_sets import ByteSet
from warplab.findings.finding import Finding
from warplab.gpu.core.native import address_of

# A system call on a guarded page fails, rather than faults. So in memory that is large enough to be written to a file
# piece by piece, a page is guarded only if all of it is in use.
_SMALL_BYTES = 2**14


@dataclass(eq=False)
class Pinned:
    memory: np.ndarray
    start: int
    guard: PageGuard | None = None


class PinnedMemory:
    def __init__(self, log: AccessLog, guard: MakeGuard | None) -> None:
        self._log, self._guard = log, guard
        self._blocks: list[Pinned] = []
        self._busy: set[Pinned] = set()
        self._races: list[tuple[Pinned, Finding]] = []

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def pin(self, memory: np.ndarray, owns_its_pages: bool) -> None:
        self._blocks.append(block := Pinned(memory, address_of(memory)))
        if self._guard:
            block.guard = self._guard(memory, owns_its_pages, functools.partial(self._touched, block))

    def unpin(self, memory: np.ndarray) -> None:
        """CUDA waits for the GPU before it lets go, so this races with nothing."""
        start = address_of(memory)
        for block in [block for block in self._blocks if block.start == start][-1:]:
            self._blocks.remove(block)
            self._release(block)

    def _release(self, block: Pinned) -> None:
        self._log.forget(block)
        self._busy.discard(block)
        if block.guard:
            block.guard.wanted[:] = OPEN
            block.guard.open()

    def find(self, memory: np.ndarray) -> tuple[Pinned, int] | None:
        """Where it lies. None if it is pageable."""
        start = address_of(memory)
        places = ((block, start - block.start) for block in list(self._blocks))
        return next(((block, at) for block, at in places if 0 <= at <= block.memory.nbytes - memory.nbytes), None)

    def guard(self, accesses: Iterable[Access]) -> None:
        """The host may read what a GPU only reads."""
        pieces: dict[tuple[Pinned, int], list[ByteSet]] = {}
        for block, touch, _ in accesses:
            if isinstance(block, Pinned) and not touch.is_for_the_host:
                pieces.setdefault((block, CLOSED if touch.writes else READ_ONLY), []).append(touch.bytes)
        for (block, level), parts in pieces.items():
            if block.guard:
                block.guard.want(ByteSet.union(parts), level, block.memory.nbytes <= _SMALL_BYTES)
                self._busy.add(block)

    def guard_anew(self, changed: Iterable[Hashable]) -> None:
        for block in self._busy.intersection(changed):
            assert block.guard
            block.guard.wanted[:] = OPEN
            block.guard.open()
            self._busy.discard(block)
            self.guard(self._log.pending(block))

    @contextmanager
    def open_to_the_gpu(self) -> Iterator[None]:
        for block in list(self._busy):
            assert block.guard
            block.guard.open()
        try:
            yield
        finally:
            for block in list(self._busy):
                assert block.guard
                block.guard.arm()

    def host_uses(self, block: Pinned, used: ByteSet, is_write: bool, site: Site) -> bool:
        """Whether that is a race."""
        for access in self._log.pending(block):
            if (is_write or access.touch.writes) and used.bytes_shared_with(access.touch.bytes):
                self._races.append((block, mistakes.with_the_host(access, site)))
                return True
        return False

    def _touched(self, block: Pinned, offset: int, is_write: bool) -> bool:
        """Nothing can be raised from inside a fault, so the finding waits."""
        return not self.host_uses(block, ByteSet.of(offset, 1), is_write, calling_site())

    def take_races(self) -> list[Finding]:
        """What has been reported on is not watched any longer."""
        races, self._races = self._races, []
        for block, _ in races:
            self._release(block)
        return [finding for _, finding in races]
