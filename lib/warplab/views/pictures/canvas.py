"""Boxes and short texts on a PNG. Matplotlib takes seconds over a thousand numbered cells; this takes a blink."""

import functools
import importlib.util
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from warplab.views.pictures.picture import SCALE

INK, MUTED, RULE, EMPTY, PAPER = "#1b1b1b", "#626262", "#d4d4d4", "#f4f4f4", "#ffffff"
# Okabe and Ito's colours, and an indigo from Paul Tol's: colour-blind readers can tell them apart.
BLUE, AMBER, GREEN, PINK, SKY, RED, YELLOW, INDIGO = PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7"),
    *("#56b4e9", "#d55e00", "#f0e442", "#332288"),
)
_MARGIN = 6
_FACES = {"plain": "DejaVuSans", "bold": "DejaVuSans-Bold", "code": "DejaVuSansMono"}


@functools.lru_cache(maxsize=4096)
def tint(colour: str, strength: float) -> str:
    channels = (round(255 - (255 - value) * strength) for value in ImageColor.getrgb(colour)[:3])
    return "#{:02x}{:02x}{:02x}".format(*channels)


@functools.cache
def _font(face: str, size: float) -> ImageFont.FreeTypeFont:
    spec = importlib.util.find_spec("matplotlib")  # for its fonts alone, so it is not imported
    assert spec and spec.origin
    path = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / f"{_FACES[face]}.ttf"
    return ImageFont.truetype(path, round(size * SCALE), layout_engine=ImageFont.Layout.BASIC)


@functools.lru_cache(maxsize=4096)
def _lettering(text: str, face: str, size: float, anchor: str) -> tuple[Image.Image, int, int]:
    font = _font(face, size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor)
    return mask, left, top


@functools.lru_cache(maxsize=64)
def _stripes(width: int, height: int, phase: int) -> Image.Image:
    mask = Image.new("L", (width, height))
    for start in range(-phase, width + height, 12):
        ImageDraw.Draw(mask).line((start, 0, start - height, height), 255, 2)
    return mask


def text_width(text: str, size: float = 12, face: str = "plain") -> float:
    return _font(face, size).getlength(text) / SCALE


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


class Canvas:
    """It grows as it is drawn on, and is cropped to what was drawn."""

    def __init__(self, room: int) -> None:
        self.room, self._image = room, Image.new("RGB", ((room + 120) * SCALE, 400 * SCALE), PAPER)
        self._right = self._bottom = 1

    def _reach(self, right: int, bottom: int) -> None:
        self._right, self._bottom = max(self._right, right), max(self._bottom, bottom)
        width, height = self._image.size
        if right + _MARGIN * SCALE > width or bottom + _MARGIN * SCALE > height:
            size = max(width, right + 40 * SCALE), max(height, bottom + 400 * SCALE)
            drawn, self._image = self._image, Image.new("RGB", size, PAPER)
            self._image.paste(drawn)

    def _pixels(self, x: float, y: float, width: float, height: float) -> tuple[int, int, int, int]:
        left, top, right, bottom = (round((edge + _MARGIN) * SCALE) for edge in (x, y, x + width, y + height))
        self._reach(right, bottom)
        return left, top, right, bottom

    def box(self, x: float, y: float, width: float, height: float, fill: str, stripes: str | None = None) -> None:
        left, top, right, bottom = pixels = self._pixels(x, y, width, height)
        self._image.paste(fill, pixels)
        if stripes:
            self._image.paste(stripes, pixels, _stripes(right - left, bottom - top, (left + top) % 12))

    def frame(self, x: float, y: float, width: float, height: float, colour: str, weight: float = 1) -> None:
        left, top, right, bottom = self._pixels(x, y, width, height)
        ImageDraw.Draw(self._image).rectangle((left, top, right - 1, bottom - 1), None, colour, round(weight * SCALE))

    def text(
        self, x: float, y: float, text: str, size: float = 12, colour: str = INK, align: str = "l", face: str = "plain"
    ) -> None:
        """`y` is the text's middle, and `align` says whether `x` is its left, middle or right."""
        mask, left, top = _lettering(" ".join(text.splitlines()), face, size, align + "m")
        left, top = left + round((x + _MARGIN) * SCALE), top + round((y + _MARGIN) * SCALE)
        self._reach(left + mask.width, top + mask.height)
        self._image.paste(colour, (left, top), mask)

    def label(self, x: float, y: float, width: float, height: float, text: str, colour: str = INK) -> None:
        """In the middle of a box, as large as fits; or not at all."""
        if size := next((size for size in (11, 10, 9, 8) if _fits(text, size, width, height)), None):
            self.text(x + width / 2, y + height / 2, text, size, colour, "m")

    def legend(self, y: float, entries: Sequence[tuple[str, str | None, str]], left: float = 0) -> None:
        """Each entry is a fill, the colour of its stripes, and a meaning."""
        x = left
        for fill, stripes, meaning in entries:
            if x + 20 + text_width(meaning, 11) > self.room:
                x, y = left, y + 20
            self.box(x, y, 14, 14, fill, stripes)
            self.frame(x, y, 14, 14, RULE, 0.5)
            self.text(x + 19, y + 7, meaning, 11, MUTED)
            x += 35 + text_width(meaning, 11)

    def png(self) -> bytes:
        right, bottom = (edge + edge % SCALE + _MARGIN * SCALE for edge in (self._right, self._bottom))
        self._reach(right, bottom)
        stream = io.BytesIO()
        self._image.crop((0, 0, right, bottom)).save(stream, "png", compress_level=4)
        return stream.getvalue()


@functools.lru_cache(maxsize=8192)
def _fits(text: str, size: float, width: float, height: float) -> bool:
    return size + 2 <= height and text_width(text, size) + (5 if size > 9 else 3) <= width
