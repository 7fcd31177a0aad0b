"""Small pieces of HTML. They take the page's own text colour, so they suit light and dark themes alike."""

import html
import re
from collections.abc import Iterable, Sequence

# From the Okabe-Ito palette, which colour-blind readers can tell apart. Each also comes with a word.
GREEN, BLUE, ORANGE, GREY = "#009e73", "#0072b2", "#d55e00", "#888888"

_CELL = "padding:0.2em 0.6em"
_CHARACTER_PIXELS, _HINTS_WIDTH = 8, " " * 20
_STACKED = (
    "TABLE thead{display:none}TABLE,TABLE tbody{display:block}TABLE tr{display:flex;flex-wrap:wrap}"
    "TABLE td{text-align:left!important;white-space:normal!important}TABLE td:first-child{font-weight:bold}"
    "TABLE td:first-child:has(~ [data-column]){width:100%}"
    "TABLE [data-column]:before{content:attr(data-column) ': ';opacity:0.7}"
)


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def message(text: str) -> str:
    """Indented lines are source or a map, and keep their columns."""
    parts = []
    for indented, line in re.findall(r"((?:^ .*\n?)+)|(^.+)", text, re.MULTILINE):
        if indented:
            style = "margin:0.3em 0;padding:0.4em 0;overflow-x:auto;white-space:pre;background:#8881;color:inherit"
            parts.append(f'<pre style="{style}">{html.escape(indented.rstrip())}</pre>')
        else:
            parts.append(f"<div>{re.sub('^Try:', '<b>Try:</b>', _prose(line))}</div>")
    return f'<div style="margin-top:0.6em">{"".join(parts)}</div>'


def scrolling(body: str) -> str:
    return f'<div style="overflow-x:auto">{body}</div>'


def when_narrower_than(pixels: int, rules: str, body: str) -> str:
    """The CSS `rules` apply while the room for `body` is so small."""
    style = f"<style>@container (width < {pixels}px){{{rules}}}</style>"
    return f'{style}<div style="container-type:inline-size;overflow-x:auto">{body}</div>'


def _table(header: str, rows: Iterable[str], kind: str) -> str:
    # JupyterLab stripes and centres tables, unless their own styles say otherwise.
    body = "".join(f'<tr style="background:none;border-top:1px solid #8883">{row}</tr>' for row in rows)
    style = "margin:0.4em 0 0;table-layout:auto;border-collapse:collapse;font-size:inherit;color:inherit"
    return f'<table class="{kind}" style="{style}"><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>'


def _cell(text: str, style: str, tag: str = "td", tooltip: str = "", column: str = "") -> str:
    title = f' title="{html.escape(tooltip)}"' * bool(tooltip)
    title += f' data-column="{html.escape(column)}"' * bool(column and text)
    return f'<{tag} style="{_CELL};{style}"{title}>{html.escape(text)}</{tag}>'


def _stacked_if_need_be(header: str, rows: Iterable[str], columns: Iterable[Iterable[str]]) -> str:
    """Where its columns do not fit, each row becomes a few lines of named values. `columns` has what cannot wrap."""
    width = sum(20 + _CHARACTER_PIXELS * max(map(len, column), default=0) for column in columns)
    kind = f"warplab-stacks-under-{width}"
    return when_narrower_than(width, _STACKED.replace("TABLE", f".{kind}"), _table(header, rows, kind))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def pieces(cell: str) -> list[str]:
        return [cell] if len(cell) < 16 else cell.split()  # a figure stays on one line with its unit

    def row(cells: Sequence[str], tag: str) -> str:
        styles = ["text-align:right" + ";white-space:nowrap" * (len(cell) < 16 and tag == "td") for cell in cells]
        named = zip(cells, ["text-align:left", *styles[1:]], ["", *header[1:]], strict=True)
        return "".join(_cell(cell, style, tag, column=name * (tag == "td")) for cell, style, name in named)

    body = list(rows)
    columns = (
        [*name.split(), *(part for cells in body for part in pieces(cells[at]))] for at, name in enumerate(header)
    )
    return _stacked_if_need_be(row(header, "th"), (row(cells, "td") for cells in body), columns)


def sheet(columns: Sequence[str], rows: Iterable[tuple[str, Sequence[str], str]], strong: str = "") -> str:
    """Each row is a name, a cell for each column, and a hint: beside one column, or else the name's tooltip."""
    has_room = len(columns) == 1

    def row(name: str, cells: Sequence[str], hint: str) -> str:
        style = "text-align:left;white-space:nowrap" + ";font-weight:bold" * (name == strong)
        named = _cell(name, style, tooltip="" if has_room else hint)
        hinted = _cell(hint, "text-align:left;font-size:0.9em;opacity:0.7") * has_room
        values = (
            _cell(text, style, column=column * (not has_room)) for text, column in zip(cells, columns, strict=True)
        )
        return named + "".join(values) + hinted

    header = "".join(_cell(name, "text-align:left", "th") for name in ("", *columns, *[""] * has_room))
    body = list(rows)
    texts = [["", *columns, ""], *([name, *cells, _HINTS_WIDTH * has_room] for name, cells, _ in body)]
    return _stacked_if_need_be(header, (row(*parts) for parts in body), zip(*texts, strict=True))


def advice(text: str) -> str:
    """A message, set off from what stands above it."""
    title, _, rest = text.partition("\n")
    style = "margin-top:0.7em;padding-top:0.6em;border-top:1px solid #8885"
    return f'<div style="{style}"><b>Advice: </b>{_prose(title)}</div>{message(rest)}'


def plain_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The same as text."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(["", *map(str.ljust, line, widths)]).rstrip() for line in lines)


def fold(summary: str, body: str, is_open: bool = False) -> str:
    """`body` is HTML."""
    opening = f'<summary style="display:list-item;cursor:pointer">{html.escape(summary)}</summary>'
    return f'<details style="margin-top:0.4em"{" open" * is_open}>{opening}{body}</details>'


def card(colour: str, heading: str, *parts: str) -> str:
    # The classes keep MathJax away from a student's dollar signs.
    style = f"border-left:5px solid {colour};background:{colour}14;padding:0.6em 1em;line-height:1.5"
    opening = f'<div class="warplab tex2jax_ignore mathjax_ignore" style="{style}">'
    return f"{opening}<b>{html.escape(heading)}</b>{''.join(parts)}</div>"


def figure(title: str, body: str, notes: Iterable[str], caption: str) -> str:
    """`body` is HTML. The rest is text, in which `this` is code."""
    remarks = "".join(f"<div>{_prose(note)}</div>" for note in notes)
    return (
        '<div class="warplab tex2jax_ignore mathjax_ignore" style="line-height:1.5;padding:0.3em 0">'
        f'<div><b>{_prose(title)}</b></div>{body}<div style="max-width:880px">{remarks}'
        f'<div style="font-size:0.93em;opacity:0.8">{_prose(caption)}</div></div></div>'
    )
