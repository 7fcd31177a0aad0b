"""Where sets of `facts` are held: in the threads that know them, and at the locations of atomics."""

from typing import NamedTuple

from warplab.findings.ordering.facts import FactSet
from warplab.gpu.core import layout

_ROW_WORDS = 64
_WORD_IN_ROW = 4 * (_ROW_WORDS - 1)  # the bits of an offset that say which


class Knowledge(NamedTuple):
    known: FactSet = 0
    seen: FactSet = 0  # read by an atomic; known from the next fence or barrier on
    released: FactSet = 0  # what a thread's atomics hand on


class Threads:
    """Of a block. The lanes of a warp that have done the same share what they know."""

    def __init__(self) -> None:
        self.level(Knowledge())

    def level(self, knowledge: Knowledge) -> None:
        self._common, self._warps = [(layout.ALL_LANES, knowledge)], dict[int, list[tuple[int, Knowledge]]]()

    def parts(self, warp: int, lanes: int) -> list[tuple[int, Knowledge]]:
        return [(own & lanes, knowledge) for own, knowledge in self._warps.get(warp, self._common) if own & lanes]

    def put(self, warp: int, lanes: int, knowledge: Knowledge) -> None:
        self._warps[warp] = [*self.parts(warp, ~lanes), (lanes, knowledge)]


class Locations:
    """What each carries. One is an owner, an array and an offset. The words of a row share an entry, to save room."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, int, int], list[FactSet]] = {}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def fork(self) -> "Locations":
        other = Locations()
        other._rows = {key: row.copy() for key, row in self._rows.items()}
        return other

    def __getitem__(self, location: tuple[int, int, int]) -> FactSet:
        owner, array, offset = location
        row = self._rows.get((owner, array, offset & ~_WORD_IN_ROW))
        return row[(offset & _WORD_IN_ROW) // 4] if row else 0

    def __setitem__(self, location: tuple[int, int, int], facts: FactSet) -> None:
        owner, array, offset = location
        if (key := (owner, array, offset & ~_WORD_IN_ROW)) not in self._rows:
            self._rows[key] = [0] * _ROW_WORDS
        self._rows[key][(offset & _WORD_IN_ROW) // 4] = facts
