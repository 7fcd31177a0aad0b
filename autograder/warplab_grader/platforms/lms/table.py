"""Reads a CSV however a spreadsheet saved it, and writes the one form that every importer takes."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

MAX_BYTES = 8 * 2**20
MAX_CELLS = 2_000_000
SAVE_AGAIN = 'Export it again, or save it as "CSV UTF-8"'

Rows = list[list[str]]

_SCIENTIFIC = re.compile(r"\d[.,](\d+)E([-+]\d\d?)")
# Windows reads the five bytes that cp1252 leaves out as control characters.
_WINDOWS_BYTES = codecs.charmap_build("".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(256)))


class BadGradebook(ValueError):
    pass


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadGradebook(f"it cannot be read ({error.strerror}). Give the path of the exported CSV") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadGradebook(f"it is a workbook (.xlsx, .xls, .ods, .numbers) or a zip, not a CSV. {SAVE_AGAIN}")
    if len(data) > MAX_BYTES:
        raise BadGradebook(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB. Export fewer columns or students")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
        garbled = re.search(r"\ufffd|[^\x00-\x7f]{4}", text)  # no Western word has four accents in a row
        if garbled and "\0" not in text:
            raise BadGradebook(f"its encoding is none of UTF-8, UTF-16 and Windows-1252. {SAVE_AGAIN}") from None
    if "\0" in text:
        raise BadGradebook(f"it is a binary file, not a CSV. {SAVE_AGAIN}")
    with suppress(UnicodeError):  # undo Excel's reading UTF-8 as cp1252, which turns ü into two characters
        text = codecs.charmap_encode(text, "strict", _WINDOWS_BYTES)[0].decode("utf-8")
    text = re.sub(r'\A"?sep=.[",;\t]*[\r\n]+', "", text.lstrip("\ufeff").rstrip("\x1a"), flags=re.IGNORECASE)
    if not text.strip():
        raise BadGradebook("it is empty. Export it again")
    return text


def split_rows(text: str, delimiter: str, strict: bool) -> Iterator[list[str]]:
    """The rows that are not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a worksheet holds whole online-text answers
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield row
            line = reader.line_num + 1
    except csv.Error:
        raise BadGradebook(f"the row at line {line} has an unmatched quotation mark. {SAVE_AGAIN}") from None


def rectangular(rows: Rows) -> Rows:
    """Pads short rows and drops blank columns, as Moodle refuses rows of unequal length."""
    named = [index for index, header in enumerate(rows[0]) if header.strip()]
    if len(named) * len(rows) > MAX_CELLS:
        raise BadGradebook(f"it has more than the limit of {MAX_CELLS:,} cells. Export fewer columns or students")
    table = [[row[index] if index < len(row) else "" for index in named] for row in rows]
    for row, kept in zip(rows, table, strict=True):
        if sum(bool(cell.strip()) for cell in row) != sum(bool(cell.strip()) for cell in kept):
            raise BadGradebook(
                f"the row of {row[0][:60]!r} has a value under no header, so its cells may have shifted. "
                "Mend that row, or export the file again"
            )
    table[0] = [header.strip() for header in table[0]]
    return table


def write_rows(rows: Iterable[list[str]], byte_order_mark: bool) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode("utf-8-sig" if byte_order_mark else "utf-8")


def with_decimal_point(cell: str) -> str:
    """A number in any locale as plain digits with a point. Anything else as it is."""
    if _SCIENTIFIC.fullmatch(cell.strip()):
        return f"{Decimal(cell.replace(',', '.')):f}"
    found = re.fullmatch(r"(-?\d+|-?\d{1,3}(?:([.,'\u2019\s])\d{3})+)(?!\2)[.,](\d+)", cell.strip())
    return re.sub(r"[^-\d]", "", found[1]) + "." + found[3] if found else cell


def number_in(cell: str) -> float | None:
    plain = with_decimal_point(cell).strip()
    return float(plain) if re.fullmatch(r"-?\d+(\.\d+)?", plain) else None


def restored_id(cell: str) -> str:
    """Undoes what a spreadsheet does to an id that it takes for a number: 1234.0, 1,234 or 1.234E+03."""
    text = cell.strip()
    if (found := _SCIENTIFIC.fullmatch(text)) and len(found[1]) >= int(found[2]):  # else digits are lost
        return with_decimal_point(text).partition(".")[0]
    if found := re.fullmatch(r"""(\d+)[.,]00?|'(\d+)|="(\d+)\"""", text):
        return found[1] or found[2] or found[3]
    grouped = re.fullmatch(r"(\d{1,3}([.,'\u2019\s])\d{3}(?:\2\d{3})*)(?:[.,]00?)?", text)
    if grouped and not re.fullmatch(r"\d+[.,]000", text):  # 12.000 may be twelve
        return re.sub(r"\D", "", grouped[1])
    return text


def is_formula(cell: str) -> bool:
    text = cell.strip()
    return text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-|[-+][\d.,]+\s?%?", text)


def as_text(cell: str, imported: bool) -> str:
    """Keeps a spreadsheet from running the cell. What an importer reads gets a space, as an apostrophe would show."""
    if not is_formula(cell):
        return cell
    if imported:
        return cell if cell.startswith(" ") else f" {cell}"
    wrapped = re.fullmatch(r'="(.*)"', cell, re.DOTALL)  # how Canvas exports a name that starts with =
    return "'" + (wrapped[1] if wrapped else cell)


def words(text: str) -> list[str]:
    """Without case, punctuation or European accents. The marks of other scripts tell names apart, so they stay."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold()).replace("\u0131", "i")
    return "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in bare).split()


def squashed(text: str) -> str:
    return "".join(words(text))
