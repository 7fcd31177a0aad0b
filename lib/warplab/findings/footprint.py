"""The exact bytes of global memory that a launch reads and writes, for holding it against other streams."""

import math
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from warplab.findings.byte_sets import ByteSet
from warplab.findings.finding import Step
from warplab.findings.marks import Marks, Site, mark
from warplab.findings.scene import Scene
from warplab.gpu.addresses import PC_BITS
from warplab.gpu.core.layout import ACCESS, BLOCK_SCOPE, STRONG
from warplab.gpu.core.native import address_of
from warplab.gpu.core.records import address_of_record
from warplab.gpu.execution import Burst

Verb = Literal["reads", "writes", "updates"]
_SYSTEM_WIDE = re.compile(r"\.(?:sys|volatile)\b")


@dataclass(frozen=True)
class Touch:
    verb: Verb
    bytes: ByteSet
    array: str  # in the student's words
    step: Step | None = None  # the kernel's line; a copy has none
    is_atomic: bool = False
    is_for_the_host: bool = False  # an atomic of the scope `sys`, or a flag that is polled: the host may use it too

    @property
    def writes(self) -> bool:
        return self.verb != "reads"


class Group(NamedTuple):
    """Of ops in one array."""

    region: int
    pc: int  # the first
    lowest: int  # of that one's offsets
    bytes: ByteSet


class Footprint:
    def __init__(self, scene: Scene, is_watched: np.ndarray, is_followed: np.ndarray) -> None:
        """A flag for each region, and one for each op."""
        self._scene, self._is_watched, self._is_followed = scene, is_watched, is_followed
        self._marks: dict[tuple[int, Hashable], dict[int, Marks]] = {}  # by region and group, and then by shift
        self._sites: dict[int, tuple[Site, Marks]] = {}  # by region and op, in one number

    def _group_of(self, pc: int) -> Hashable:
        """What ops share if their bytes are noted together."""
        return None

    def _site(self, key: int) -> tuple[Site, Marks]:
        if key not in self._sites:
            index, pc = divmod(key, 2**PC_BITS)
            region, width = self._scene.execution.regions[index], int(self._scene.execution.ops["width"][pc])
            shift = math.gcd(width, int(region["start"])).bit_length() - 1
            if shift not in (by_shift := self._marks.setdefault((index, self._group_of(pc)), {})):
                by_shift[shift] = Marks(int(region["size"]), shift)
            self._sites[key] = by_shift[shift].site(width), by_shift[shift]
        return self._sites[key]

    def observe(self, burst: Burst) -> None:
        if not burst.has(ACCESS):
            return
        positions = np.flatnonzero(burst.events["kind"] == ACCESS)
        regions, pcs = burst.events["region"][positions], burst.events["pc"][positions]
        is_wanted = self._is_watched[regions] & self._is_followed[pcs]
        keys, places = np.unique((regions.astype(np.int64) << PC_BITS | pcs)[is_wanted], return_inverse=True)
        used, positions = list(map(self._site, keys.tolist())), positions[is_wanted]
        sites = np.array([address_of_record(site) for site, _ in used], np.int64)[places]
        mark(burst.address, address_of(positions), address_of(sites), sites.size)
        for marks in {marks for _, marks in used} if burst.number > 1 else ():
            marks.tidy()

    def groups(self) -> Iterator[Group]:
        """Only once, in the order of their regions and ops."""
        for key, (site, _) in sorted(self._sites.items()):
            region, pc = divmod(key, 2**PC_BITS)
            if by_shift := self._marks.pop((region, self._group_of(pc)), None):
                yield Group(region, pc, site.lowest, ByteSet.union([marks.take() for marks in by_shift.values()]))


class TouchLog(Footprint):
    def __init__(self, scene: Scene, is_watched: np.ndarray) -> None:
        super().__init__(scene, is_watched, scene.execution.ops["width"] != 0)

    def _group_of(self, pc: int) -> tuple[Verb, Step, bool, bool]:
        scene = self._scene
        is_atomic = bool(scene.execution.ops["flags"][pc] & (STRONG | BLOCK_SCOPE) == STRONG)
        is_for_the_host = is_atomic and bool(_SYSTEM_WIDE.search(scene.execution.program.instructions[pc].opcode))
        return scene.verb(pc), scene.step(pc, ""), is_atomic, is_for_the_host

    def touches(self) -> list[tuple[int, Touch]]:
        """One for each array and line, with the address from which its bytes count."""
        scene, touches = self._scene, []
        for region, pc, lowest, bytes_ in self.groups():
            element, (verb, step, *kinds) = scene.element(region, lowest, pc), self._group_of(pc)
            array = f"{element.kind} `{element.name}`" if element.name else f"a {element.kind}"
            touches.append((int(scene.execution.regions["start"][region]), Touch(verb, bytes_, array, step, *kinds)))
        return touches
