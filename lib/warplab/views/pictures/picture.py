"""A picture with its caption, in every form that a notebook may ask for."""

import base64
import functools
import struct
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

from warplab.runtime.errors import Explained
from warplab.views import markup

SCALE = 2  # pixels of a PNG per pixel of the page
WIDE, NARROW = 880, 440  # the second is what a window of 900 pixels leaves beside JupyterLab's file browser
_LEAST_SHRINKING = 0.85

# Pictures are PNGs, which survive every viewer. A dark page swaps their light and dark, and keeps their hues.
_DARK_PAGES = 'body[data-jp-theme-light="false"],html[theme="dark"],body.vscode-dark'
STYLE = f"<style>:is({_DARK_PAGES}) .warplab-picture{{filter:invert(93.3%) hue-rotate(180deg)}}</style>"


class NoSuchPicture(Explained, ValueError):
    """The launch has no such array, line, block or warp."""


def _size(png: bytes) -> tuple[int, int]:
    width, height = struct.unpack(">II", png[16:24])
    return width // SCALE, height // SCALE


def _image(png: bytes, title: str, kind: str, display: str) -> str:
    """One that cannot be laid out any narrower scrolls, rather than shrink until its labels are lost."""
    width = _size(png)[0]
    return (
        f'<img class="warplab-picture {kind}" alt="{escape(title)}" width="{width}" '
        f'style="display:{display};min-width:{_LEAST_SHRINKING * width:.0f}px;max-width:100%;'
        'height:auto;margin:0.4em 0;border-radius:4px" '
        f'src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )


@dataclass(frozen=True, repr=False)
class Picture:
    title: str
    draw: Callable[[int], bytes] | None  # from the width that there is room for to a PNG
    caption: str  # how to read it
    text: str  # what it shows, for a terminal or a screen reader
    notes: tuple[str, ...] = ()
    html: str = ""  # goes before the image, if there is one

    @functools.cached_property
    def png(self) -> bytes | None:
        return self.draw(WIDE) if self.draw else None

    def __repr__(self) -> str:
        return "\n".join([self.title, self.text, *(textwrap.fill(note, 110) for note in self.notes)])

    def _images(self, draw: Callable[[int], bytes], png: bytes) -> str:
        """Where the page would shrink it too far, a second one that is laid out for less room takes its place."""
        if (limit := round(_LEAST_SHRINKING * _size(png)[0])) <= NARROW:
            return markup.scrolling(_image(png, self.title, "", "block"))
        wide, narrow = f"warplab-over-{limit}", f"warplab-under-{limit}"
        images = _image(png, self.title, wide, "block") + _image(draw(NARROW), self.title, narrow, "none")
        rules = f".{wide}{{display:none!important}}.{narrow}{{display:block!important}}"
        return markup.when_narrower_than(limit, rules, images)

    @property
    def body(self) -> str:
        """As HTML, with no title or caption."""
        return self.html + (STYLE + self._images(self.draw, self.png) if self.draw and self.png else "")

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, metadata = {"text/plain": repr(self)}, {}
        if self.draw and self.png:
            data["image/png"] = base64.b64encode(self.png).decode()
            metadata["image/png"] = dict(zip(("width", "height"), _size(self.png), strict=True))
        return data | {"text/html": markup.figure(self.title, self.body, self.notes, self.caption)}, metadata
