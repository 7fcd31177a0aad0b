"""Finds out whose access left a trace, by a second run.

Shadows start to forget between two blocks. The stamps so far are put aside there. The second run starts from those,
follows only the cells in question, and ends with their last race.
"""

from typing import NamedTuple

import numpy as np

from warplab.debugging import note
from warplab.findings.ordering.fences import Access
from warplab.findings.ordering.scanner import Scanner
from warplab.findings.ordering.second_run import SecondRun, seek_gap
from warplab.findings.ordering.shadow_keeper import Stamps
from warplab.findings.ordering.traces import STAND_INS
from warplab.gpu.core.layout import ACCESS
from warplab.gpu.core.native import address_of
from warplab.gpu.execution import Execution


class _Race(NamedTuple):
    """As much of one as a trace tells."""

    region: int
    offset: int
    earlier_pc: int
    later: Access
    is_apart: bool


def _race_of(region: int, offset: int, earlier: Access, later: Access) -> _Race:
    return _Race(region, offset, earlier.pc, later, earlier.block != later.block)


def _accesses_to(events: np.ndarray, widths: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Clears each lane that covers none of these sorted offsets, and returns the events that still have one."""
    starts = events["offsets"]
    covers = np.searchsorted(offsets, starts) < np.searchsorted(offsets, starts + widths[events["pc"], None])
    events["lanes"] &= np.packbits(covers, axis=1, bitorder="little").view("<u4")[:, 0]
    return events[events["lanes"] != 0]


class Recall:
    def __init__(self, execution: Execution, scanner: Scanner) -> None:
        self._execution, self._scanner = execution, scanner
        self._again: SecondRun | None = None
        self._pasts: dict[int, tuple[int, Stamps]] = {}  # by region, each with the block that came next
        self._answers: dict[_Race, Access | None] = {}

    def after_burst(self) -> None:
        execution, keeper = self._execution, self._scanner.keeper
        if keeper.waiting and seek_gap(execution, STAND_INS):
            for region in sorted(keeper.waiting):
                self._pasts[region] = execution.blocks_done, keeper.start_forgetting(region)
            self._again = self._again or SecondRun(execution)

    def ask(self, region: int, offset: int, earlier: Access, later: Access) -> None:
        """To be called when the race is found."""
        if region in self._pasts and earlier.block < STAND_INS:
            self._answers[_race_of(region, offset, earlier, later)] = None

    def answer(self, region: int, offset: int, earlier: Access, later: Access) -> Access | None:
        """The true earlier access. None if the second run went another way, as it may if it uses an unset register."""
        return self._answers.get(_race_of(region, offset, earlier, later), earlier)

    def look_again(self) -> None:
        """After the launch."""
        if not self._again or not self._answers:
            return
        end = max(race.later.block for race in self._answers) + 1
        note("recalled", f"the earlier threads of {len(self._answers)} races, from blocks before {end:,}")
        offsets = {
            region: np.unique([race.offset for race in self._answers if race.region == region])
            for region in {race.region for race in self._answers}
        }
        for region, wanted in offsets.items():
            self._scanner.keeper.go_back(region, self._pasts[region][1], wanted)
        for burst in self._again.bursts(end):
            for region, wanted in offsets.items():
                events = burst.events
                chosen = (events["kind"] == ACCESS) & (events["region"] == region)
                chosen &= events["block"] >= self._pasts[region][0]
                self._match(region, _accesses_to(events[chosen], self._execution.ops["width"], wanted))

    def _match(self, region: int, events: np.ndarray) -> None:
        for conflicts in self._scanner.conflicts(events, address_of(events)):
            for _, offset, *stamps in conflicts.tolist():
                earlier, later = map(self._scanner.unpack, stamps)
                race = _race_of(region, offset, earlier, later)
                if race in self._answers and not self._answers[race]:
                    self._answers[race] = earlier
