"""Bars and curves, by Matplotlib. Its global state is left alone: a lesson's own plots keep their settings."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from warplab.perf.model import format_seconds
from warplab.views.pictures.canvas import BLUE, INK, MUTED, PALETTE, RULE, YELLOW, shortened
from warplab.views.pictures.picture import SCALE, WIDE
from warplab.views.wording import with_prefix

_MARKERS, _COLOURS = "osD^vPXh*", [colour for colour in PALETTE if colour != YELLOW]
_STYLE = {
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,  # names are the user's text
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "grid.color": RULE,
    "grid.linewidth": 0.5,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Quantity:
    name: str
    spell: Callable[[float], str]


def plain_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


_QUANTITIES = {
    "seconds": Quantity("modelled time", format_seconds),
    "speedup": Quantity("modelled speedup", lambda value: f"{plain_number(value)}×"),
    "occupancy": Quantity("occupancy", "{:.0%}".format),
    "flops": Quantity("modelled speed", lambda value: with_prefix(value, "FLOP/s")),
    "dram_bytes_per_second": Quantity("modelled DRAM throughput", lambda value: with_prefix(value, "B/s")),
}


def quantity_of(column: str) -> Quantity:
    return _QUANTITIES.get(column) or Quantity(column.replace("_", " ").replace("dram", "DRAM"), plain_number)


def look(number: int) -> dict[str, Any]:
    """A shape as well as a colour, so that neither has to be told apart alone."""
    return {"color": _COLOURS[number % len(_COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


@contextmanager
def chart(width: int, height: int, png: io.BytesIO) -> Iterator[Axes]:
    """Sizes are in pixels of the page."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(width / 96, height / 96), dpi=96 * SCALE, layout="constrained")
        yield figure.add_subplot()
        figure.savefig(png, format="png")


def legend_height(entries: int, room: int) -> int:
    return 0 if room >= WIDE else 19 * entries


def add_legend(axes: Axes, marks: Sequence[Any], labels: Sequence[str], room: int) -> Legend:
    """Beside the chart, or with little room below it."""
    if room >= WIDE:
        return axes.legend(marks, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return axes.figure.legend(marks, labels, loc="outside lower center")


def spell_ticks(axis: Axis, spell: Callable[[float], str]) -> None:
    def short(value: float, _: int) -> str:
        return re.sub(r"\.0+ ", " ", spell(value)) if value else "0"

    axis.set_major_formatter(ticker.FuncFormatter(short))
    axis.set_minor_formatter(ticker.NullFormatter())


def bars(
    labels: Sequence[str], values: Sequence[float], excuses: Sequence[str], quantity: Quantity, room: int
) -> bytes:
    """A value that is NaN gets its excuse in place of a bar."""
    with chart(min(680, room), 56 + 28 * len(labels), png := io.BytesIO()) as axes:
        lengths = [0 if math.isnan(value) else value for value in values]
        drawn = axes.barh(range(len(labels)), lengths, 0.66, color=BLUE)
        texts = [excuse or quantity.spell(value) for value, excuse in zip(values, excuses, strict=True)]
        for text, excuse in zip(axes.bar_label(drawn, texts, padding=5), excuses, strict=True):
            text.set(color=MUTED if excuse else INK, style="italic" if excuse else "normal")
        axes.set_yticks(range(len(labels)), [shortened(label, min(32, room // 18)) for label in labels], color=INK)
        axes.set(
            xlim=(0, (1.2 if room >= WIDE else 1.35) * max(lengths) or 1),
            ylim=(len(labels) - 0.4, -0.6),
            xlabel=quantity.name,
        )
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(min(6, room // 130), steps=[1, 2, 5, 10]) if any(lengths) else ticker.NullLocator()
        )
        spell_ticks(axes.xaxis, quantity.spell)
    return png.getvalue()


def _spans_factors(values: Sequence[float], factor: float) -> bool:
    return min(values) > 0 and max(values) >= factor * min(values)


def curves(places: Sequence[tuple[str, float]], values: Sequence[float], quantity: Quantity, room: int) -> bytes:
    """A curve for each name, through its sizes."""
    points = [(name, size, value) for (name, size), value in zip(places, values, strict=True) if not math.isnan(value)]
    sizes, names = sorted({size for _, size, _ in points}), list(dict.fromkeys(name for name, _, _ in points))
    with chart(min(680, room), 330 + legend_height(len(names) * any(names), room), png := io.BytesIO()) as axes:
        own = [sorted(point[1:] for point in points if point[0] == name) for name in names]
        drawn = [axes.plot(*zip(*curve, strict=True), **look(number))[0] for number, curve in enumerate(own)]
        if _spans_factors(sizes, 8):
            axes.set_xscale("log", base=2)
        if _spans_factors([value for _, _, value in points], 30):
            axes.set_yscale("log")
            if not _spans_factors([value for _, _, value in points], 1000):
                axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        else:
            axes.set_ylim(0, 1.08 * max(value for _, _, value in points) or 1)
        if len(sizes) <= 10:
            axes.set_xticks(sizes)
            axes.tick_params(axis="x", labelrotation=0 if room >= WIDE else 40)
        spell_ticks(axes.xaxis, plain_number)
        spell_ticks(axes.yaxis, quantity.spell)
        axes.set(xlabel="size", ylabel=quantity.name)
        axes.grid()
        if any(names):
            add_legend(axes, drawn, [shortened(name, 24) for name in names], room)
    return png.getvalue()
