"""A block's shared memory, barrier by barrier: a widget, with a still of it for pages that run nothing."""

import functools
import textwrap
import uuid
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from warplab.runtime.report import LaunchReport
from warplab.runtime.tracing.phases import trace_phases
from warplab.views.grading_mode import is_grading
from warplab.views.pictures.canvas import AMBER, BLUE, EMPTY, GREEN, MUTED, RED, Canvas, text_width, tint
from warplab.views.pictures.frames import Frame, Frames
from warplab.views.pictures.picture import NoSuchPicture, Picture
from warplab.views.pictures.subject import BlockIndex, Subject
from warplab.views.wording import count_of

_CAPTION = (
    "A step runs from one barrier to the next. Each cell is an element of shared memory, with its value after the "
    "step; ? is one that is read, but holds no set value."
)
_FILLS = {
    "written": (tint(AMBER, 0.45), None, "written (bar above)"),
    "read": (tint(BLUE, 0.3), None, "read (bar below)"),
    "both": (tint(GREEN, 0.35), None, "written and read"),
    "race": (tint(RED, 0.35), tint(RED, 0.7), "race"),
    "kept": (tint(MUTED, 0.2), None, "kept from before"),
    "unset": (EMPTY, None, "not written yet"),
}
# The still gives way to the widget. Where that is missing, its output could hold only an error message.
_TAKING_TURNS = (
    "body:has(.warplab-stepper.{name}) .warplab-still.{name},"
    ".jp-OutputArea-child:has(.warplab-still) + .jp-OutputArea-child:not(:has(.warplab-stepper)){{display:none}}"
)


def uses_shared_memory(launch: LaunchReport) -> bool:
    return launch.counters.shared_requests > 0


def _heading(frame: Frame) -> str:
    races = f": a race on {count_of(frame['races'], 'element')}" if frame["races"] else ""
    return f"Step {frame['step'] + 1} of {frame['steps']}, {frame['span']}{races}"


def _draw(frame: Frame, room: int) -> bytes:
    heading = textwrap.wrap(_heading(frame), room // 7)
    canvas, x, y, bottom = Canvas(room), 0.0, 10.0 + 16 * len(heading), 0.0
    for row, line in enumerate(heading):
        canvas.text(0, 8 + 16 * row, line, 12)
    for tile in frame["tiles"]:
        columns = tile["columns"]
        width, height = (26, 19) if columns <= 33 else (13, 11)
        across = max(columns * width, text_width(tile["title"], 12, "bold"))
        if x and x + across > room:
            x, y = 0, bottom + 12
        canvas.text(x, y + 8, tile["title"], 12, face="bold")
        for position, cell in enumerate(tile["cells"]):
            left, top = x + position % columns * width, y + 20 + position // columns * height
            canvas.box(left, top, width - 1, height - 1, *_FILLS[cell["state"]][:2])
            if cell["state"] in ("written", "both"):
                canvas.box(left, top, width - 1, 1.5, AMBER)
            if cell["state"] in ("read", "both"):
                canvas.box(left, top + height - 2.5, width - 1, 1.5, BLUE)
            if cell["brief"] and columns <= 33:
                canvas.text(left + width / 2 - 0.5, top + height / 2 - 0.5, cell["brief"], 9, align="m")
            bottom = max(bottom, top + height)
        x += across + 24
    states = {cell["state"] for tile in frame["tiles"] for cell in tile["cells"]}
    canvas.legend(bottom + 12, [entry for state, entry in _FILLS.items() if state in states])
    return canvas.png()


def _as_text(frame: Frame) -> str:
    lines = [_heading(frame)]
    for tile in frame["tiles"]:
        states = [cell["state"] for cell in tile["cells"]]
        counts = (f"{states.count(state):,} {_FILLS[state][2].partition(' (')[0]}" for state in dict.fromkeys(states))
        lines.append(f"  {tile['title']}: {', '.join(counts)}")
        lines += [f"    {cell['name']}  {cell['story'][0]}" for cell in tile["cells"] if cell["state"] == "race"][:1]
    return "\n".join(lines)


class Stepper(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("stepper.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("stepper.css").read_text(encoding="utf-8")

    # The page asks for a block and a step together, and gets all that it draws in one piece.
    _wanted = traitlets.List(traitlets.Int()).tag(sync=True)
    _shown = traitlets.Dict().tag(sync=True)

    def __init__(self, subject: Subject, block: BlockIndex) -> None:
        self._subject, self._races = subject, [item for item in subject.report.findings if item.kind == "race"]
        self._frames = functools.lru_cache(maxsize=4)(self._trace)
        self._name, number = f"warplab-{uuid.uuid4().hex}", subject.block_number(block)
        frames = self._frames(number)
        if not frames.arrays:
            raise NoSuchPicture(
                f"In {subject.kernel}, {subject.block_name(number)} uses no shared memory, so the stepper has "
                "nothing to show. Try .touches() for arrays in global memory."
            )
        step = next(iter(frames.race_steps), 0)
        super().__init__(_wanted=[number, step], _shown=self._view(number, step))
        self.observe(self._show, "_wanted")

    def _trace(self, block: int) -> Frames:
        return Frames(trace_phases(self._subject.rerun(block, every_event=True), self._races))

    def _view(self, block: int, step: int) -> dict[str, Any]:
        subject, frames = self._subject, self._frames(block)
        notes = list(subject.notes)
        if self._races and not frames.race_steps:
            notes.append("No race is in this block's shared memory.")
        return {
            "name": self._name,
            "title": f"The shared memory of {subject.kernel}",
            "block": block,
            "grid": list(subject.geometry.grid),
            "notes": notes,
            "caption": _CAPTION,
            "frame": frames.frame(min(max(step, 0), frames.count - 1)),
        }

    def _show(self, _: Any) -> None:
        block, step = self._wanted
        self._shown = self._view(min(max(block, 0), self._subject.geometry.blocks - 1), step)

    def _still(self) -> Picture:
        shown = self._shown
        title = f"{shown['title']}, {self._subject.block_name(shown['block'])}"
        caption = f"{_CAPTION} In a running notebook you can move through the steps, and point at a cell."
        draw = functools.partial(_draw, shown["frame"])
        return Picture(title, draw, caption, _as_text(shown["frame"]), tuple(shown["notes"]))

    def __repr__(self) -> str:
        return _as_text(self._shown["frame"]) if self._shown else "Stepper()"

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._still()._repr_mimebundle_()

    def _ipython_display_(self, **options: Any) -> None:
        """As two outputs: given one with both forms, JupyterLab picks the widget even when no kernel has it."""
        from IPython.display import display

        still, metadata = self._repr_mimebundle_()
        live = None if is_grading() else super()._repr_mimebundle_(**options)
        if live:
            style = f"<style>{_TAKING_TURNS.format(name=self._name)}</style>"
            still["text/html"] = f'{style}<div class="warplab-still {self._name}">{still["text/html"]}</div>'
        display(still, metadata=metadata, raw=True)
        if live:
            display(live[0] | {"text/plain": ""}, metadata=live[1], raw=True)
