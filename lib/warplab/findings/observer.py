"""What the observers share."""

import functools
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.scene import Scene
from warplab.gpu.execution import Burst

MAX_FINDINGS = 20  # per observer and launch
When = Literal["always", "with checks", "in the rehearsal"]


def thread_of(event: np.void) -> int:
    """The first thread that an event is about."""
    lanes = int(event["lanes"])
    return 32 * int(event["warp"]) + (lanes & -lanes).bit_length() - 1


def lanes_of(events: np.ndarray) -> np.ndarray:
    """A row of 32 flags for each event."""
    return events["lanes"][:, None] >> np.arange(32, dtype=np.uint32) & 1 == 1


@dataclass
class _Sighting:
    describe: Callable[[], Finding | None]
    rank: int
    count: int = 0


class Observer:
    """Reports each mistake once, with a count. It is put in words after the launch, when all of it has been seen."""

    runs: When = "with checks"  # "always" is for what a GPU would not hide either
    speaks_first = False  # among the observers that give findings of one kind
    follows_shared_reads = False  # whether it needs an ACCESS for each of them

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._sightings: dict[Hashable, _Sighting] = {}

    def observe(self, burst: Burst) -> None:
        raise NotImplementedError

    def identity(self, finding: Finding) -> Hashable:
        """Findings that are equal in this are one mistake."""
        return finding.kind, finding.remedy, frozenset((step.line, step.source) for step in finding.steps)

    def findings(self) -> Iterable[Finding]:
        """Only once: the sightings lead back here, and that cycle would keep the launch's memory."""
        found: dict[Hashable, Finding] = {}
        sightings, self._sightings = self._sightings, {}
        for sighting in sightings.values():
            if finding := sighting.describe():
                finding.count = 0
                found.setdefault(self.identity(finding), finding).count += sighting.count
        return list(found.values())[:MAX_FINDINGS]

    def add(self, cause: Hashable, count: int, describe: Callable[[], Finding | None], rank: int = 0) -> None:
        """`cause` is in the machine's terms. Its first sighting of the highest rank is the one that is described."""
        sighting = self._sightings.setdefault(cause, _Sighting(describe, rank))
        if rank > sighting.rank:
            sighting.describe, sighting.rank = describe, rank
        sighting.count += count

    def tally(self, events: np.ndarray, keys: np.ndarray, describe: Callable[[np.void], Finding]) -> None:
        """Describes the first of the events with each key, and counts the lanes of them all."""
        if events.size:
            causes, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
            counts = np.bincount(groups, np.bitwise_count(events["lanes"]))
            for group in np.argsort(firsts):
                self.add(causes[group], int(counts[group]), functools.partial(describe, events[firsts[group]].copy()))
