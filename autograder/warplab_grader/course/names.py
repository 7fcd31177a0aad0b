"""What Formgrader calls a student whom nobody has entered."""

from typing import Any


def names_from(label: str) -> tuple[str, str]:
    """The last name and the first, from `Lee, Sam`, `Sam Lee_32`, `leesam_1102` or a login."""
    name, _, number = label.rpartition("_")
    name, number = (name, number) if name and number.isdecimal() else (label, "")
    if "," in name:
        last, _, first = name.partition(",")
    else:
        first, _, last = name.strip().rpartition(" ")
    return last.strip(), first.strip() or number


def give_names(student: Any, label: str = "") -> None:
    """`label` is from the LMS's gradebook. Names that a person has entered stay."""
    if (student.last_name, student.first_name) in ((None, None), names_from(student.id)):
        student.last_name, student.first_name = names_from(label or student.id)
