"""The bytes that unfinished work reads and writes, and which of those new work would race with."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from warplab.driver.commands import Stream
from warplab.driver.virtual.order import Work
from warplab.findings.footprint import Touch

IsOver = Callable[[Stream, int], bool]  # of the work with that tick


class Access(NamedTuple):
    block: Hashable  # an allocation, or a piece of pinned memory
    touch: Touch
    work: Work


class AccessLog:
    def __init__(self) -> None:
        self._blocks: dict[Hashable, dict[Stream, dict[Hashable, Access]]] = {}  # each stream's, oldest first

    def add(self, access: Access) -> None:
        """It replaces one like it in its stream: whatever races with the older one races with this too."""
        earlier = self._blocks.setdefault(access.block, {}).setdefault(access.work.stream, {})
        earlier.pop(key := (access.touch.verb, access.touch.is_atomic, access.touch.bytes), None)
        earlier[key] = access

    def pending(self, block: Hashable, is_over: IsOver = lambda *_: False) -> Iterator[Access]:
        # Of copies, since the collector may free an array at any moment.
        for stream, accesses in list(self._blocks.get(block, {}).items()):
            for access in reversed(accesses.values()):
                if is_over(stream, access.work.tick):
                    break
                yield access

    def races(self, later: Access) -> Iterator[tuple[Access, int]]:
        """Each with the number of bytes that the two share."""
        seen, touch = later.work.end.seen, later.touch
        for earlier in self.pending(later.block, lambda stream, tick: seen.get(stream, 0) >= tick):
            is_safe = earlier.touch.is_atomic and touch.is_atomic and earlier.work.stream.gpu == later.work.stream.gpu
            conflicts = (earlier.touch.writes or touch.writes) and not is_safe
            if conflicts and (shared := touch.bytes.bytes_shared_with(earlier.touch.bytes)):
                yield earlier, shared

    def forget(self, block: Hashable) -> None:
        self._blocks.pop(block, None)

    def settle(self, is_over: IsOver) -> Iterable[Hashable]:
        """Forgets what the host has waited for, and returns the blocks that this changes."""
        changed = set()
        for block, streams in list(self._blocks.items()):
            for stream, accesses in list(streams.items()):
                while accesses and is_over(stream, accesses[oldest := next(iter(accesses))].work.tick):
                    del accesses[oldest]
                    changed.add(block)
                if not accesses:
                    del streams[stream]
            if not streams:
                self.forget(block)
        return changed
