"""A Triton kernel at each stage of its compiler, line by line and whole. It folds by itself, with no script."""

import collections
import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from warplab.gpu.launch import Code
from warplab.ptx_reader.syntax import SourceLine
from warplab.runtime.report import LaunchReport
from warplab.runtime.tracing.listing import listing
from warplab.views import markup
from warplab.views.pictures.canvas import AMBER, shortened
from warplab.views.pictures.picture import NoSuchPicture, Picture
from warplab.views.pictures.stage_rows import Row, layouts_of, read_stages
from warplab.views.pictures.subject import Subject, is_below
from warplab.views.wording import count_of

_MOST_LINES, _MOST_CHOICES, _OPERATIONS_NAMED, _LONGEST_GAP = 150, 40, 4, 6
# In characters: a source line, a row, a whole listing, one stage of one line, and that of all lines together.
_LINE, _ROW, _LISTING, _EXCERPT, _EXCERPTS = 200, 800, 100_000, 12_000, 240_000
_ROW_MARKUP = 40
_NOTABLE = re.compile(
    r"tt\.(?:dot|load|store|atomic\w+|divisibility)|ttg\.(?:convert_layout|async_copy\w+|local_(?:load|store))"
    r"|sizePerThread = \[[\d, ]+\]"
    r"|\b(?:(?:ld|st|atom|red)\.(?:global|shared)|cp\.async\.c[ag]|ldmatrix|mma\.sync)[\w.:]*"
)
_CAPTION = (
    "The numbers count the operations that a line became at each stage. Click a line to see them, with its loads, "
    "stores and products in bold. In a whole listing, the margin gives each row's line. The compiler moves and merges "
    "work, so some may show under a neighbouring line, or under none."
)
_FONT = "font-family:var(--jp-code-font-family,monospace);font-size:13px;line-height:1.55"
_MARGIN = 13  # how far a wrapped row of a whole listing hangs
_CHOSEN_ROW = f' style="background:{AMBER}55;margin-left:-{_MARGIN}ch;padding-left:{_MARGIN}ch"'

Stages = dict[str, list[Row]]


@dataclass(frozen=True)
class Line:
    place: SourceLine | None  # None for lines that are left out
    text: str
    became: Stages  # empty if it left no trace


def _lines(code: Code, whole: Stages) -> list[Line]:
    """Those that became something, and the few between them."""
    became: dict[SourceLine, Stages] = collections.defaultdict(lambda: {name: [] for name in whole})
    for name, rows in whole.items():
        for row in rows:
            if row.place:
                became[row.place][name].append(row)
    lines = list[Line]()
    for file in dict.fromkeys(file for file, _ in became):
        texts, numbers = listing(code, file), sorted(number for own, number in became if own == file)
        margin = min(len(text) - len(text.lstrip()) for text in (texts.get(number, "") for number in numbers))
        for before, number in zip([None, *numbers], numbers, strict=False):
            is_near = before is not None and number - before <= _LONGEST_GAP + 1
            lines += [Line(None, "⋮", {})] * (bool(lines) and not is_near)
            for at in range(before + 1 if before and is_near else number, number + 1):
                text = re.sub(rf"^ {{0,{margin}}}", "", texts.get(at, ""))
                lines.append(Line((file, at), shortened(text, _LINE), became.get((file, at), {})))
    return lines


def _number(line: Line) -> str:
    return str(line.place[1]) if line.place else ""


def _count(rows: Iterable[Row]) -> int:
    return sum(bool(row.operation) for row in rows)


def _choose(lines: list[Line], wanted: object, kernel: str) -> list[Line]:
    """Several lines may have the same piece of text, or, in different cells, the same number."""
    choices = [line for line in lines if line.became]
    if isinstance(wanted, str) and wanted.strip():
        chosen = [line for line in choices if "".join(wanted.split()) in "".join(line.text.split())]
    else:
        chosen = [line for line in choices if is_below(wanted, 2**31) and _number(line) == str(wanted)]
    if not chosen:
        listed = [f"  line {_number(line)}  {line.text.strip()}" for line in choices[:_MOST_CHOICES]]
        listed += [f"  and {len(choices) - _MOST_CHOICES:,} more"] * (len(choices) > _MOST_CHOICES)
        asked = f"a line that matches {wanted!r}" if isinstance(wanted, str) else f"line {wanted!r}"
        raise NoSuchPicture("\n".join([f"Nothing in {kernel} was compiled from {asked}. Choose from:", *listed]))
    return chosen


def _tally(rows: Sequence[Row]) -> str:
    """Loads, stores and matrix products come first, however few they are."""
    counts = collections.Counter(row.operation for row in rows if row.operation)
    notable = {row.operation for row in rows if _NOTABLE.search(row.text)}
    names = sorted(counts, key=lambda name: (name not in notable, -counts[name]))
    others = sum(counts[name] for name in names[_OPERATIONS_NAMED:])
    parts = [f"{counts[name]:,} × {name}" for name in names[:_OPERATIONS_NAMED]] + [f"{others:,} more"] * bool(others)
    return ", ".join(parts) or "nothing"


def _fitted(rows: Sequence[Row], room: int) -> list[Row]:
    kept = list[Row]()
    for row in rows:
        text = shortened(row.text, _ROW)
        if (room := room - len(html.escape(text, quote=False)) - _ROW_MARKUP) < 0:
            return [*kept, Row(f"⋮ {count_of(len(rows) - len(kept), 'more row')}")]
        kept.append(Row(text, row.place, row.operation))
    return kept


def _excerpt(rows: Sequence[Row], whole: Sequence[Row], room: int) -> list[Row]:
    return _fitted([*layouts_of(rows, whole), *(Row(row.text.strip()) for row in rows)], room)


