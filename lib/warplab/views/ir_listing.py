"""MLIR as coloured HTML, whole or as the difference between two versions."""

import difflib
import html
import re
from collections.abc import Iterator

from warplab.views import markup

MOST_LINES, _LONGEST_LINE, _CONTEXT = 400, 600, 3

_TOKEN = re.compile(
    r"(?P<comment>//.*)|(?P<value>[%^][\w$.#-]+)|(?P<type>[!#][\w.]+|\b(?:memref|tensor|vector)<[^<>]*>|\b(?:[fi]\d+|index)\b)"
    r'|(?P<operation>"?\b[a-z]+(?:\.[a-z_]\w*)+"?|\b(?:return|module)\b)'
)
_STYLES = {
    "comment": "opacity:0.65;font-style:italic",
    "value": "color:#2b8cd0",
    "type": "opacity:0.65",
    "operation": "font-weight:bold",
}
_SHADES = {"-": f"{markup.ORANGE}30", "+": f"{markup.GREEN}30", " ": "none"}
_FRAME = (
    "margin:0.3em 0;padding:0.4em;max-height:42em;overflow:auto;white-space:pre-wrap;word-break:normal;"
    "background:#8881;color:inherit"
)
_NAME = re.compile(r"[%#][\w$.#-]+")

Row = tuple[str, str]  # a mark from _SHADES, and the text


def _coloured(line: str) -> str:
    parts, end, line = [], 0, line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE)
    for token in _TOKEN.finditer(line):
        style = _STYLES[token.lastgroup or ""]
        parts += [html.escape(line[end : token.start()]), f'<span style="{style}">{html.escape(token[0])}</span>']
        end = token.end()
    return "".join(parts) + html.escape(line[end:])


def fitted(rows: list[Row]) -> list[Row]:
    return rows[:MOST_LINES] + [(" ", f"// {len(rows) - MOST_LINES:,} more lines")] * (len(rows) > MOST_LINES)


def as_html(rows: list[Row]) -> str:
    """A long line wraps, and hangs under its own start."""

    def line(mark: str, text: str) -> str:
        hang = len(text) - len(text.lstrip()) + 6
        style = f"background:{_SHADES[mark]};padding-left:{hang}ch;text-indent:-{hang}ch"
        return f'<div style="{style}">{mark} {_coloured(text)}</div>'

    body = "".join(line(*row) for row in fitted(rows))
    return f'<pre class="tex2jax_ignore mathjax_ignore" style="{_FRAME}">{body}</pre>'


def changes(before: str, after: str) -> Iterator[Row]:
    """MLIR renumbers its values as it prints, so a line whose names alone differ counts as the same."""
    old, new = before.strip().splitlines(), after.strip().splitlines()
    left, right = ([_NAME.sub("%", line).strip() for line in lines[: 10 * MOST_LINES]] for lines in (old, new))
    for number, group in enumerate(difflib.SequenceMatcher(None, left, right, False).get_grouped_opcodes(_CONTEXT)):
        yield from [(" ", "⋮")] * bool(number)
        for kind, old_start, old_end, new_start, new_end in group:
            yield from (("-", line) for line in old[old_start:old_end] if kind != "equal")
            yield from ((" " if kind == "equal" else "+", line) for line in new[new_start:new_end])
