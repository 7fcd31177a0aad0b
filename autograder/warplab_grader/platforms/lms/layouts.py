"""Where each kind of gradebook keeps its students and its grades."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice

from warplab_grader.platforms.lms import vocabulary
from warplab_grader.platforms.lms.table import (
    BadGradebook,
    Rows,
    is_formula,
    number_in,
    rectangular,
    restored_id,
    split_rows,
    squashed,
    with_decimal_point,
)

MAX_TITLE_ROWS = 10
MAX_COLUMNS = 5000
MAX_HEADER_LENGTH = 1000

_CANVAS_HEADERS = ("Student", "LastName", "FirstName", "ID", "SIS User ID", "SIS Login ID", "Integration ID", "Section")
_CANVAS_TOTAL = re.compile(r"(Current|Final|Override) (Score|Points|Grade)")  # its importer skips these
_PARTICIPANT = re.compile(r"(\D{2,40})(\d+)")
_BRACKETED = re.compile(r"(.+)[(\uff08]([^()]+)[)\uff09]", re.DOTALL)


class Kind(Enum):
    CANVAS = "Canvas gradebook"
    WORKSHEET = "Moodle grading worksheet"
    EXPORT = "Moodle gradebook"


@dataclass(frozen=True)
class Student:
    row: int
    name: str
    accounts: list[str]  # logins, e-mail addresses and the institution's ids
    zip_id: str = ""  # the number that this system's zip of submissions has after the name
    alias: str = ""  # what that zip has in place of the name under anonymous grading
    group: str = ""
    locked: bool = False
    importable: bool = True  # one row that Moodle cannot identify aborts its whole import

    def __str__(self) -> str:
        number = self.zip_id or next(iter(self.accounts), "")
        return (self.name or self.alias) + (f" ({number})" if number else "")


@dataclass(frozen=True)
class Column:
    index: int
    title: str
    maximum: str = ""
    may_be_total: bool = False


@dataclass(frozen=True)
class Layout:
    kind: Kind
    rows: Rows  # the header first
    students: list[Student]
    grades: list[Column]
    id_columns: list[int]
    imported_text: list[int]  # columns whose text the importer matches or stores
    settings_rows: list[int] = field(default_factory=list)
    unsafe_columns: list[int] = field(default_factory=list)


def _accounts(row: list[str], columns: list[int]) -> list[str]:
    return [restored_id(row[index]) for index in columns if row[index].strip()]


def _canvas(rows: Rows) -> Layout:
    spelling = {squashed(name): name for name in _CANVAS_HEADERS}
    header = rows[0] = [spelling.get(squashed(text), text) for text in rows[0]]
    id_column = header.index("ID")
    if header[:id_column] not in (["Student"], ["LastName", "FirstName"]) or "Section" not in header:
        raise BadGradebook("Canvas needs the columns from Student to Section as it wrote them. Export it again")
    section = header.index("Section")
    id_columns = [index for index in range(section) if header[index].endswith("ID")]
    students, settings_rows, points = [], [], [""] * len(header)
    for number, row in enumerate(rows[1:], 1):
        name, user_id = ", ".join(row[:id_column]), restored_id(row[id_column])
        if user_id and not user_id.isdecimal():
            raise BadGradebook(f"the ID of {name} is {user_id!r}, not a whole number. Use the file as it was exported")
        if accounts := _accounts(row, id_columns):
            students.append(Student(number, name, accounts, user_id))
        elif squashed(name) == "pointspossible":
            points = row
            settings_rows.append(number)
        elif not squashed(name) and re.search("Manual Posting|Muted", "".join(row)):
            settings_rows.append(number)
    grades, notes = [], []
    for index in range(section + 1, len(header)):
        titled = re.fullmatch(r"(.*)\(\d+\)", header[index], re.DOTALL)
        has_points = number_in(points[index]) is not None
        if _CANVAS_TOTAL.search(header[index]):
            continue
        if has_points or (titled and not points[index].strip()):
            grades.append(Column(index, titled[1] if titled else header[index], points[index]))
        else:
            notes.append(index)
    # Canvas finds a column of notes by its exact title, so a title like a formula cannot be made safe.
    unsafe = [index for index in notes if is_formula(header[index])]
    return Layout(Kind.CANVAS, rows, students, grades, id_columns, notes, settings_rows, unsafe)


def _moodle_account_columns(rows: Rows, before: int) -> list[int]:
    def holds_addresses(index: int) -> bool:
        return 2 * sum("@" in row[index] for row in rows[1:]) >= len(rows) - 1

    return [index for index in range(before) if rows[0][index] in vocabulary.ACCOUNT or holds_addresses(index)]


def _grade_by_place(body: Rows) -> int | None:
    """In any language a worksheet has the grade, then one maximum for everyone, then a word such as Yes."""
    for index in reversed(range(2, min(map(len, body)) - 3)):
        maxima = {number_in(row[index + 1]) for row in body}
        grades_fit = all(not row[index].strip() or number_in(row[index]) is not None for row in body)
        if (
            len(maxima) == 1
            and all(maxima)
            and grades_fit
            and all(squashed(row[index + 2])[:1].isalpha() for row in body)
        ):
            return index
    return None


def _worksheet(rows: Rows) -> Layout:
    header = rows[0]
    found = {number: match for number, row in enumerate(rows) if (match := _PARTICIPANT.fullmatch(row[0].strip()))}
    body = [rows[number] for number in found]
    grade = next(iter(vocabulary.GRADE.columns(header)), None) or _grade_by_place(body)
    maxima = {number_in(cell) for row in body for cell in row[grade + 1 : grade + 2]} - {None} if grade else set()
    if grade is None or len(maxima) != 1:
        raise BadGradebook(
            "it has no grade column followed by one maximum grade. "
            "Set the assignment's grade type to Point, not Scale or None, and download the worksheet again"
        )
    anonymous = grade == 2 or header[1] in vocabulary.STATUS
    id_columns, groups = _moodle_account_columns(rows, grade), vocabulary.GROUP.columns(header[:grade])
    students = [
        Student(
            number,
            "" if anonymous else row[1],
            _accounts(row, id_columns),
            zip_id=match[2],
            alias=match[1].strip(),
            group=row[groups[-1]] if groups else "",
            locked=any(cell in vocabulary.NO for cell in row[grade + 2 : grade + 4]),
        )
        for (number, match), row in zip(found.items(), body, strict=True)
    ]
    for row in body:
        row[grade + 1] = with_decimal_point(row[grade + 1])
    column, feedback = Column(grade, header[grade], f"{maxima.pop():g}"), len(header) - 1
    return Layout(Kind.WORKSHEET, rows, students, [column], [0, *id_columns], [feedback])


def _export(rows: Rows) -> Layout:
    header = rows[0]
    first, last = vocabulary.FIRST_NAME.columns(header), vocabulary.LAST_NAME.columns(header)
    names = [first[0], last[0]] if first and last else [0, 1]
    items = {index: match for index, text in enumerate(header) if (match := _BRACKETED.fullmatch(text))}
    items = {index: match for index, match in items.items() if index not in names}
    id_columns = [index for index in _moodle_account_columns(rows, len(header)) if index not in items]
    students = []
    for number, row in enumerate(rows[1:], 1):
        name_parts, accounts = [row[index].strip() for index in names], _accounts(row, id_columns)
        if all(name_parts) or "@" in "".join(accounts):  # a row of sums has neither
            students.append(
                Student(number, " ".join(name_parts), accounts, importable=bool(accounts or not id_columns))
            )
    known_language = any(match[2] in vocabulary.POINTS for match in items.values())
    grades = []
    for index, match in items.items():
        *activity, title = re.split("[:\uff1a]", match[1], maxsplit=1)  # as in "Assignment: GEMM"
        name, totals = squashed(match[1]), vocabulary.TOTAL.phrases
        total = (name.startswith(totals) or name.endswith(totals)) and "".join(activity) not in vocabulary.ACTIVITY
        cells = {rows[student.row][index].strip() for student in students}
        numeric = all(cell in ("", "-") or number_in(cell) is not None for cell in cells)
        if known_language:
            in_points = match[2] in vocabulary.POINTS
        else:
            in_points = match[2] not in vocabulary.NOT_POINTS and cells != {""}  # only feedback is ever blank
        if in_points and numeric and not total:
            grades.append(Column(index, title, may_be_total=not known_language and not activity))
    exported_at = [] if len(header) - 1 in items else [len(header) - 1]  # the importer wants a whole number there
    return Layout(Kind.EXPORT, rows, students, grades, id_columns + exported_at, [*id_columns, *items])


def _reader_for(rows: Rows) -> Callable[[Rows], Layout] | None:
    """The reader for a table that starts with these rows, if the first is a header that we know."""
    header = [text.strip() for text in rows[0] if text.strip()]
    if not 3 <= len(header) <= MAX_COLUMNS or max(map(len, header)) > MAX_HEADER_LENGTH:
        return None
    names = set(map(squashed, header))
    if {"student", "id"} <= names or {"lastname", "firstname", "id", "section"} <= names:
        return _canvas
    start = rows[0].index(next(filter(str.strip, rows[0])))
    body = [row[start:] for row in rows[1:] if _PARTICIPANT.fullmatch("".join(row[start : start + 1]).strip())]
    if _PARTICIPANT.fullmatch(header[0]) or any(number_in(text) is not None for text in header):
        return None
    if body and ((header[0] in vocabulary.IDENTIFIER and vocabulary.GRADE.columns(header)) or _grade_by_place(body)):
        return _worksheet
    if vocabulary.IDENTIFIER.columns(header[1:]) and vocabulary.GRADE.columns(header):
        raise BadGradebook("its identifier column is not the first. Keep the columns in the order they were exported")
    has_names = bool(vocabulary.FIRST_NAME.columns(header))
    has_addresses = any("@" in cell for row in rows[1:] for cell in row)
    if not any(map(_BRACKETED.fullmatch, header[2:])) or not (has_names or has_addresses):
        return None
    return _worksheet if len(body) == len(rows) - 1 and not has_names else _export


def read_layout(text: str) -> Layout:
    readings = []
    for delimiter in ",;\t:":
        top = list(islice(split_rows(text, delimiter, strict=False), 2 * MAX_TITLE_ROWS))
        for titles in range(min(len(top), MAX_TITLE_ROWS + 1)):
            if reader := _reader_for(top[titles:]):
                readings.append((sum(map(bool, top[titles])), delimiter, titles, reader))
                break
    if not readings:
        raise BadGradebook(
            "it is not a Canvas gradebook, a Moodle grading worksheet or a Moodle gradebook with students in it. "
            "Export one of those as CSV, and keep its header row"
        )
    _, delimiter, titles, reader = max(readings, key=lambda reading: reading[0])
    layout = reader(rectangular(list(split_rows(text, delimiter, strict=True))[titles:]))
    if not layout.students:
        raise BadGradebook("it lists no students. Clear the gradebook's filters and export it again")
    for zip_id, count in Counter(student.zip_id for student in layout.students).items():
        if zip_id and count > 1:
            raise BadGradebook(f"{count} rows have the id {zip_id}. Delete the repeats, or export it again")
    return layout
