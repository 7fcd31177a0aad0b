"""The events that give order, kept until two accesses conflict. In a kernel of atomics alone, they never do."""

import copy
from collections.abc import Callable, Iterator

import numpy as np

from warplab.debugging import note
from warplab.forecast import Forecast
from warplab.gpu.checkpoint import Checkpoint
from warplab.gpu.execution import Burst, Execution

LEAST_BYTES = 2**20  # of events, before a checkpoint takes their place
COPIED_SHARE = 1 / 8  # the same, against the size of its copies
_MOST_REPLAYS = 4  # since each starts from the same checkpoint


class Backlog:
    """A long one keeps no more events, and gets them from a replay."""

    def __init__(self, execution: Execution, checkpoint: Checkpoint) -> None:
        self._execution, self._checkpoint = execution, checkpoint
        self._replays_left = 0 if execution.settings.is_plain else _MOST_REPLAYS
        self._start()

    def _start(self) -> None:
        self._kept, self._bytes = list[np.ndarray](), 0
        self._last_kept = 0  # the burst, if later ones are left to a replay

    def __bool__(self) -> bool:
        return bool(self._kept)

    def fork(self) -> "Backlog":
        other = copy.copy(self)
        other._kept = self._kept.copy()
        return other

    def add(self, events: np.ndarray, burst: Burst) -> bool:
        """After each burst. Returns whether it has room for more."""
        if self._last_kept or not events.size:
            return True
        # Without fences, a block learns nothing from earlier ones.
        if not self._execution.has_fences and len(self._execution.slots) == 1:
            events = events[events["block"] == (block := events["block"][-1])]
            if self._kept and self._kept[-1]["block"][-1] != block:
                self._start()
        self._kept.append(events)
        self._bytes += events.nbytes
        if self._bytes <= LEAST_BYTES or self._bytes <= COPIED_SHARE * self._checkpoint.copied_bytes:
            return True
        if self._replays_left:
            self._checkpoint.take()
            self._last_kept = burst.number
        return bool(self._last_kept)

    def take(self, present: int, choose: Callable[[Burst], np.ndarray]) -> Iterator[np.ndarray]:
        """In order, up to the burst numbered `present`. `choose` gives the positions that are wanted from a replay."""
        kept, missing = self._kept, range(self._last_kept + 1, present) if self._last_kept else range(0)
        self._start()
        yield from kept
        if missing:
            self._replays_left -= 1
            note("replayed", f"{len(missing):,} bursts, for the order that was put off")
            forecast = Forecast("Checking for races", present)
            for burst in self._checkpoint.replay(present):
                if burst.number in missing:
                    yield burst.events[choose(burst)]
                forecast.update(burst.number, 0)
