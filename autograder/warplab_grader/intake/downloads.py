"""Sorts a download into each student's files: from Canvas, from Moodle, or laid out as STUDENT/*.ipynb."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from warplab_grader.intake.archives import Entry, folder_entries, zip_entries
from warplab_grader.intake.handins import uploaded
from warplab_grader.intake.reading import Unreadable

MAX_CLASS_BYTES = 8 * 2**30

# The work of Moodle's default group has no number.
_MOODLE = re.compile(r"(?P<student>.+?)_assignsubmission_(?:file|onlinetext|[a-z]+)_?(?P<file>.*)", re.DOTALL)
_UPLOAD = r"_(?P<upload>\d+)_(?P<file>.+)"
_CANVAS = re.compile(rf"(?P<name>.*?)_(?P<late>LATE_|late_)?(?P<user>\d+){_UPLOAD}")
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?(?P<name>anon)_(?P<user>[A-Za-z0-9]{{5}}){_UPLOAD}")
_CANVAS_TEXT = re.compile(r"(?P<name>.*?)_(?:LATE_|late_)?(?P<user>\d+)_(?:text|link)\.html")
_NAME_OF_A_CLASS = re.compile("submi(ssion|tted)|download|^class$", re.IGNORECASE)
_LAYOUT = "Give a zip from Canvas or Moodle, or lay the submissions out as STUDENT/*.ipynb"


@dataclass
class Handin:
    student: str
    entries: list[Entry] = field(default_factory=list)  # of several uploads, the latest comes last
    is_late: bool = False  # as the LMS says; it gives no time
    return_prefix: str = ""  # of a file's name, in a zip that the LMS hands back to this student
    doubt: str = ""


@dataclass
class Download:
    handins: list[Handin]
    unplaced: list[Entry]  # files that are no student's


def is_work(entry: Entry) -> bool:
    return entry.name.lower().endswith((".ipynb", ".zip"))


def _sorted_out(entries: Iterable[Entry]) -> Download:
    handins, loose, uploads = dict[str, Handin](), list[Entry](), list[tuple[int, re.Match[str], Entry]]()

    def of(student: str) -> Handin:
        return handins.setdefault(student, Handin(student))

    for entry in entries:
        first, *rest = entry.parts
        if moodle := _MOODLE.fullmatch(first):
            handin = of(moodle["student"])
            handin.entries += uploaded(entry, tuple(rest or [moodle["file"] or first]))
            handin.return_prefix = f"{first}/" if rest else first[: moodle.start("file")]
        elif rest:
            of(first).entries.append(replace(entry, parts=tuple(rest)))
        elif canvas := _CANVAS_ANONYMOUS.fullmatch(first) or _CANVAS.fullmatch(first):
            uploads.append((int(canvas["upload"]), canvas, entry))
        elif text := _CANVAS_TEXT.fullmatch(first):
            of(f"{text['name']}_{text['user']}")
        else:
            loose.append(entry)
    for upload, canvas, entry in sorted(uploads, key=lambda item: item[0]):
        handin = of(f"{canvas['name']}_{canvas['user']}")
        handin.is_late |= bool(canvas["late"])
        handin.return_prefix = entry.name[: canvas.start("file")]
        # A later upload takes the name, and the earlier one is kept beside it.
        earlier = replace(entry, parts=(f"before_{upload}_{canvas['file']}",)).parts
        handin.entries = [
            replace(item, parts=earlier) if item.name == canvas["file"] else item for item in handin.entries
        ]
        handin.entries += uploaded(entry, (canvas["file"],))
    return Download(list(handins.values()), loose)


def _students_within(handin: Handin, assignment: str) -> int:
    """How many there are, if this folder is a class. Work that lies right in it makes it one student's."""
    inside = _sorted_out(handin.entries)
    if handin.return_prefix or any(item.student == assignment for item in inside.handins):
        return 0
    if by_the_lms := [item for item in inside.handins if item.return_prefix]:
        return len(by_the_lms)
    if any(entry.name.lower().endswith(".ipynb") for entry in inside.unplaced):
        return 0
    return sum(any(map(is_work, item.entries)) for item in inside.handins)


def _unwrapped(entries: list[Entry], assignment: str, is_zip: bool) -> tuple[Download, tuple[str, ...]]:
    """With the folders that the class lay in. A zip's one folder is usually the folder that was zipped."""
    download, around = _sorted_out(entries), tuple[str, ...]()
    while len(with_work := [it for it in download.handins if any(map(is_work, it.entries))] or download.handins) == 1:
        (only,) = with_work
        inside, count = _sorted_out(only.entries), _students_within(only, assignment)
        is_deeper = any(_students_within(item, assignment) > 1 for item in inside.handins)
        is_wrapper = (is_zip and not around) or _NAME_OF_A_CLASS.search(only.student) or is_deeper
        if count <= 1 and not (
            count and len(download.handins) == 1 and (is_wrapper or inside.handins[0].return_prefix)
        ):
            break
        others = [item for item in download.handins if item is not only]
        beside = [replace(entry, parts=(item.student, *entry.parts)) for item in others for entry in item.entries]
        download, around = (
            Download(inside.handins, download.unplaced + beside + inside.unplaced),
            (*around, only.student),
        )
    return download, around


def find_handins(submissions: Path, assignment: str) -> Download:
    """Raises Unreadable for a fault of the whole download."""
    is_zip = not submissions.is_dir()
    entries = zip_entries(submissions.name, submissions, MAX_CLASS_BYTES) if is_zip else folder_entries(submissions)
    download, around = _unwrapped(entries, assignment, is_zip)
    handins = {handin.student: handin for handin in download.handins}
    for path in () if is_zip else submissions.joinpath(*around).iterdir():
        if path.is_dir() and path.name[0] not in "._":  # an empty one is a student too
            student = moodle["student"] if (moodle := _MOODLE.fullmatch(path.name)) else path.name
            handins.setdefault(student, Handin(student))
    if not handins:
        stray = next(filter(is_work, download.unplaced), None)
        problem = f"{stray.name} is in no student's folder" if stray else f"{submissions} has no student folders"
        raise Unreadable(f"{problem}. {_LAYOUT}")
    for handin in handins.values():
        if (count := _students_within(handin, assignment)) > 1:
            handin.doubt = f"this folder may hold {count} students' work: if so, grade it by itself"
        # nbgrader's own layout has a folder for each assignment.
        inside = [
            replace(item, parts=item.parts[1:]) for item in handin.entries if item.parts[:-1][:1] == (assignment,)
        ]
        handin.entries = inside or handin.entries
    return Download([handins[student] for student in sorted(handins)], download.unplaced)
