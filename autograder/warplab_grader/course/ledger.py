"""What warplab knows of each student beyond nbgrader's marks. It is in the gradebook, so one commit has both."""

import datetime

import msgspec
from nbgrader.api import Gradebook
from sqlalchemy import Column, MetaData, String, Table, Text

from warplab_grader.course.settings import CourseError

_VERSION = 1
_TABLE = Table(
    "warplab_ledger",
    MetaData(),
    Column("assignment", String(128), primary_key=True),
    Column("student", String(128), primary_key=True),
    Column("entry", Text, nullable=False),
)


class Subject(msgspec.Struct, frozen=True):
    """What one mark is for."""

    answer: str  # a digest
    points: float
    automatic: float | None


class Mark(msgspec.Struct):
    graded: Subject  # as it was last graded
    marked: Subject  # as it was when a person marked it
    given: str = ""  # a digest of that person's mark and comments


class Entry(msgspec.Struct):
    """Of one student in one assignment."""

    name: str = ""  # as the download has it
    status: str = ""  # empty until they are graded
    notes: list[str] = []
    editions: dict[str, str] = {}  # of each notebook, when it was graded
    marks: dict[str, dict[str, Mark]] = {}  # by notebook and grade id
    due: datetime.datetime | None = None  # an extension, in UTC
    version: int = _VERSION


def _decoded(text: str) -> Entry:
    if (version := msgspec.json.decode(text)["version"]) != _VERSION:
        raise CourseError(f"the gradebook's ledger has version {version}, which needs a newer warplab.")
    return msgspec.json.decode(text, type=Entry)


class Ledger:
    """One assignment's. The caller commits."""

    def __init__(self, gradebook: Gradebook, assignment: str) -> None:
        self._db, self._assignment = gradebook.db, assignment
        self._rows = _TABLE.c.assignment == assignment
        _TABLE.create(self._db.connection(), checkfirst=True)

    def entries(self) -> dict[str, Entry]:
        return {row.student: _decoded(row.entry) for row in self._db.execute(_TABLE.select().where(self._rows))}

    def __getitem__(self, student: str) -> Entry:
        row = self._db.execute(_TABLE.select().where(self._rows, _TABLE.c.student == student)).first()
        return _decoded(row.entry) if row else Entry()

    def __setitem__(self, student: str, entry: Entry) -> None:
        self._db.execute(_TABLE.delete().where(self._rows, _TABLE.c.student == student))
        text = msgspec.json.encode(entry).decode()
        self._db.execute(_TABLE.insert().values(assignment=self._assignment, student=student, entry=text))
