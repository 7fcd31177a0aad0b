"""Finds the races of a launch, and keeps its shadows within twice the memory of its arrays, if those are large.

A race is a conflict that the `Scanner` finds and no `Ordering` explains. An array whose shadow would be too large is
sifted instead. Its races are found after the launch, by replays that each follow as many cells in doubt as fit.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warplab.debugging import note
from warplab.findings.observer import lanes_of
from warplab.findings.ordering.doubts import Doubts
from warplab.findings.ordering.fences import Ordering
from warplab.findings.ordering.scanner import Scanner
from warplab.findings.scene import Scene
from warplab.forecast import Forecast
from warplab.gpu.checkpoint import Checkpoint
from warplab.gpu.core.layout import ACCESS
from warplab.gpu.core.native import address_of, copy_of
from warplab.gpu.execution import Burst

LEAST_ROOM = 2**24  # bytes. With less, a small array would need many replays to save next to nothing
# What is left for shadows, of twice the arrays' size. An array may have a map of what is set, an eighth as large, and a
# checkpoint copies both. Where a third of the arrays is only read, an index rehearsal may hold copies too.
ROOM_OF_COPIED, ROOM_OF_REST = 0.5, 1.8
_EVENTS_IN_USE = 16


class _Turn(NamedTuple):
    """The moment at which an array was sifted."""

    doubts: Doubts
    burst: Burst
    position: int
    scanner: Scanner
    ordering: Ordering


def _last_used(events: np.ndarray, region: int, widths: np.ndarray) -> np.ndarray:
    """The offsets of all the bytes in its last few accesses."""
    last = events[np.flatnonzero((events["kind"] == ACCESS) & (events["region"] == region))[-_EVENTS_IN_USE:]]
    within = np.arange(widths.max())
    is_used = lanes_of(last)[..., None] & (within < widths[last["pc"], None, None])
    return (last["offsets"][..., None] + within)[is_used]


class Search:
    def __init__(self, scene: Scene) -> None:
        self._execution, self._launch = scene.execution, scene.launch
        self._checkpoint = Checkpoint(scene.execution)
        self._scanner = Scanner(scene.execution, scene.code.hides_threads)
        self._ordering = Ordering(scene.execution, self._checkpoint)
        self._turns: dict[int, _Turn] = {}  # by region

    @functools.cached_property
    def _array_bytes(self) -> int:
        return self._execution.memory.bytes_behind(self._launch.addresses)

    def _room(self) -> int:
        """For shadows, beside a checkpoint."""
        copied = self._checkpoint.copied_bytes
        return max(LEAST_ROOM, int(ROOM_OF_COPIED * copied + ROOM_OF_REST * max(0, self._array_bytes - 1.5 * copied)))

    def races_in(self, burst: Burst) -> Iterator[np.ndarray]:
        """Some at a time, and in order, but for those of sifted arrays."""
        self._ordering.enter(burst)
        for conflicts in self._scanner.conflicts(burst, 0, functools.partial(self._sift, burst)):
            for region, turn in self._turns.items():
                is_sifted = burst.events["region"][conflicts["event"]] == region
                turn.doubts.add(conflicts["offset"][is_sifted])
                conflicts = conflicts[~is_sifted]
            if (races := self._ordering.unordered(conflicts, burst)).size:
                yield races
        self._ordering.leave(burst)
        while self._checkpoint.burst and (region := self._scanner.keeper.largest_beyond(self._room())):
            self._sift(burst, region, burst.events.size)

    def _sift(self, burst: Burst, region: int, position: int) -> None:
        ops, events = self._execution.ops, copy_of(burst.events)
        note("sifted", f"an array of {self._execution.regions['size'][region]:,} bytes")
        doubts = Doubts(self._scanner.keeper, region, ops, _last_used(events[:position], region, ops["width"]))
        kept = burst._replace(events=events, address=address_of(events))
        self._turns[region] = _Turn(doubts, kept, position, self._scanner.fork(), self._ordering.fork())
        self._checkpoint.take()

    def races_in_doubt(self) -> Iterator[tuple[np.ndarray, Burst]]:
        """After the launch."""
        self._scanner.keeper.parts.clear()
        if self._checkpoint.burst:
            yield from self._replays()
            self._execution.drop_copies()

    def _replays(self) -> Iterator[tuple[np.ndarray, Burst]]:
        shares = [(turn, share) for turn in self._turns.values() for share in turn.doubts.share_out(self._room())]
        bursts = self._execution.bursts_done
        forecast = Forecast("Checking for races", bursts)
        for to_come, (turn, share) in reversed(list(enumerate(shares))):
            note("replayed", f"{bursts - self._checkpoint.burst:,} bursts, for {len(share):,} cells in doubt")
            scanner, ordering = turn.scanner.fork(), turn.ordering.fork()
            turn.doubts.follow(share, scanner.keeper)
            replay = self._checkpoint.replay(bursts, is_last=not to_come and not self._ordering.active)
            for burst in itertools.chain([turn.burst], (burst for burst in replay if burst.number > turn.burst.number)):
                ordering.enter(burst)
                for conflicts in scanner.conflicts(burst, turn.position * (burst is turn.burst)):
                    if (races := ordering.unordered(conflicts, burst)).size:
                        yield races, burst
                ordering.leave(burst)
                forecast.update(burst.number, to_come)
