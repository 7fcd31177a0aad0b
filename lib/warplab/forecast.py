"""Shows that long work is going on, and how long a slow launch will take on the virtual GPU."""

import contextvars
import html
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

_PATIENCE_SECONDS, _REDRAW_SECONDS = 2.0, 0.25
_LOG_PATIENCE_SECONDS = 5.0  # a line in a log stays for good, so it waits longer
_MEASURING_SECONDS, _UPDATE_SECONDS = 0.5, 0.02


class _Bar(Protocol):
    def draw(self, text: str, fraction: float | None, seconds: float) -> None: ...

    def erase(self) -> None: ...


class _NotebookBar:
    """A display, since standard error looks like a failure there, and nbgrader marks it as one."""

    def __init__(self) -> None:
        self._handle: Any = None

    def draw(self, text: str, fraction: float | None, seconds: float) -> None:
        from IPython.display import display

        value = "" if fraction is None else f' value="{fraction:.3f}"'
        style = "width:160px;margin-right:0.8em;vertical-align:middle;accent-color:#0072b2"
        bar = f'<div class="warplab-progress"><progress{value} style="{style}"></progress>{html.escape(text)}</div>'
        data = {"text/html": bar, "text/plain": text}
        if self._handle:
            self._handle.update(data, raw=True)
        else:
            self._handle = display(data, raw=True, display_id=True)

    def erase(self) -> None:
        if self._handle:  # an interrupt may have come before the first drawing was done
            self._handle.update({}, raw=True)


class _TerminalBar:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._progress = Progress(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._progress.add_task("", total=None)
        self._progress.start()

    def draw(self, text: str, fraction: float | None, seconds: float) -> None:
        self._progress.tasks[0].total = None if fraction is None else 1
        self._progress.update(self._task, description=text, completed=fraction or 0, refresh=True)

    def erase(self) -> None:
        self._progress.stop()


class _LogLine:
    def __init__(self) -> None:
        self._said = False

    def draw(self, text: str, fraction: float | None, seconds: float) -> None:
        if not self._said and seconds / max(fraction or 1, 1e-9) > _LOG_PATIENCE_SECONDS:
            print(text, file=sys.stderr, flush=True)
            self._said = True

    def erase(self) -> None:
        pass


def _new_bar() -> _Bar:
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _NotebookBar()
    return _TerminalBar() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _LogLine()


class _Work:
    def __init__(self, label: str) -> None:
        self.label, self.over = label, threading.Event()
        self.forecast: tuple[str, float] | None = None  # in words, and as the fraction done
        self._start, self._lock = time.monotonic(), threading.Lock()
        self._due = self._start + _PATIENCE_SECONDS
        self._bar: _Bar | None = None

    def tick(self) -> None:
        with self._lock:
            if (now := time.monotonic()) < self._due or self.over.is_set():
                return
            self._due, self._bar = now + _REDRAW_SECONDS, self._bar or _new_bar()
            text, fraction = self.forecast or (f"{self.label}: {now - self._start:.0f} s so far.", None)
            self._bar.draw(f"{text} Interrupt to stop it.", fraction, now - self._start)

    def keep_ticking(self) -> None:
        while not self.over.wait(_REDRAW_SECONDS):
            self.tick()

    def finish(self) -> None:
        self.over.set()
        with self._lock:
            if self._bar:
                self._bar.erase()


_current = contextvars.ContextVar[_Work | None]("work", default=None)


@contextmanager
def working(label: str, by_the_clock: bool = True) -> Iterator[None]:
    """Shows a bar once the body has taken two seconds, and erases it afterwards. Nested uses share one bar.

    A thread keeps the bar moving, even through a compile. Without `by_the_clock` only a `Forecast` moves it.
    """
    if outer := _current.get():
        before, outer.label = outer.label, label if by_the_clock else outer.label
        try:
            yield
        finally:
            outer.label, outer.forecast = before, None
        return
    if os.environ.get("NBGRADER_EXECUTION"):
        yield
        return
    token = _current.set(work := _Work(label))
    try:
        if by_the_clock:  # a notebook's kernel knows from the context which cell the thread writes to
            threading.Thread(target=contextvars.copy_context().run, args=(work.keep_ticking,), daemon=True).start()
        yield
    finally:
        _current.reset(token)
        work.finish()


@contextmanager
def quietly() -> Iterator[None]:
    """Shows no bar for the body, however long it takes."""
    token = _current.set(work := _Work(""))
    work.over.set()
    try:
        yield
    finally:
        _current.reset(token)


class Forecast:
    """Tells the enclosing `working` how far a launch has come."""

    def __init__(self, kernel: str, blocks: int) -> None:
        self._kernel, self._blocks, self._due = kernel, blocks, 0.0
        self._start: tuple[float, int] | None = None
        self._last_advance: tuple[float, int] | None = None

    def update(self, blocks_done: int, passes_to_come: int) -> None:
        if (now := time.monotonic()) < self._due or not (work := _current.get()):
            return
        self._due = now + _UPDATE_SECONDS
        done = blocks_done - passes_to_come * self._blocks  # counted from the start of the last pass
        # The first burst may include compiling, so the rate is measured from its end.
        self._start = self._start or (now, done)
        elapsed, since = now - self._start[0], done - self._start[1]
        if not self._last_advance or self._last_advance[1] != done:
            self._last_advance = elapsed, done
        before = self._last_advance[0]
        if elapsed - before > max(_MEASURING_SECONDS, 2 * before / max(1, since)):
            work.forecast = None  # this block is unlike the others, and may never end
        elif since > 0 and elapsed > _MEASURING_SECONDS:
            remaining = elapsed / since * (self._blocks - done)
            duration = f"{remaining / 60:,.0f} minutes" if remaining > 120 else f"{max(2, remaining):.0f} seconds"
            text = f"{self._kernel} needs about {duration} more on the virtual GPU."
            work.forecast = text, elapsed / (elapsed + remaining)
        work.tick()
