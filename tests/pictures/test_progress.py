"""The clock here is a fake, so no test waits."""

import io
import sys
import threading
from types import SimpleNamespace

import IPython.display
import pytest

import warplab
from warplab import forecast
from warplab.forecast import Forecast, working


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(forecast, "time", clock)
    return clock


@pytest.fixture
def notebook(monkeypatch):
    """Each output, as the list of what it has shown."""
    outputs, drawn = [], threading.Event()

    def display(data, **_):
        outputs.append(history := [data])
        drawn.set()
        return SimpleNamespace(update=lambda data, **_: history.append(data))

    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr(IPython.display, "display", display)
    return SimpleNamespace(outputs=outputs, drawn=drawn)


def launch(clock, seconds):
    """Of 100 blocks, at one a second."""
    with working("Running k", by_the_clock=False):
        progress = Forecast("<k>", 100)
        for done in range(seconds + 1):
            progress.update(done, 0)
            clock.now += 1


def test_a_notebook_gets_one_bar_that_is_emptied_even_by_an_interrupt(clock, notebook, capsys):
    with pytest.raises(KeyboardInterrupt), working("Checking", by_the_clock=False):
        launch(clock, 25)
        raise KeyboardInterrupt
    ((*_, last, erased),) = notebook.outputs
    assert 'value="0.250"' in last["text/html"] and "&lt;k&gt; needs about 75 seconds more" in last["text/html"]
    assert erased == {}
    assert capsys.readouterr() == ("", "")


def test_a_forecast_is_withdrawn_when_a_block_does_not_end(clock, notebook):
    with working("Running k", by_the_clock=False):
        progress = Forecast("k", 5)
        for done in (0, 1, 2, 3, 3, 3, 3, 3):
            progress.update(done, 0)
            clock.now += 1
    texts = [drawn["text/plain"] for drawn in notebook.outputs[0][:-1]]
    assert "seconds more" in texts[0] and texts[-1].startswith("Running k: 7 s so far.")


def test_the_bar_shows_while_nothing_reports(clock, notebook):
    with working("Compiling"):
        clock.now = 3
        assert notebook.drawn.wait(60)
    assert notebook.outputs[0][0]["text/plain"].startswith("Compiling: 3 s so far.")


def test_short_work_shows_nothing(clock, notebook):
    launch(clock, 1)
    assert notebook.outputs == []


def test_grading_is_silent(clock, notebook, monkeypatch, capsys):
    monkeypatch.setenv("NBGRADER_EXECUTION", "1")
    launch(clock, 25)
    assert (notebook.outputs, capsys.readouterr()) == ([], ("", ""))


def test_a_log_gets_one_plain_line(clock, capsys):
    launch(clock, 25)
    assert capsys.readouterr() == ("", "<k> needs about 98 seconds more on the virtual GPU. Interrupt to stop it.\n")


def test_a_terminal_gets_a_bar_that_is_redrawn_and_erased(clock, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    for name, value in {"TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    launch(clock, 25)
    erase_line, up = "\x1b[2K", "\x1b[1A"
    assert "75 seconds more" in terminal.getvalue().split(erase_line)[-2]
    assert terminal.getvalue().count("\n") == 1
    assert terminal.getvalue().endswith(up + erase_line)


def test_a_slow_check_shows_a_bar(clock, notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a notebook saves its progress

    def to_fahrenheit(celsius, out):
        clock.now += 3
        notebook.drawn.wait(60)

    warplab.check(to_fahrenheit)
    assert notebook.outputs[0][0]["text/plain"].startswith("Checking to_fahrenheit: ")
