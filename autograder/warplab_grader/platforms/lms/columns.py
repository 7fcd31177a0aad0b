"""Chooses the column that gets the scores."""

import re

from warplab_grader.platforms.lms.layouts import Column, Kind, Layout
from warplab_grader.platforms.lms.table import BadGradebook, number_in, squashed, with_decimal_point, words

_FILLER = {"assignment", "exercise", "homework", "hw", "lab", "lesson", "module", "unit", "warplab", "week"}


def _tokens(text: str) -> list[str]:
    """Words and numbers apart, so that "hw01" is "HW 1" and is no part of "HW 10"."""
    return [token.lstrip("0") or "0" for token in re.findall(r"\d+|[^\d ]+", " ".join(words(text)))]


def _named_like(assignment: str, columns: list[Column]) -> list[Column]:
    whole = _tokens(assignment)
    lesson = _tokens(re.sub(r"^(.*-)?\d+_", "", assignment))  # "gemm" of "02_tiling-05_gemm"

    def contains(column: Column, part: list[str]) -> bool:
        return f" {' '.join(part)} " in f" {' '.join(_tokens(column.title))} "

    def says_no_more(column: Column) -> bool:  # "GEMM quiz" is other work
        return all(token.isdecimal() or token in _FILLER or token in whole for token in _tokens(column.title))

    return (
        [column for column in columns if _tokens(column.title) == whole]
        or [column for column in columns if contains(column, whole) and (lesson != whole or says_no_more(column))]
        or [column for column in columns if contains(column, lesson) and says_no_more(column)]
    )


def choose_column(layout: Layout, assignment: str, wanted: str | None) -> Column:
    header = layout.rows[0]
    if not layout.grades:
        advice = 'with the display type "Real"' if layout.kind is Kind.EXPORT else "once it is published"
        raise BadGradebook(f"it has no column that takes points. Create the assignment, and export again {advice}")
    if wanted is None:
        safe = [column for column in layout.grades if not column.may_be_total]
        found = safe if len(safe) == 1 else _named_like(assignment, safe)
        problem = f"{'several columns are' if found else 'no column is'} named like {assignment}"
    else:
        key = squashed(wanted)
        exact = [index for index, text in enumerate(header) if text == wanted.strip()]
        exact = exact or [index for index, text in enumerate(header) if squashed(text) == key]
        partial = [index for index, text in enumerate(header) if key and key in squashed(text)]
        titled = [column.index for column in layout.grades if _tokens(column.title) == _tokens(wanted)]
        found = [column for column in layout.grades if column.index in (exact or titled or partial)]
        if not found and (exact or partial):
            problem = f"{header[(exact or partial)[0]]!r} is a total, is read-only or does not take points"
        else:
            problem = f"{'several columns match' if found else 'no column matches'} {wanted!r}"
    if len(found) != 1:
        choices = "".join(f"\n  {header[column.index]}" for column in layout.grades)
        raise BadGradebook(f"{problem}. Choose one of these with --column:{choices}")
    return found[0]


def maximum_of(column: Column, kind: Kind) -> float | None:
    # Canvas writes two decimals, so 1,000 is a spreadsheet's work: one thousand in some locales and one in others.
    if kind is Kind.CANVAS and re.fullmatch(r"\d{1,3}\.\d{3}", with_decimal_point(column.maximum)):
        raise BadGradebook(f"Points Possible is {column.maximum!r}, which is ambiguous. Write it with no separator")
    return number_in(column.maximum) or None
