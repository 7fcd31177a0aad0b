"""Skips the launches of a timing loop.

A launch is a function of its code, its arguments and device memory. So one that finds every byte as it did before
need not run: it leaves what it left then. Only the arrays that have been written since are compared.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from warplab.debugging import is_plain, note
from warplab.gpu.addresses import region_of
from warplab.gpu.launch import Launch
from warplab.gpu.memory import Allocation, Memory
from warplab.runtime.launcher import Allowance, Outcome
from warplab.runtime.report import LaunchReport

_REMEMBERED, _KEPT_BYTES = 256, 2**30
_COMPARED_BYTES_PER_INSTRUCTION = 2**10  # past this, comparing memory takes longer than running the launch

Contents = dict[int, list[np.ndarray]]  # by region


@dataclass
class _Memo:
    report: LaunchReport
    epoch: int
    version: int  # of the memory that it found
    before: Contents  # of the arrays that the rest of the loop changes
    after: Contents  # of those that it changes itself
    was_used: bool = False

    @property
    def size(self) -> int:
        return sum(array.size for part in (self.before, self.after) for arrays in part.values() for array in arrays)


@dataclass
class _Past:
    conditions: object
    runs: int = 0
    written: Iterable[int] = ()  # regions
    work: float = 0
    version: int = 0  # of the memory that it left
    memo: _Memo | None = None


def _arrays(allocation: Allocation) -> list[np.ndarray]:
    return [array for array in (allocation.data, allocation.map) if array is not None]


def _copied(contents: Contents) -> Contents:
    return {region: [array.copy() for array in arrays] for region, arrays in contents.items()}


class Repeats:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._pasts: dict[object, _Past] = {}

    def _past_of(self, launch: Launch, conditions: object) -> _Past:
        key = launch.module, launch.code.entry, launch.geometry, launch.arguments
        past = self._pasts.pop(key, None)
        self._pasts[key] = past = past if past and past.conditions == conditions else _Past(conditions)
        if len(self._pasts) > _REMEMBERED:
            del self._pasts[next(iter(self._pasts))]
        return past

    def _changed_since(self, version: int) -> list[int]:
        allocations = list(self._memory.allocations.items()) if version != self._memory.version else ()
        return [region for region, item in allocations if item.version > version and item.gpu is not None]

    def _contents(self, regions: Iterable[int]) -> Contents:
        return {region: _arrays(item) for region in regions if (item := self._memory.allocations.get(region))}

    def _holds(self, region: int, contents: Contents) -> bool:
        now = self._contents([region])
        return region in contents and region in now and all(map(np.array_equal, now[region], contents[region]))

    def _replay(self, memo: _Memo) -> bool:
        memory = self._memory
        if memo.epoch != memory.epoch or not all(
            self._holds(each, memo.before) for each in self._changed_since(memo.version)
        ):
            return False
        memo.version, memo.was_used = memory.version, True
        for region, arrays in self._contents(memo.after).items():
            for array, saved in zip(arrays, memo.after[region], strict=True):
                array[:] = saved
            memory.note_change(memory.allocations[region])
        return True

    def _is_pure(self, report: LaunchReport) -> bool:
        """The host can change what is mapped at any time, and the heap keeps its books outside memory."""
        mapped = self._memory.mapped_regions
        sees_the_host = mapped and (report.printed or any(region_of(start) in mapped for start, _ in report.touches))
        return not (sees_the_host or (report.analysis and report.analysis.assembly.program.uses_heap))

    def _make_room(self) -> None:
        kept = 0
        for past in reversed(self._pasts.values()):
            if past.memo and (past.memo.epoch != self._memory.epoch or (kept := kept + past.memo.size) > _KEPT_BYTES):
                past.memo = None

    def run(self, launch: Launch, conditions: object, allowance: Allowance, run: Callable[[], Outcome]) -> LaunchReport:
        """`conditions` is all else that its report depends on."""
        memory = self._memory
        if is_plain():
            return run().report
        past = self._past_of(launch, (launch.code, allowance.per_thread, conditions))
        if past.memo and past.work <= allowance.total and self._replay(past.memo):
            note("reused", f"the last launch of {launch.code.name}")
            allowance.total, past.version = allowance.total - past.work, memory.version
            return past.memo.report
        # One that never finds the same memory twice is looked at less and less often.
        is_due = past.runs.bit_count() == 1 or bool(past.memo and past.memo.was_used)
        moving = self._changed_since(past.version) if is_due else []
        watched = self._contents([*past.written, *moving] if is_due else ())
        size = sum(array.size for arrays in watched.values() for array in arrays)
        is_watched = is_due and size <= min(_KEPT_BYTES / 2, past.work * _COMPARED_BYTES_PER_INSTRUCTION)
        past.runs, past.memo = past.runs + 1, None
        before = _copied(watched) if is_watched else {}
        epoch, version, layout = memory.epoch, memory.version, memory.layout_changes
        report, past.written, past.work = run()
        if memory.layout_changes != layout:  # as for a module's variables, or by the collector
            past.version = memory.version
            return report
        memory.epoch, memory.version = epoch, version
        changed = self._contents(region for region in past.written if not self._holds(region, before))
        for region in changed:
            memory.note_change(memory.allocations[region])
        past.version = memory.version
        if is_watched and changed.keys() <= set(moving) and self._is_pure(report):
            kept = {region: before[region] for region in moving if region in before}
            past.memo = _Memo(report, epoch, version, kept, _copied(changed))
            self._make_room()
        return report
