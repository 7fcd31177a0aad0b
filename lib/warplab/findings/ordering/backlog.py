"""The events that give order, kept until two accesses conflict. In a kernel of atomics alone, they never do."""

from collections.abc import Callable, Iterator

import numpy as np

from warplab.debugging import note
from warplab.findings.ordering.second_run import SecondRun, can_run_again, copied_bytes, seek_gap
from warplab.gpu.execution import Burst, Execution

LEAST_BYTES = 2**20  # of events, before copies for a second run take their place
COPIED_SHARE = 1 / 4  # the same, against the size of those copies
_MOST_BYTES = 2**27


class Backlog:
    """A long one keeps only the running block's events, and gets those of earlier blocks from a second run."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._may_skip = can_run_again(execution) and not execution.settings.is_plain
        self._start()

    def _start(self) -> None:
        self._older, self._recent, self._bytes = list[np.ndarray](), list[np.ndarray](), 0
        self._again: SecondRun | None = None  # it makes the events between the older and the recent
        self._first_recent_block = 0

    def __bool__(self) -> bool:
        return bool(self._recent)

    @property
    def is_full(self) -> bool:
        return self._bytes > _MOST_BYTES

    def add(self, events: np.ndarray) -> None:
        """After each burst."""
        execution, block = self._execution, self._execution.blocks_done
        # Without fences, a block learns nothing from earlier ones.
        if self._may_skip and (self._again or not execution.has_fences) and block > self._first_recent_block:
            events = events[events["block"] >= block]
            self._recent, self._bytes, self._first_recent_block = [], 0, block
        self._recent.append(events)
        self._bytes += events.nbytes
        may_start = self._may_skip and execution.has_fences and not self._again and self._bytes > LEAST_BYTES
        if may_start and self._bytes > COPIED_SHARE * copied_bytes(execution) and seek_gap(execution):
            self._older, self._recent, self._bytes = self._recent, [events[:0]], 0
            self._again, self._first_recent_block = SecondRun(execution), block

    def take(self, choose: Callable[[Burst], np.ndarray]) -> Iterator[np.ndarray]:
        """In order. `choose` gives the positions of those that are wanted from a burst of the second run."""
        older, again, recent, end = self._older, self._again, self._recent, self._first_recent_block
        self._start()
        yield from older
        if again:
            note("recalled", f"the order that fences gave to {end - again.first_block:,} blocks")
            yield from (burst.events[choose(burst)] for burst in again.bursts(end))
        yield from recent
