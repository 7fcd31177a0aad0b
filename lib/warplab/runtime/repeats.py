"""Skips the launches of a timing loop.

A launch is a function of its code, its arguments and device memory. Once one has been seen to leave every byte as it
found it, it must do just the same again, for as long as nothing else changes memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from warplab.debugging import is_plain, note
from warplab.gpu.addresses import region_of
from warplab.gpu.launch import Launch
from warplab.gpu.memory import Memory
from warplab.runtime.launcher import Allowance, Outcome
from warplab.runtime.report import LaunchReport

_REMEMBERED = 256
_COMPARED_BYTES_PER_INSTRUCTION = 2**10  # past this, comparing memory takes longer than running the launch


@dataclass
class _Past:
    conditions: object
    runs: int = 0
    written: Sequence[int] = ()  # regions
    work: float = 0
    report: LaunchReport | None = None
    version: int = -1  # of the memory that it leaves unchanged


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

    def _contents(self, regions: Sequence[int]) -> list[np.ndarray]:
        allocations = filter(None, map(self._memory.allocations.get, regions))
        return [array for item in allocations for array in (item.data, item.map) if array is not None]

    def run(self, launch: Launch, conditions: object, allowance: Allowance, run: Callable[[], Outcome]) -> LaunchReport:
        """`conditions` is all else that its report depends on."""
        memory = self._memory
        if is_plain():
            return run().report
        past = self._past_of(launch, (launch.code, allowance.per_thread, conditions))
        if past.report and past.version == memory.version and past.work <= allowance.total:
            note("reused", f"the last launch of {launch.code.name}")
            allowance.total -= past.work
            return past.report
        # One that keeps changing memory is looked at less and less often.
        arrays, version = self._contents(past.written), memory.version
        is_due = past.runs.bit_count() == 1 or bool(past.report)
        is_watched = is_due and sum(array.size for array in arrays) <= past.work * _COMPARED_BYTES_PER_INSTRUCTION
        copies = [array.copy() for array in arrays] if is_watched else []
        past.runs, past.report = past.runs + 1, None
        report, written, past.work = run()
        # The host can change what is mapped at any time.
        is_watched &= {region_of(start) for start, _ in report.touches}.isdisjoint(memory.mapped_regions)
        is_watched &= not (report.analysis and report.analysis.assembly.program.uses_heap)
        if is_watched and written == past.written and all(map(np.array_equal, arrays, copies)):
            past.report, past.version, memory.version = report, version, version
        past.written = written
        return report
