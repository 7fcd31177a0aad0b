"""Lane activity through branches and loops."""

import functools

from warplab.runtime.tracing.lanes import Activity, Row, trace_lanes
from warplab.views.pictures.canvas import AMBER, BLUE, EMPTY, INK, MUTED, Canvas, shortened, text_width, tint
from warplab.views.pictures.picture import WIDE, Picture
from warplab.views.pictures.subject import BlockIndex, Subject

_CELL, _ROW, _SOURCE_LENGTH = 12, 17, 56
_ACTIVE, _IDLE = tint(BLUE, 0.75), (tint(AMBER, 0.1), tint(AMBER, 0.45))


def _labels(row: Row) -> tuple[str, str, str]:
    """Its line, its source and its count of lanes."""
    if row.folded:
        lines = f"line {row.lines[0]}" if len(row.lines) == 1 else f"lines {row.lines[0]} to {row.lines[-1]}"
        return "⋮", f"{row.folded:,} more rows of {lines}", f"{row.share.sum():.3g}"
    times = f"  ×{row.times:,}" if row.times > 1 else ""
    return str(row.lines[0]), shortened(row.source, _SOURCE_LENGTH - len(times)) + times, f"{row.share.sum():.0f}"


def _draw(rows: list[Row], present: int, room: int) -> bytes:
    """With little room, each line's source goes above its lanes."""
    canvas, labels = Canvas(room), [_labels(row) for row in rows]
    left, drop = 52 + max((text_width(source, 11.5, "code") for _, source, _ in labels), default=0), 0
    if room < WIDE and left + 32 * _CELL + 40 > room:
        left, drop = 38, _ROW
    cell = min(_CELL, (room - 80) // 32)
    canvas.text(28, 8, "line", 10, MUTED, "r")
    canvas.text(left - 8, 8, "lane" * (not drop), 10, MUTED, "r")
    canvas.text(left + 32 * cell + 40, 8, "active", 10, MUTED, "r")
    for lane in (*range(0, 32, 4), 31):
        canvas.text(left + (lane + 0.5) * cell, 8, str(lane), 10, MUTED, "m")
    for position, (row, (line, source, active)) in enumerate(zip(rows, labels, strict=True)):
        y = 19 + position * (_ROW + drop) + drop
        canvas.text(28, y + 8 - drop, line, 11, MUTED, "r")
        canvas.text(38, y + 8 - drop, source, 11.5, MUTED if row.folded else INK, face="code")
        canvas.text(left + 32 * cell + 40, y + 8, active, 11, INK if row.share.sum() < present else MUTED, "r")
        for lane, share in enumerate(row.share.tolist()):
            x, height = left + lane * cell, _ROW - 2
            canvas.box(x, y, cell - 1, height, *(_IDLE if lane < present else (EMPTY, None)))
            canvas.box(x, y + height * (1 - share), cell - 1, height * share, _ACTIVE)
    entries = [(_ACTIVE, None, "runs the line"), (*_IDLE, "idle")] + [(EMPTY, None, "no thread")] * (present < 32)
    canvas.legend(29 + len(rows) * (_ROW + drop), entries, left)
    return canvas.png()


def _as_text(row: Row) -> str:
    line, source, active = _labels(row)
    marks = "".join("#" if share == 1 else "+" if share else "." for share in row.share.tolist())
    return f"{marks} {active:>4} {line:>5}  {source}"


def _trace(subject: Subject, block: int, warp: int | None) -> tuple[int, int, Activity]:
    activity = trace_lanes(subject.rerun(block, every_op=True), warp or 0)
    if warp is None and (parting := next(iter(activity.divergent_warps), 0)):
        return _trace(subject, block, parting)
    return block, warp or 0, activity


def lanes(subject: Subject, block: BlockIndex | None, warp: int | None) -> Picture:
    wanted = None if warp is None else subject.warp_number(warp)
    number, warp, activity = _trace(subject, subject.block_number(0 if block is None else block), wanted)
    if block is None and not activity.divergent_warps and subject.geometry.blocks > 1:
        last = _trace(subject, subject.geometry.blocks - 1, wanted)  # where a bounds check parts the lanes
        number, warp, activity = last if last[2].divergent_warps else (number, warp, activity)
    title = (
        f"Warp {warp} of {subject.block_name(number)} of {subject.kernel}: "
        f"{activity.mean_lanes:.3g} of 32 lanes are active, on average"
    )
    caption = (
        "Time runs down, and each column is a lane. A warp runs one line at a time, so where its lanes go different "
        "ways it takes each way in turn while the others idle. This is the compiled code: the compiler may reorder "
        "lines, unroll a loop, or replace a short branch by a selection that every lane runs."
    )
    if any(row.times > 1 for row in activity.rows):
        caption += " ×4 marks a line that the same lanes came to four times; unrolling joins a loop's rounds."
    if any(row.folded for row in activity.rows):
        caption += " In a folded row, ⋮, a cell is filled as far as its lane was active."
    notes = list(subject.notes)
    if activity.divergent_warps and warp not in activity.divergent_warps:
        notes.append(f"This warp's lanes stay together, but not those of `warp={activity.divergent_warps[0]}`.")
    if activity.cut_short:
        notes.append("The block runs for too long to follow to its end. This is how it starts.")
    draw = functools.partial(_draw, activity.rows, min(32, subject.geometry.threads - 32 * warp))
    return Picture(title, draw, caption, "\n".join(map(_as_text, activity.rows)), tuple(notes))
