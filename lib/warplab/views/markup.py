"""Small pieces of HTML. They take the page's own text colour, so they suit light and dark themes alike."""

import html
import re
from collections.abc import Iterable, Sequence

# From the Okabe-Ito palette, which colour-blind readers can tell apart. Each also comes with a word.
GREEN, BLUE, ORANGE, GREY = "#009e73", "#0072b2", "#d55e00", "#888888"

_CELL = "padding:0.2em 0.8em"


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


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        aligned = zip(cells, ["left", *["right"] * len(cells)], strict=False)
        return "".join(
            f'<{tag} style="{_CELL};text-align:{side}">{html.escape(cell)}</{tag}>' for cell, side in aligned
        )

    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows)
    return f'<table style="margin:0.6em 0 0"><thead><tr>{row(header, "th")}</tr></thead><tbody>{body}</tbody></table>'


def card(colour: str, heading: str, *parts: str) -> str:
    # The classes keep MathJax away from a student's dollar signs.
    style = f"border-left:5px solid {colour};background:{colour}14;padding:0.6em 1em;line-height:1.5"
    opening = f'<div class="warplab tex2jax_ignore mathjax_ignore" style="{style}">'
    return f"{opening}<b>{html.escape(heading)}</b>{''.join(parts)}</div>"
