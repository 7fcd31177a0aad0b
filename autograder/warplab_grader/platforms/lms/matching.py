"""Finds the row that a submission belongs to. In doubt it finds none."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field

from warplab_grader.platforms.lms.layouts import Kind, Layout, Student
from warplab_grader.platforms.lms.table import squashed, words


@dataclass(frozen=True)
class Match:
    students: list[Student] = field(default_factory=list)  # several only for a group
    remark: str = ""
    by_name: bool = False


def _account_key(text: str) -> str:
    key = unicodedata.normalize("NFC", text).strip().casefold()
    return (key.lstrip("0") or "0") if key.isdecimal() else key  # a spreadsheet drops leading zeros


def _name_keys(name: str) -> set[str]:
    """The name with each of its words first, as systems differ on where the family name goes."""
    parts = [] if "?" in name else words(name)  # what is left of a damaged name may be another's
    return {"".join(parts[start:] + parts[:start]) for start in range(len(parts))}


def _resembles(label: str, student: Student) -> bool:
    key = squashed(label)
    if not key or key == squashed(student.alias) or key in _name_keys(student.name):
        return True
    lost_letters = "?" in student.name  # saved in an encoding that lacks them
    return (lost_letters and not label.isascii()) or any(len(word) > 2 and word in key for word in words(student.name))


def _only(students: list[Student], by_name: bool = False) -> Match:
    if len(students) == 1:
        return Match(students, by_name=by_name)
    return Match(remark=f"could be {' or '.join(map(str, students))}" if students else "matches no row")


class Roster:
    def __init__(self, layout: Layout) -> None:
        self.kind = layout.kind
        self.by_zip_id = {student.zip_id: student for student in layout.students if student.zip_id}
        self.by_account: dict[str, list[Student]] = defaultdict(list)
        self.by_name: dict[str, list[Student]] = defaultdict(list)
        self.by_group: dict[str, list[Student]] = defaultdict(list)
        for student in layout.students:
            for key in set(map(_account_key, student.accounts)):
                self.by_account[key].append(student)
            for key in _name_keys(student.name):
                self.by_name[key].append(student)
            if key := squashed(student.group):
                self.by_group[key].append(student)

    def _group(self, label: str) -> Match | None:
        if not (members := self.by_group[squashed(label)]):
            return None
        if self.by_name[squashed(label)] or len({member.group for member in members}) > 1:
            return Match(remark="has a name that more than one group or student goes by")
        return Match(members)

    def find(self, folder: str) -> Match:
        owners = self.by_account[_account_key(folder)]
        numbered = re.fullmatch(r"(?:(.*?)(?:_LATE)?)_(\d+)", folder, re.DOTALL)
        if numbered is None:
            namesakes = self.by_name[squashed(folder)]
            return _only(owners) if owners else self._group(folder) or _only(namesakes, by_name=True)
        label, number = numbered.groups()
        holder = self.by_zip_id.get(number)
        if owners:  # a login such as smith_12
            rivals = [holder] if holder and holder not in owners and _resembles(label, holder) else []
            return _only(owners + rivals)
        namesakes = self.by_name[squashed(label)]
        if self.kind is Kind.EXPORT:  # a participant's number is none of the ids that this sheet has
            return _only(namesakes, by_name=True)
        if group := self._group(label):  # then the number is the group's, not a participant's
            return group
        if holder is None:
            hint = f": {namesakes[0]} has that name, but another id" if namesakes else ""
            return Match(remark=f"matches no row{hint}")
        if holder in namesakes or (not namesakes and _resembles(label, holder)):
            return Match([holder])
        if not namesakes and self._is_canvas_group(label, holder):
            return Match([holder], f"went to {holder} by its id alone. If it is a group's, check the other members")
        return Match(remark=f"has the id of {holder}, but another name")

    def _is_canvas_group(self, label: str, holder: Student) -> bool:
        """Canvas names a group's work after the group and one member's id. A short number may be a mere serial."""
        in_canvas_style = self.kind is Kind.CANVAS and label == label.lower() and " " not in label and label != "anon"
        return in_canvas_style and len(holder.zip_id) > 3 and self.by_account[_account_key(holder.zip_id)] == [holder]
