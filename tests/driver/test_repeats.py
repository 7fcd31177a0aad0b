"""A launch is skipped only if it would do just what it did before."""

import numpy as np
import pytest
from numba import cuda

import warplab
from support import reports
from warplab.driver.current import attached_driver
from warplab.runtime.launcher import Launcher, TooMuchWork


@pytest.fixture
def runs(monkeypatch):
    """The names of the kernels that really ran."""
    names, run = [], Launcher.run

    def counted(launcher, *arguments):
        outcome = run(launcher, *arguments)
        names.append(outcome.report.kernel)
        return outcome

    monkeypatch.setattr(Launcher, "run", counted)
    return names


@cuda.jit
def scale(x, out, factor):
    i = cuda.grid(1)
    out[i] = 0
    out[i] += factor * x[i]


@cuda.jit
def count_down(x):
    x[cuda.grid(1)] = max(0, x[cuda.grid(1)] - 1)


def arrays(count):
    return cuda.to_device(np.arange(64.0)), *(cuda.device_array(64) for _ in range(count))


def test_a_timing_loop_runs_twice_and_is_timed_in_full(runs):
    (x, y, z), start, end = arrays(2), cuda.event(), cuda.event()
    with reports() as collected:
        start.record()
        for _ in range(50):
            scale[2, 32](x, y, 2)
            scale[2, 32](y, z, 3)
        end.record()
    assert len(runs) == 4
    assert z.copy_to_host().tolist() == [6 * i for i in range(64)]
    assert [report.as_json() for report in collected] == [collected[0].as_json()] * 100
    assert start.elapsed_time(end) == pytest.approx(100 * 1000 * collected[0].seconds)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, out: x.copy_to_device(np.ones(64)),
        lambda x, out: x[5:6].copy_to_device(x[9:10]),
        lambda x, out: out.copy_to_device(np.ones(64)),
        lambda x, out: count_down[1, 64](x),
        lambda x, out: attached_driver().backend.benchmark(lambda: count_down[1, 64](out)),
        lambda x, out: warplab.use("a100"),
    ],
)
def test_any_change_has_it_run_again(change, runs):
    x, out = arrays(1)
    for _ in range(5):
        scale[2, 32](x, out, 2)
    change(x, out)
    runs.clear()
    scale[2, 32](x, out, 2)
    assert runs == ["scale"]
    assert out.copy_to_host().tolist() == (2 * x.copy_to_host()).tolist()


def test_a_launch_that_feeds_on_its_own_result_runs_until_that_settles(runs):
    (x,) = arrays(0)
    for launches in range(1, 200):
        count_down[1, 64](x)
        assert x[63] == max(0, 63 - launches)
    assert 63 < len(runs) < 199


def test_a_loop_that_comes_back_to_the_same_memory_is_skipped_too(runs):
    x, out = arrays(1)
    for turn in range(40):
        if turn == 30:
            x[63:].copy_to_device(np.ones(1))
        scale[2, 32](x, out, 2)
        assert out[63] == (126 if turn < 30 else 2)
        count_down[1, 64](out)
        assert out[63] == (125 if turn < 30 else 1)
    assert len(runs) == 8


def test_mapped_memory_is_read_each_time():
    x, out = cuda.mapped_array(64), cuda.device_array(64)
    for value in (1, 1, 1, 1, 7):
        x[:] = value
        scale[2, 32](x, out, 2)
        assert out.copy_to_host().tolist() == [2 * value] * 64


def test_a_skipped_launch_prints_races_and_uses_up_work(runs, monkeypatch):
    @cuda.jit
    def greet(x):
        x[0] = cuda.threadIdx.x
        print("hello")

    (x,), allowance = arrays(0), attached_driver().backend.allowance
    monkeypatch.setattr(allowance, "total", 2000)
    with reports() as collected, pytest.raises(TooMuchWork):
        for _ in range(2000):
            greet[1, 2](x)
    assert len(runs) == 2 < len(collected)
    assert {(report.printed, report.errors[0].kind) for report in collected} == {("hello\nhello\n", "race")}


def test_skipped_launches_still_race_with_other_streams(runs):
    x, out = arrays(1)
    with reports() as collected:
        for stream in [cuda.stream()] * 4 + [cuda.stream()]:
            scale[2, 32, stream](x, out, 2)
    assert len(runs) == 2
    assert [bool(report.errors) for report in collected] == [False] * 4 + [True]
