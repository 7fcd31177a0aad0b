"""Which thread, warp or block touched which element."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from warplab.findings.words import WORDS
from warplab.gpu.launch import Geometry
from warplab.runtime.tracing.rerun import MAX_WORK
from warplab.runtime.tracing.touches import Touched, Touches, trace_touches
from warplab.views.pictures.canvas import EMPTY, INK, MUTED, PALETTE, PAPER, RULE, Canvas, text_width, tint
from warplab.views.pictures.picture import WIDE, NoSuchPicture, Picture
from warplab.views.pictures.subject import BlockIndex, Subject, coordinates, named
from warplab.views.wording import count_of

NOBODY, SEVERAL = -1, -2
_MAX_PANELS = 6
_AXIS, _HEAD, _GAP = 30, 38, 18


@dataclass(frozen=True)
class Owners:
    """By element of a window."""

    counts: np.ndarray  # how many threads, warps or blocks touched it
    numbers: np.ndarray  # the one that did: a block, or a thread or warp within its block
    groups: np.ndarray  # what gives it its colour: a block or a warp, NOBODY or SEVERAL


def owners_of(touched: Touched, by: str, colour_by: str) -> Owners:
    size, cells = math.prod(touched.window), touched.cells
    numbers = {"thread": touched.threads, "warp": touched.threads // 32, "block": touched.blocks}
    # The pairs are sorted, so each owner's are together.
    fresh = (np.diff(cells, prepend=-1) | np.diff(touched.blocks, prepend=0) | np.diff(numbers[by], prepend=0)) != 0
    chosen, groups = np.full(size, NOBODY), np.full(size, NOBODY)
    chosen[cells], groups[cells] = numbers[by], numbers[colour_by]
    groups[cells[groups[cells] != numbers[colour_by]]] = SEVERAL
    return Owners(np.bincount(cells[fresh], minlength=size), chosen, groups)


@dataclass(frozen=True)
class _Scheme:
    geometry: Geometry
    by: str
    colour_by: str
    a_block: str  # what the kernel's language calls one

    @property
    def nouns(self) -> tuple[str, str]:
        """For `by` and `colour_by`."""
        return self.by.replace("block", self.a_block), self.colour_by.replace("block", self.a_block)

    def hue(self, group: int) -> str:
        if self.colour_by == "block" and self.geometry.blocks > len(PALETTE):  # neighbours must differ
            group = int(np.dot((*coordinates(group, self.geometry.grid), 0, 0)[:3], (1, 3, 5)))
        return PALETTE[group % len(PALETTE)]

    def group_name(self, group: int) -> str:
        return named(group, self.geometry.grid) if self.colour_by == "block" else str(group)

    def paint(self, count: int, number: int, group: int) -> tuple[str, str | None]:
        if not count:
            return PAPER, None
        hue = MUTED if group == SEVERAL else self.hue(group)
        if count > 1:
            return tint(hue, 0.18), tint(hue, 0.45)
        if self.by == self.colour_by:
            return tint(hue, 0.45), None
        span = 32 if self.colour_by == "warp" else self.geometry.threads if self.by == "thread" else self.geometry.warps
        return tint(hue, round(0.2 + 0.42 * (number % span) / max(1, span - 1), 2)), None

    def label(self, count: int, number: int) -> str:
        if count != 1:
            return f"×{count}" if count else "·"
        return self.group_name(number).strip("()").replace(" ", "") if self.by == "block" else str(number)


def _layout(touched: Touched, panels: int, room: int) -> tuple[int, float, float]:
    """Columns, and a cell's width and height. Cells hold numbers if that leaves the picture a sensible size."""
    if len(touched.window) == 1:
        length, rows_for_one = touched.window[0], 1 if room >= WIDE else 2
        if length * panels <= 1024:
            return min(32 // rows_for_one, length), 26, 20
        return (64 // rows_for_one, 13, 11) if length * panels <= 4096 else (128 // rows_for_one, 6.5, 6.5)
    rows, columns = touched.window
    if columns <= 16 and rows <= 32:
        return columns, 24, 19
    if columns <= 34 and rows * panels <= 68:
        return columns, 24, 17
    share = room / min(panels, 3 if room >= WIDE else 1) - _AXIS - _GAP
    side = max(2, min(14, math.floor(2 * min(share / columns, 480 / rows)) / 2))
    return columns, side, side


def _heading(touched: Touched) -> str:
    array, axes = touched.array, len(touched.window)
    if touched.window == array.shape:
        return array.name
    spans = [f"{first}:{first + size}" for first, size in zip(touched.corner[-axes:], touched.window, strict=True)]
    return f"{array.name}[{', '.join([*map(str, touched.corner[:-axes]), *spans])}]"


def _tick_step(pitch: float, room: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(room / pitch)))


def _draw_panel(
    canvas: Canvas, left: float, top: float, touched: Touched, owners: Owners, scheme: _Scheme, panels: int
) -> None:
    (columns, width, height), size, flat = (
        _layout(touched, panels, canvas.room),
        owners.counts.size,
        len(touched.window) == 1,
    )
    rows, numbered, gap = -(-size // columns), width >= 24, 0.5 if width >= 6 else 0
    canvas.text(left, top - 29, _heading(touched), 12, face="bold")
    canvas.text(left + text_width(_heading(touched), 12, "bold") + 6, top - 29, touched.verb, 12, MUTED)
    for column in range(0, columns, _tick_step(width, 24)):
        text = f"+{column}" if flat and rows > 1 else str(column + touched.corner[-1])
        canvas.text(left + (column + 0.5) * width, top - 8, text, 9, MUTED, "m")
    for row in range(0, rows, _tick_step(height, 16)) if rows > 1 or not flat else ():
        index = touched.corner[-1] + row * columns if flat else touched.corner[-2] + row
        canvas.text(left - 4, top + (row + 0.5) * height, str(index), 9, MUTED, "r")
    cells = list(zip(owners.counts.tolist(), owners.numbers.tolist(), owners.groups.tolist(), strict=True))
    for cell, (count, number, group) in enumerate(cells):
        x, y = left + cell % columns * width, top + cell // columns * height
        fill, stripes = scheme.paint(count, number, group)
        canvas.box(x, y, width - gap, height - gap, fill if count else EMPTY, stripes)
        if numbered:
            canvas.label(x, y, width, height, scheme.label(count, number), INK if count else MUTED)
    for cell, (_, _, group) in enumerate(cells):
        x, y = left + cell % columns * width, top + cell // columns * height
        if cell % columns and cells[cell - 1][2] != group and width >= 4:
            canvas.box(x - 0.5, y - 0.5, 1, height + 0.5, MUTED)
        if cell >= columns and cells[cell - columns][2] != group and height >= 4:
            canvas.box(x - 0.5, y - 0.5, width + 0.5, 1, MUTED)
    if size == rows * columns:
        canvas.frame(left - 1, top - 1, columns * width + 1.5, rows * height + 1.5, RULE)
    for group in () if numbered else np.unique(owners.groups[owners.groups >= 0])[:256].tolist():
        ys, xs = np.divmod(np.flatnonzero(owners.groups == group), columns)
        across, down = int(np.ptp(xs)) + 1, int(np.ptp(ys)) + 1
        if xs.size > 0.7 * across * down:  # a patch, with room for its name
            name = scheme.group_name(group).replace(" ", "")
            canvas.label(left + xs.min() * width, top + ys.min() * height, across * width, down * height + 1, name)


def _draw(panels: list[tuple[Touched, Owners]], scheme: _Scheme, room: int) -> bytes:
    canvas, x, y, bottom = Canvas(room), 0.0, 0.0, 0.0
    for touched, owners in panels:
        columns, width, height = _layout(touched, len(panels), room)
        axis = max(_AXIS, text_width(str(max(touched.corner) + max(touched.window)), 9) + 6)
        across = axis + max(columns * width, text_width(f"{_heading(touched)}  {touched.verb}", 12, "bold"))
        if x and x + across > room:
            x, y = 0, bottom + _GAP
        _draw_panel(canvas, x + axis, y + _HEAD, touched, owners, scheme, len(panels))
        x, bottom = x + across + _GAP, max(bottom, y + _HEAD + -(-owners.counts.size // columns) * height)
    groups = np.unique(np.concatenate([owners.groups for _, owners in panels])).tolist()
    own, (by, colour_by) = [group for group in groups if group >= 0], scheme.nouns
    entries: list[tuple[str, str | None, str]] = [
        (tint(scheme.hue(group), 0.45), None, f"{colour_by} {scheme.group_name(group)}")
        for group in own[: len(PALETTE)]
    ]
    if len(own) > len(PALETTE):
        entries[-1] = (entries[-1][0], None, f"{entries[-1][2]}, and so on: colours repeat")
    if any(((owners.counts > 1) & (owners.groups >= 0)).any() for _, owners in panels):
        entries.append((*scheme.paint(2, 0, own[0]), f"several {by}s of one {colour_by}"))
    entries += [(*scheme.paint(2, 0, SEVERAL), f"several {colour_by}s")] * (SEVERAL in groups)
    entries += [(EMPTY, None, "not touched")] * (NOBODY in groups)
    canvas.legend(bottom + 14, entries, _AXIS)
    return canvas.png()


def _describe(touched: Touched, owners: Owners, scheme: _Scheme) -> str:
    counts = owners.counts
    summary = (
        f"{_heading(touched)}, {touched.verb}: {(counts == 1).sum():,} of {count_of(counts.size, 'element')} by one "
        f"{scheme.nouns[0]}, {(counts > 1).sum():,} by several, {(counts == 0).sum():,} by none"
    )
    columns = touched.window[1] if len(touched.window) > 1 else 16
    if counts.size > 256 or columns > 20:
        return summary
    labels = [f"{scheme.label(*cell):>4}" for cell in zip(counts.tolist(), owners.numbers.tolist(), strict=True)]
    return "\n".join([summary, *(" ".join(labels[at : at + columns]) for at in range(0, len(labels), columns))])


def _caption(scheme: _Scheme, numbered: bool, striped: bool) -> str:
    by, colour_by = scheme.nouns
    caption = f"Each cell is an element. Its colour is the {colour_by} that touched it"
    caption += "." if by == colour_by else f", and grows stronger from that {colour_by}'s first {by} to its last."
    if numbered:
        within = "" if scheme.by == "block" else f" within its {scheme.a_block}"
        counted = (
            ", counted along x first" if by == "thread" and scheme.geometry.block[0] < scheme.geometry.threads else ""
        )
        caption += f" The number is the {by}'s{within}{counted}."
    if not striped:
        return caption
    return caption + f" Stripes mean that several {by}s touched it" + (", and ×4 that four did." if numbered else ".")


def _notes(trace: Touches, shown: list[Touched]) -> list[str]:
    notes = [
        f"{count_of(count, 'access')} to `{name}` fell outside it or were misaligned, and cannot be drawn."
        for name, count in trace.strays.items()
    ]
    cropped = {item.array.name: item.array.shape for item in shown if item.window != item.array.shape}
    if cropped:
        listed = ", ".join(f"`{name}` ({' × '.join(map(str, shape))})" for name, shape in cropped.items())
        notes.append(f"Only part is drawn of {listed}: the part that was touched first. `block=` moves it.")
    if trace.cut_short:
        notes.append("The block runs for too long to follow to its end, so later touches are missing.")
    if hidden := dict.fromkeys(f"`{item.array.name}`" for item in trace.touched[len(shown) :]):
        notes.append(f"There is no room for all of {', '.join(hidden)}: ask with `array=`.")
    return notes


def _whole_launch(subject: Subject, array: str | None) -> Touches:
    if subject.analysis.tally["executed"].sum() <= MAX_WORK:
        trace = trace_touches(subject.rerun(), array)
        if not trace.cut_short:
            return trace
    raise NoSuchPicture(
        f"This launch of {subject.kernel} is too large to draw whole.\n"
        "Try: profile it on smaller arrays, or draw one block with block=0."
    )


def touches(subject: Subject, array: str | None, by: str | None, block: BlockIndex | None) -> Picture:
    if by not in (None, "thread", "warp", "block", "program"):
        raise NoSuchPicture(f'`by` must be "thread", "warp" or "{subject.a_block}", not {by!r}.')
    by = (by or WORDS[subject.analysis.code.language]["thread"]).replace("program", "block")
    if not isinstance(array, str | None):
        raise NoSuchPicture('Give `array` as the name that the kernel has for it, such as "out".')
    number = None if block is None else subject.block_number(block)
    # The first block tells whether the array is shared, in which case each block has its own.
    trace = trace_touches(subject.rerun(number or 0), array)
    if array in trace.arrays and trace.arrays[array].shared:
        number = number or 0
    elif number is None and subject.geometry.blocks > 1:
        trace = _whole_launch(subject, array)
    if array is not None and array not in trace.arrays:
        raise NoSuchPicture(f"{subject.kernel} has no array {array!r}. Choose from: {', '.join(trace.arrays)}.")
    where = subject.kernel if number is None else f"{subject.block_name(number)} of {subject.kernel}"
    shown = trace.touched[:_MAX_PANELS]
    notes = (*subject.notes, *_notes(trace, shown))
    if not shown:
        canvas, text = Canvas(WIDE), f"No element of {array or 'any array in global memory'} was touched."
        canvas.text(0, 8, text, 12, MUTED)
        return Picture(f"What {where} touched", lambda _: canvas.png(), "There is nothing to draw.", text, notes)
    one_block = number is not None or subject.geometry.blocks == 1
    scheme = _Scheme(subject.geometry, by, "warp" if one_block and by != "block" else "block", subject.a_block)
    panels = [(touched, owners_of(touched, by, scheme.colour_by)) for touched in shown]
    numbered = any(_layout(touched, len(shown), WIDE)[1] >= 24 for touched in shown)
    caption = _caption(scheme, numbered, striped=any((owners.counts > 1).any() for _, owners in panels))
    text = "\n".join(_describe(*panel, scheme) for panel in panels)
    title = f"Which {scheme.nouns[0]} touched which element, in {where}"
    return Picture(title, functools.partial(_draw, panels, scheme), caption, text, notes)