def _marked(text: str) -> str:
    return _NOTABLE.sub(r"<b>\g<0></b>", html.escape(text, quote=False))


def _pane(rows: Iterable[str], hang: int, height: int) -> str:
    """A long row wraps, and hangs clear of the next one's start."""
    style = (
        f"{_FONT};font-size:12px;margin:0.1em 0 0.4em;padding:0.3em 1ch 0.3em {hang + 1}ch;text-indent:-{hang}ch;"
        f"white-space:pre-wrap;overflow-wrap:anywhere;background:#8882;max-height:{height}em;overflow:auto"
    )
    return f'<div style="{style}">{"".join(rows)}</div>'


def _in_column(name: str, text: str) -> str:
    return text.rjust(max(len(name), 5) + 2)


def _figures(line: Line, whole: Stages) -> str:
    counts = {name: f"{count:,}" if (count := _count(rows)) else "·" for name, rows in line.became.items()}
    return "".join(_in_column(name, counts.get(name, "")) for name in whole)


def _line_html(line: Line, whole: Stages, is_chosen: bool, room: int) -> str:
    hang = len(line.text) - len(line.text.lstrip()) + 4
    wrapping = f"white-space:pre-wrap;overflow-wrap:anywhere;padding-left:{hang}ch;text-indent:-{hang}ch"
    row = (
        f'<span style="flex:none;white-space:pre;opacity:0.6">{"▸" if line.became else " "}{_number(line):>4}  </span>'
        f'<span style="flex:1;{wrapping}">{html.escape(line.text)}</span>'
        f'<span style="flex:none;white-space:pre">{_figures(line, whole)}</span>'
    )
    style = "display:flex;padding:0 1ch" + f";background:{AMBER}55" * is_chosen
    if not line.became:
        return f'<div style="{style};opacity:0.65">{row}</div>'
    inside = ""
    for name, rows in line.became.items():
        inside += f"<div><b>{name}:</b> {html.escape(_tally(rows))}</div>"
        if rows:
            inside += _pane((f"<div>{_marked(row.text)}</div>" for row in _excerpt(rows, whole[name], room)), 4, 21)
    return (
        f'<details{" open" * is_chosen}><summary style="{style};cursor:pointer">{row}</summary>'
        f'<div style="margin:0.3em 1ch 0.5em 8ch">{inside}</div></details>'
    )


def _listing_html(name: str, rows: Sequence[Row], chosen: set[SourceLine | None]) -> str:
    def as_html(row: Row) -> str:
        style = _CHOSEN_ROW * (row.place in chosen)
        return f"<div{style}>{row.place[1] if row.place else '':>4} │ {_marked(row.text)}</div>"

    summary = f"The whole {name}: {count_of(_count(rows), 'operation')}"
    return markup.fold(summary, _pane(map(as_html, _fitted(rows, _LISTING)), _MARGIN, 36))


def _line_text(line: Line, whole: Stages, room: int) -> Iterable[str]:
    yield f"\nline {_number(line)}  {line.text.strip()}"
    for name, rows in line.became.items():
        yield f"  {name}: {_tally(rows)}"
        yield from (textwrap.indent(row.text, "    ") for row in _excerpt(rows, whole[name], room))


def stages(subject: Subject, line: int | str | None) -> Picture:
    code = subject.analysis.code
    if code.language != "triton":
        raise NoSuchPicture(
            f"{subject.kernel} is not a Triton kernel, so it has no Triton IR or GPU IR to show.\n"
            "Try: .source(), in which each line opens to show its PTX."
        )
    if not (whole := read_stages(subject.stages)):
        raise NoSuchPicture(f"The compiler's stages of {subject.kernel} were not kept. Try: .source().")
    if not (lines := _lines(code, whole)) and line is not None:
        raise NoSuchPicture(f"{subject.kernel} was compiled without the lines of its source. Leave `line` out.")
    chosen = [] if line is None else _choose(lines, line, subject.kernel)[:_MOST_CHOICES]
    places = {item.place for item in chosen}
    if len(lines) > _MOST_LINES:
        later = [item for item in lines[_MOST_LINES:] if item.place in places]
        lines = [*lines[:_MOST_LINES], Line(None, "⋮ `line=` shows any of the rest", {}), *later]

    def room_among(sharing: Sequence[Line]) -> int:
        return min(_EXCERPT, _EXCERPTS // max(1, len(whole) * sum(bool(item.became) for item in sharing)))

    rooms = {False: room_among(lines), True: room_among(chosen)}
    header = "".join(_in_column(name, name) for name in whole)
    rows = f'<div style="text-align:right;white-space:pre;padding:0 1ch"><b>{header}</b></div>'
    rows += "".join(_line_html(item, whole, item.place in places, rooms[item.place in places]) for item in lines)
    frame = "margin:0.4em 0;padding:0.4em 0;border:1px solid #8885;border-radius:4px"
    body = f'<div style="{_FONT};{frame}">{rows}</div>' * bool(lines)
    body += "".join(_listing_html(name, listed, places) for name, listed in whole.items())
    text = [header, *(f"{_figures(item, whole)}  {_number(item):>4}  {item.text}".rstrip() for item in lines)]
    text += [row for item in chosen for row in _line_text(item, whole, rooms[True])]
    title = f"What the compiler made of {subject.kernel}" + f", for {code.settings}" * bool(code.settings)
    body = f'<div style="max-width:1100px;margin-bottom:0.5em">{body}</div>'
    return Picture(title, None, _CAPTION, "\n".join(text), subject.notes, body)


def is_tritons(launch: LaunchReport) -> bool:
    return launch.analysis is not None and launch.analysis.code.language == "triton"
