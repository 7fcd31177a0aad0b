"""A gradebook with its column chosen, and the filling of it."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from warplab_grader.marking.results import GRADED, Result
from warplab_grader.platforms.lms.columns import choose_column, maximum_of
from warplab_grader.platforms.lms.layouts import Kind, Layout, Student, read_layout
from warplab_grader.platforms.lms.matching import Roster
from warplab_grader.platforms.lms.table import (
    BadGradebook,
    Rows,
    as_text,
    number_in,
    read_text,
    restored_id,
    with_decimal_point,
    write_rows,
)

MAX_NAMES_IN_A_REMARK = 10

_CANVAS_MARKERS = {"EX": "is excused", "N/A": "is not assigned this work, or its grades are still anonymous"}


def _listed(names: Sequence[object]) -> str:
    more = len(names) - MAX_NAMES_IN_A_REMARK
    return "; ".join(map(str, names[:MAX_NAMES_IN_A_REMARK])) + (f"; and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class Sheet:
    layout: Layout
    index: int  # of the column that gets the scores
    maximum: float | None

    @property
    def column(self) -> str:
        return self.layout.rows[0][self.index]

    @functools.cached_property
    def _roster(self) -> Roster:
        return Roster(self.layout)

    def name_of(self, submission: str) -> str:
        """Empty unless it surely is one student's."""
        match = self._roster.find(submission)
        return (
            match.students[0].name if len(match.students) == 1 and not (match.remark or match.students[0].group) else ""
        )

    def filled(self, results: Sequence[Result]) -> tuple[bytes, list[str]]:
        """The file to upload, and remarks for the instructor."""
        rows = [list(row) for row in self.layout.rows]
        owned, remarks = self._results_by_row(results)
        written, replaced, untouched = [], [], []
        for student in self.layout.students:
            result, before = owned.get(student.row), rows[student.row][self.index].strip()
            if result is None or result.score is None:
                untouched.append(f"{student}: {result.status}" if result else str(student))
            elif result.status != GRADED and result.score > result.max_score:
                remarks.append(
                    f"{student} has {result.score:g} of {result.max_score:g}, which was not entered: {result.note}."
                )
            elif obstacle := self._obstacle(student, before):
                remarks.append(f"{student} {obstacle}, so the score of {result.score:g} was not entered.")
            else:
                scale = self.maximum / result.max_score if self.maximum and result.max_score else 1
                score = round(result.score * scale, 2)
                rows[student.row][self.index] = f"{score:.2f}"
                written.append(result)
                if before not in ("", "-") and number_in(before) != score:
                    replaced.append(f"{student} had {with_decimal_point(before)}")
                if result.status != GRADED:
                    why = f" ({result.note})" * bool(result.note)
                    remarks.append(f"{student} got {score:g}, but the status is {result.status}{why}. Check it first.")
                if self.layout.kind is Kind.WORKSHEET and self.maximum and not 0 <= score <= self.maximum:
                    remarks.append(f"{student} got {score:g}, which Moodle will skip as out of range.")
                elif result.score > result.max_score:
                    remarks.append(f"{student} got {score:g}, which is more than full marks.")
        if replaced:
            remarks.append(f"Earlier scores were replaced: {_listed(replaced)}.")
        if untouched:
            remarks.append(f"Left as they were, with no score from this run: {_listed(untouched)}.")
        summary = f"Filled {len(written)} of {len(self.layout.students)} rows of {self.column!r}"
        data, omissions = self._for_upload(rows)
        return data, [f"{summary} in the {self.layout.kind.value}.", *self._scaling(written), *remarks, *omissions]

    def _results_by_row(self, results: Sequence[Result]) -> tuple[dict[int, Result], list[str]]:
        roster, remarks = self._roster, []
        claims: dict[int, list[tuple[Result, bool]]] = defaultdict(list)
        for result in results:  # ungraded ones too: a namesake's work makes a row doubtful, whatever it earned
            match = roster.find(result.student)
            if match.remark:
                lost = "" if match.students or result.score is None else f". Enter its {result.score:g} by hand"
                remarks.append(f"{result.student!r} {match.remark}{lost}.")
            for student in match.students:
                claims[student.row].append((result, match.by_name))
        owned = {}
        for student in self.layout.students:
            rivals = claims[student.row]
            best = [result for result, by_name in rivals if not by_name] or [result for result, _ in rivals]
            if len(best) == 1:
                owned[student.row] = best[0]
            if len(rivals) > 1:
                used = f"Only {best[0].student!r} was used" if len(best) == 1 else "None was used"
                names = " and ".join(repr(result.student) for result, _ in rivals)
                remarks.append(f"{names} match the same row, {student}. {used}.")
        return owned, remarks

    def _obstacle(self, student: Student, cell: str) -> str | None:
        if not student.importable:
            return "has no e-mail address, login or ID number in the sheet"
        if student.locked:
            return "has a grade that Moodle says cannot be changed"
        return _CANVAS_MARKERS.get(cell.upper()) if self.layout.kind is Kind.CANVAS else None

    def _scaling(self, written: list[Result]) -> list[str]:
        ours = sorted({result.max_score for result in written if result.max_score} - {self.maximum or 0})
        if self.maximum is None:
            return [f"The sheet states no maximum. Check that the column is out of {points:g}." for points in ours]
        return [f"Scores out of {points:g} were scaled to the sheet's maximum of {self.maximum:g}." for points in ours]

    def _for_upload(self, rows: Rows) -> tuple[bytes, list[str]]:
        layout, header = self.layout, rows[0]
        kept = {0, *layout.settings_rows, *(student.row for student in layout.students if student.importable)}
        table = [row for number, row in enumerate(rows) if number in kept]
        for row in table[1:]:
            for index in layout.id_columns:
                row[index] = restored_id(row[index])
            for column in layout.grades:  # in English, Moodle would read 8,5 as 8
                row[column.index] = with_decimal_point(row[column.index])
        imported = set(layout.imported_text)
        columns = [index for index in range(len(header)) if index not in layout.unsafe_columns]
        safe = ([as_text(row[index], index in imported) for index in columns] for row in table)
        remarks = [
            f"The column {header[index]!r} was left out: its title would run as a formula. Canvas keeps its contents."
            for index in layout.unsafe_columns
        ]
        if strays := [repr(next(filter(str.strip, row))) for number, row in enumerate(rows) if number not in kept]:
            remarks.append(f"Rows that identify no student were left out: {_listed(strays)}.")
        # Excel needs the mark to read UTF-8, but Canvas would not know "LastName" behind one.
        return write_rows(safe, byte_order_mark=header[0] != "LastName"), remarks


def read_gradebook(path: Path, assignment: str, column: str | None = None) -> Sheet:
    """Raises BadGradebook for every fault of the file, so call it before grading. `column` is a header or a part."""
    try:
        layout = read_layout(read_text(path))
        chosen = choose_column(layout, assignment, column)
        return Sheet(layout, chosen.index, maximum_of(chosen, layout.kind))
    except BadGradebook as error:
        raise BadGradebook(f"{path.name}: {error}") from None
