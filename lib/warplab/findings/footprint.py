"""The exact bytes of global memory that a launch reads and writes, for holding it against other streams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from warplab.findings.finding import Step
from warplab.findings.observer import lanes_of
from warplab.findings.scene import Scene
from warplab.gpu.addresses import OFFSET_BITS, PC_BITS
from warplab.gpu.core.layout import ACCESS, BLOCK_SCOPE, STRONG
from warplab.gpu.execution import Burst

Verb = Literal["reads", "writes", "updates"]
_LOOSE_RANGES = 2**16  # that may gather before they are merged


def _joined(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, with those that touch made one."""
    by_start = np.argsort(starts, kind="stable")
    starts, reach = starts[by_start], np.maximum.accumulate(ends[by_start])
    gaps = starts[1:] > reach[:-1]
    return starts[np.r_[True, gaps]], reach[np.r_[gaps, True]]


class Ranges:
    """Of bytes: at least one, sorted and apart."""

    def __init__(self, starts: np.ndarray, ends: np.ndarray) -> None:
        self.starts, self.ends = starts, ends
        self._low, self._high = int(starts[0]), int(ends[-1])

    @classmethod
    def of(cls, start: int, size: int) -> Self:
        return cls(np.array([start]), np.array([start + size]))

    @classmethod
    def union(cls, parts: Sequence[Self]) -> Self:
        return cls(*_joined(*map(np.concatenate, zip(*((part.starts, part.ends) for part in parts), strict=True))))

    def __hash__(self) -> int:
        return hash((self._low, self._high, self.starts.size))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Ranges)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.ends, other.ends)
        )

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def moved(self, offset: int) -> "Ranges":
        return Ranges(self.starts + offset, self.ends + offset) if offset else self

    def bytes_shared_with(self, other: "Ranges") -> int:
        if self._low >= other._high or other._low >= self._high:
            return 0
        return self.size + other.size - Ranges.union([self, other]).size


@dataclass(frozen=True)
class Touch:
    verb: Verb
    ranges: Ranges
    array: str  # in the student's words
    step: Step | None = None  # the kernel's line; a copy has none
    is_atomic: bool = False

    @property
    def writes(self) -> bool:
        return self.verb != "reads"


class Footprint:
    """Each range is kept as a region, an op and an offset in one number, so that one sort serves all."""

    def __init__(self, is_watched: np.ndarray) -> None:
        """A flag for each region."""
        self._is_watched = is_watched
        self._scene: Scene | None = None
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        self._room = _LOOSE_RANGES

    def observe(self, scene: Scene, burst: Burst) -> None:
        events, self._scene = burst.events, scene
        events = events[(events["kind"] == ACCESS) & self._is_watched.take(events["region"], mode="clip")]
        if not events.size:
            return
        sites = (events["region"].astype(np.uint64) << PC_BITS | events["pc"].astype(np.uint64)) << OFFSET_BITS
        lanes, widths = lanes_of(events), scene.execution.ops["width"][events["pc"]].astype(np.uint64)
        starts = (sites[:, None] + events["offsets"])[lanes]
        ends = starts + widths.repeat(np.bitwise_count(events["lanes"]))
        gaps = (starts[1:] > ends[:-1]) | (starts[1:] < starts[:-1])  # most lanes carry on where the last one ended
        self._parts.append((starts[np.r_[True, gaps]], ends[np.r_[gaps, True]]))
        self._room -= self._parts[-1][0].size
        if self._room < 0:
            self._room = _LOOSE_RANGES + self._merge()[0].size

    def _merge(self) -> tuple[np.ndarray, np.ndarray]:
        self._parts = [_joined(*map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def _by_site(self) -> Iterator[tuple[int, int, Ranges]]:
        starts, ends = self._merge()
        sites, firsts = np.unique(starts >> OFFSET_BITS, return_index=True)
        offsets = (np.split((edges % 2**OFFSET_BITS).astype(np.int64), firsts[1:]) for edges in (starts, ends))
        for site, *edges in zip(sites.tolist(), *offsets, strict=True):
            yield site >> PC_BITS, site % 2**PC_BITS, Ranges(*edges)

    def touches(self) -> list[tuple[int, Touch]]:
        """One for each array and line, with the address from which its ranges count."""
        if not (self._parts and (scene := self._scene)):
            return []
        groups: dict[tuple[int, Verb, Step, bool], tuple[int, list[Ranges]]] = {}
        for region, pc, ranges in self._by_site():
            is_atomic = bool(scene.execution.ops["flags"][pc] & (STRONG | BLOCK_SCOPE) == STRONG)
            groups.setdefault((region, scene.verb(pc), scene.step(pc, ""), is_atomic), (pc, []))[1].append(ranges)
        touches = []
        for (region, verb, step, is_atomic), (pc, parts) in groups.items():
            element = scene.element(region, parts[0].starts[0], pc)
            array = f"{element.kind} `{element.name}`" if element.name else f"a {element.kind}"
            touch = Touch(verb, Ranges.union(parts), array, step, is_atomic)
            touches.append((int(scene.execution.regions["start"][region]), touch))
        return touches
