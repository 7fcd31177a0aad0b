"""The launch that a picture is of."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warplab.findings.words import WORDS
from warplab.runtime.report import LaunchReport
from warplab.runtime.tracing.rerun import Rerun, rerun
from warplab.views.pictures.picture import NoSuchPicture
from warplab.views.profiled import Profiled
from warplab.views.wording import count_of

BlockIndex = int | tuple[int, ...]
LaunchIndex = int | str | None
Preference = Callable[[LaunchReport], bool]

_LAUNCHES_LISTED = 12


def is_below(value: Any, limit: int) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 0 <= int(value) < limit


def coordinates(number: int, shape: Sequence[int]) -> tuple[int, ...]:
    """x first, and without the axes that the shape does not use."""
    axes = 3 if shape[2] > 1 else 2 if shape[1] > 1 else 1
    return tuple(int(number) // math.prod(shape[:axis]) % shape[axis] for axis in range(axes))


def named(number: int, shape: Sequence[int]) -> str:
    place = coordinates(number, shape)
    return str(place if len(place) > 1 else place[0])


def _position(launches: Sequence[LaunchReport], wanted: LaunchIndex, prefer: Preference) -> int:
    if not launches:
        raise NoSuchPicture("The function launched no kernel, so there is nothing to show.")
    if isinstance(wanted, numbers.Integral) and -len(launches) <= wanted < len(launches):
        return int(wanted) % len(launches)
    if fitting := [position for position, launch in enumerate(launches) if wanted in (None, launch.kernel)]:
        return max(fitting, key=lambda at: (prefer(launches[at]), bool(launches[at].errors), launches[at].seconds))
    listed = ", ".join(f"{number} ({launch.kernel})" for number, launch in enumerate(launches[:_LAUNCHES_LISTED]))
    more = f" and so on to {len(launches) - 1}" if len(launches) > _LAUNCHES_LISTED else ""
    stopped = " Nothing runs after a launch with an error." if launches[-1].errors else ""
    raise NoSuchPicture(f"There is no launch {wanted!r}. Choose from: {listed}{more}.{stopped}")


class Subject:
    def __init__(self, run: Profiled, launch: LaunchIndex, prefer: Preference = bool) -> None:
        self._run, self._index, self._chosen = run, _position(run.launches, launch, prefer), launch is not None
        self.report = run.launches[self._index]
        assert self.report.analysis
        self.analysis, self.kernel, self.geometry = self.report.analysis, self.report.kernel, self.report.geometry
        self.a_block = WORDS[self.analysis.code.language]["block"]

    @property
    def stages(self) -> Mapping[str, Any]:
        """What Triton's compiler made of the kernel: "ttir", "ttgir", "llir" and "ptx". Empty for other languages."""
        return self._run.stages.get(self.analysis.code.ptx[0], {})

    def block_number(self, block: Any) -> int:
        grid, last = self.geometry.grid, self.geometry.blocks - 1
        if is_below(block, last + 1):
            return int(block)
        if isinstance(block, tuple | list) and 0 < len(block) <= 3 and all(map(is_below, block, grid)):
            return sum(int(index) * math.prod(grid[:axis]) for axis, index in enumerate(block))
        places = f", or from {named(0, grid)} to {named(last, grid)} with x first" if grid[0] <= last else ""
        noun = self.a_block
        raise NoSuchPicture(f"{self.kernel} has no {noun} {block!r}. Its {noun}s go from 0 to {last}{places}.")

    def warp_number(self, warp: Any) -> int:
        if not is_below(warp, self.geometry.warps):
            threads = count_of(self.geometry.threads, "thread")
            raise NoSuchPicture(f"There is no warp {warp!r}. A block of {threads} has 0 to {self.geometry.warps - 1}.")
        return int(warp)

    def block_name(self, number: int) -> str:
        return f"{self.a_block} {named(number, self.geometry.grid)}"

    def rerun(self, block: int | None = None, every_op: bool = False, every_event: bool = False) -> Rerun:
        machine, launch, gpu = self._run.just_before(self._index)
        memory, variables = machine.memory, machine.variables_of(launch.module, gpu)
        return rerun(self.analysis, launch, memory, variables, block, self._run.estimate, every_op, every_event)

    @property
    def error_notes(self) -> list[str]:
        return [f"This launch has an error. {finding.title}." for finding in self.report.errors[:1]]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of any trace of this launch should know."""
        notes, launches = self.error_notes, self._run.launches
        if len(launches) > 1 and not self._chosen:
            notes.append(f"This is `launch={self._index}`, of {count_of(len(launches), 'launch')}.")
        if any(launch.estimated for launch in launches[: self._index]):
            notes.append("Earlier launches were only sampled, so the values that they left are not real results.")
        return tuple(notes)
