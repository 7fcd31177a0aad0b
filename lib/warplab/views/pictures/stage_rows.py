"""Reads what each stage of Triton's compiler printed, and finds the line of source behind each of its rows."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from warplab.ptx_reader.syntax import SourceLine
from warplab.runtime.user_code import is_user_file

_STRING = r'"(?:[^"\\]|\\.)*"'
_MLIR_ALIAS = re.compile(r"^(#loc\d*) = (.*)", re.MULTILINE)
_MLIR_PLACE = re.compile(rf"({_STRING})(?::(\d+))?|(#loc\d*)")
_MLIR_TOKEN = re.compile(rf"{_STRING}| loc\(|[()]")
_MLIR_OPERATION = re.compile(r'\s*(?:%[^=]+ = )?"?(\w+\.[\w.]+)')
_LLVM_NODE = re.compile(r"^(!\d+) = (.*)", re.MULTILINE)
_LLVM_FIELD = re.compile(rf"(\w+): ({_STRING}|!?\d+)")
_LLVM_LOCATION = re.compile(r",? !dbg (!\d+)")
_LLVM_OPERATION = re.compile(r"\s+(?:%\S+ = )?(?:tail )?([a-z]+)")
_PTX_FILE = re.compile(rf"^\s*\.file\s+(\d+)\s+({_STRING})", re.MULTILINE)
_PTX_LOCATION = re.compile(r"\s*\.loc\s+(\d+) (\d+)")
_PTX_NOISE = re.compile(r"\s*(?:$|\.file\b|\$L__(?:tmp|func_))")
_PTX_OPERATION = re.compile(r"[\s{]*(?:@\S+\s+)?([a-z][\w.:]*)[\s;]")
_LAYOUT = re.compile(r"#[a-z_]+\d*\b(?!\.)")
_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


@dataclass(frozen=True)
class Row:
    text: str  # without its location
    place: SourceLine | None = None  # the innermost of the user's lines
    operation: str = ""  # empty for a declaration, a label or a bracket


def _unquoted(string: str, base: int = 16) -> str:
    """An odd byte of a path is two hexadecimal digits in MLIR and LLVM, and three octal ones in PTX."""

    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], base)]) if match[1] else _CONTROLS.get(match[2], match[2])

    digits = rb"[0-9A-F]{2}" if base == 16 else rb"[0-7]{3}"
    return re.sub(rb"\\(?:(%s)|(.))" % digits, byte, string[1:-1].encode()).decode(errors="replace")


def _own(path: str, line: int) -> SourceLine | None:
    return (path, line) if line and is_user_file(path) else None


def _operation(pattern: re.Pattern[str], text: str) -> str:
    return match[1] if (match := pattern.match(text)) else ""


def _split_locations(text: str) -> tuple[str, str]:
    """A row without any loc(...), and the one that ends it. The others belong to its arguments."""
    kept, depth, start, end = "", 0, 0, 0
    for token in _MLIR_TOKEN.finditer(text):
        if depth:
            depth += token[0].endswith("(") - (token[0] == ")")
            end = token.end()
        elif token[0] == " loc(":
            kept, depth, start = kept + text[end : token.start()], 1, token.start()
    return kept + text[end:], text[start:] if end == len(text) else ""


def _mlir_rows(ir: str) -> list[Row]:
    aliases = dict(_MLIR_ALIAS.findall(ir))

    def place_of(location: str) -> SourceLine | None:
        """A call site names the callee first."""
        for path, line, alias in _MLIR_PLACE.findall(location):
            if place := place_of(aliases.get(alias, "")) if alias else _own(_unquoted(path), int(line or 0)):
                return place
        return None

    rows, open_regions = list[Row](), list[int]()
    for line in ir.split("\n"):
        if line.strip() and not _MLIR_ALIAS.match(line):
            text, location = _split_locations(line.rstrip())
            opens, closes = text.endswith("{"), text.lstrip().startswith("}")
            rows.append(Row(text, place_of(location), _operation(_MLIR_OPERATION, text)))
            if opens and not closes:
                open_regions.append(len(rows) - 1)
            elif closes and not opens and open_regions:  # a loop's location follows its last bracket
                first = open_regions.pop()
                rows[first] = replace(rows[first], place=rows[-1].place)
                if not rows[first].operation or text.strip() == "}":
                    rows[-1] = Row(text)
                if not rows[first].operation:  # the module
                    rows[first] = Row(rows[first].text)
    return rows


def _llvm_rows(ir: str) -> list[Row]:
    nodes = {name: dict(_LLVM_FIELD.findall(text)) for name, text in _LLVM_NODE.findall(ir)}

    def place_of(name: str) -> SourceLine | None:
        if not (node := nodes.get(name)):
            return None
        file = nodes.get(node.get("file") or nodes.get(node.get("scope", ""), {}).get("file", ""), {})
        path = os.path.join(*(_unquoted(file.get(part, '""')) for part in ("directory", "filename")))
        return _own(path, int(node.get("line", 0))) or place_of(node.get("inlinedAt", ""))

    rows = []
    for line in ir.split("\n"):
        if line.strip() and not line.startswith(("!", ";")):
            text, location = _LLVM_LOCATION.sub("", line), _LLVM_LOCATION.search(line)
            rows.append(Row(text, place_of(location[1]) if location else None, _operation(_LLVM_OPERATION, text)))
    return rows


def _ptx_rows(ptx: str) -> list[Row]:
    files = {number: _unquoted(path, base=8) for number, path in _PTX_FILE.findall(ptx)}
    rows, place = list[Row](), None
    for line in ptx.split("\n"):
        text = " ".join(line.partition("//")[0].split())
        if location := _PTX_LOCATION.match(text):
            place = _own(files.get(location[1], ""), int(location[2]))
        elif not _PTX_NOISE.match(text):
            operation = _operation(_PTX_OPERATION, text)
            rows.append(Row("  " * line[0].isspace() + text, place if operation else None, operation))
    return rows


_READERS: dict[str, tuple[str, Callable[[str], list[Row]]]] = {
    "Triton IR": ("ttir", _mlir_rows),
    "GPU IR": ("ttgir", _mlir_rows),
    "LLVM IR": ("llir", _llvm_rows),
    "PTX": ("ptx", _ptx_rows),
}


def read_stages(texts: Mapping[str, str]) -> dict[str, list[Row]]:
    """By each stage's name, in the compiler's order."""
    return {name: read(texts[key]) for name, (key, read) in _READERS.items() if key in texts}


def layouts_of(rows: Iterable[Row], whole: Collection[Row]) -> list[Row]:
    """The definitions of the layouts that some rows use, directly or through another layout."""
    wanted, found = {name for row in rows for name in _LAYOUT.findall(row.text)}, list[Row]()
    for row in reversed([row for row in whole if row.text.startswith("#")]):  # each is defined before its use
        if row.text.partition(" ")[0] in wanted:
            wanted.update(_LAYOUT.findall(row.text))
            found.insert(0, row)
    return found
