"""Makes the notebook that is graded: the released one, with the student's answers and their own cells put in."""

import collections
import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import nbformat
from nbgrader import utils

from warplab_grader.intake.reading import HandedCell
from warplab_grader.running.cells import checked_expression, grade_id, is_test
from warplab_grader.running.statements import Names, parse


@dataclass(frozen=True)
class Rebuilt:
    cells: list[Any]
    answered: int  # how many answer cells differ from the release
    is_recognised: bool  # as a copy of this notebook at all
    flags: list[str] = field(default_factory=list)
    folder: str = ""  # where it lay among the student's files, with a slash after it


def _plain(text: str) -> str:
    return " ".join(text.split())


class _Matching:
    """Places are positions in the released notebook, and numbers are positions in the student's."""

    def __init__(self, released: Sequence[Any], handed: Sequence[HandedCell]) -> None:
        self.released, self.handed, self.flags = released, handed, list[str]()
        self.places: dict[int, int] = {}  # of the handed cells that are released ones
        self.answers: dict[int, int] = {}  # the handed cell that stands in each answer's place
        self._match()
        self.own = [n for n, cell in enumerate(handed) if n not in self.places and cell.text.strip()]

    def _match(self) -> None:
        by_id = {grade_id(cell): place for place, cell in enumerate(self.released) if grade_id(cell)}
        by_text, edited, last = collections.defaultdict(list), collections.defaultdict(list), -1
        for place, cell in enumerate(self.released):
            by_text[_plain(cell.source)].append(place)
        for number, cell in enumerate(self.handed):
            named = next((by_id[name] for name in cell.names if name in by_id), None)
            if same := by_text.get(_plain(cell.text)):
                last = self.places[number] = named if named in same else next((p for p in same if p > last), same[-1])
            elif named is not None and utils.is_solution(self.released[named]) and cell.text.strip():
                edited[named].append(number)
                last = named
        for place, copies in edited.items():
            # As under Run All, the last copy before the check counts.
            chosen = max((n for n in copies if n < self._check_after(place)), default=copies[0])
            self.answers[place], self.places[chosen] = chosen, place
            if len({_plain(self.handed[n].text) for n in copies}) > 1:
                self.flags.append(
                    f"{grade_id(self.released[place])} has differing copies: the last before its check counts"
                )

    def check_of(self, place: int) -> int | None:
        return next((later for later in range(place, len(self.released)) if is_test(self.released[later])), None)

    def _check_after(self, place: int) -> int:
        check = self.check_of(place)
        return max((n for n, other in self.places.items() if other == check), default=len(self.handed))

    def place_before(self, number: int) -> int:
        """The released cell that a cell of the student's own goes in front of."""
        before = max((n for n in self.places if n < number), default=None)
        after = min((n for n in self.places if n > number), default=None)
        start = -1 if before is None else self.places[before]
        end = len(self.released) if after is None else self.places[after]
        return end if end > start or utils.is_solution(self.released[end]) else start + 1

    def _wanted_names(self, place: int) -> Names:
        """What a cell must define to be the answer."""
        given, check = parse(self.released[place].source).sets, self.check_of(place)
        checked = checked_expression(self.released[check]) if check is not None else None
        return Names([checked]) if checked in given else given

    def stray_answer(self, place: int) -> int | None:
        """A cell of the student's own that holds an answer whose cell is blank or gone."""
        if self.released[place].cell_type == "code":
            wanted, opening = self._wanted_names(place), self.released[place].source.split()[:1]
            found = [n for n in self.own if parse(self.handed[n].text).sets & wanted]
            if not wanted and "".join(opening).startswith("%%"):  # such as an empty %%cuda cell
                nearby = (n for n in self.own if place < self.place_before(n) <= (self.check_of(place) or place))
                found = [n for n in nearby if self.handed[n].text.split()[:1] == opening]
            found = [n for n in found if self.handed[n].is_code] or found
            return max((n for n in found if n < self._check_after(place)), default=found[0] if found else None)
        later = min((other for other in self.places.values() if other > place), default=len(self.released))
        prose = (n for n in self.own if not self.handed[n].is_code)
        return next((n for n in prose if self.place_before(n) == later and self._follows(n, place)), None)

    def _follows(self, number: int, place: int) -> bool:
        return any(n < number and other in (place - 1, place) for n, other in self.places.items())


def _own_cell(cell: HandedCell, number: int, is_code: bool) -> Any:
    new = nbformat.v4.new_code_cell if is_code else nbformat.v4.new_markdown_cell
    return new(cell.text, id=f"own-{number}", metadata={"warplab_own": True})


def rebuild(released: Sequence[Any], handed: Sequence[HandedCell]) -> Rebuilt:
    """Nothing but text comes from the student: no output, tag or other metadata."""
    matching, blanks_kept = _Matching(released, handed), set[int]()
    for place, cell in enumerate(released):
        is_open = utils.is_solution(cell) and place not in matching.answers
        if is_open and (number := matching.stray_answer(place)) is not None:
            matching.own.remove(number)
            matching.answers[place] = number
            blanks_kept |= {place} & set(matching.places.values())
    own = collections.defaultdict(list)
    for number in matching.own:
        own[matching.place_before(number)].append(_own_cell(handed[number], number, handed[number].is_code))

    cells = []
    for place, cell in enumerate(map(copy.deepcopy, released)):
        if place in blanks_kept and cell.cell_type == "code":  # it may set constants that the answer uses
            cells.append(nbformat.v4.new_code_cell(cell.source, id=f"blank-{place}"))
        if place in matching.answers:
            cell.source = handed[matching.answers[place]].text
        cells += [*own[place], cell]
    code = {place for place, cell in enumerate(released) if grade_id(cell) and cell.cell_type == "code"}
    has_ids = {name for cell in handed for name in cell.names} & set(filter(None, map(grade_id, released)))
    is_recognised = bool(has_ids or code & {*matching.answers, *matching.places.values()} or not code)
    return Rebuilt(cells + own[len(released)], len(matching.answers), is_recognised, matching.flags)
