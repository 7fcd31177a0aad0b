"""What the observers share."""

import functools
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.scene import Scene
from warplab.gpu.core.native import Record
from warplab.gpu.execution import Burst

MAX_FINDINGS = 20  # per observer and launch


def thread_of(event: Record) -> int:
    """The first thread that an event is about."""
    lanes = int(event["lanes"])
    return 32 * int(event["warp"]) + (lanes & -lanes).bit_length() - 1


class Observer:
    """Reports each mistake once, at its first sighting, with a count of the others."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._found: dict[Hashable, Finding] = {}
        self._by_cause: dict[Hashable, Finding] = {}

    def observe(self, burst: Burst) -> None:
        raise NotImplementedError

    def findings(self) -> Iterable[Finding]:
        return self._found.values()

    def add(self, cause: Hashable, count: int, describe: Callable[[], Finding]) -> None:
        """`cause` is in the machine's terms, and many may come to the same lines. Each is described once."""
        if cause not in self._by_cause:
            finding = describe()
            finding.count = 0
            key = finding.kind, finding.remedy, frozenset((step.line, step.source) for step in finding.steps)
            if len(self._found) < MAX_FINDINGS:
                self._found.setdefault(key, finding)
            self._by_cause[cause] = self._found.get(key, finding)
        self._by_cause[cause].count += count

    def tally(self, events: np.ndarray, keys: np.ndarray, describe: Callable[[Record], Finding]) -> None:
        """Describes the first of the events with each key, and counts the lanes of them all."""
        if events.size:
            causes, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
            counts = np.bincount(groups, np.bitwise_count(events["lanes"]))
            for group in np.argsort(firsts):
                self.add(causes[group], int(counts[group]), functools.partial(describe, events[firsts[group]]))
