"""The books that are kept of a library's operation, against the elements that NumPy says its views hold."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from warplab.driver.calls import Driver
from warplab.driver.virtual import library
from warplab.driver.virtual.machine import VirtualMachine
from warplab.gpu.devices import DEVICES
from warplab.gpu.launch import ArrayInfo, Pointer
from warplab.perf.libraries import LibraryWork

SHAPE, WORK = (3, 4, 5), LibraryWork("operation")
NUMBERS = np.arange(60, dtype=np.int32).reshape(SHAPE)
views = st.builds(
    lambda index, order: NUMBERS.transpose(order)[index], basic_indices((3, 3, 3)), st.permutations(range(3))
)
views = views.filter(lambda view: view.ndim and view.size and min(view.strides) >= 0)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture(autouse=True, scope="module")
def few_rows_at_a_time():
    with mock.patch.object(library, "ROWS_AT_A_TIME", 7):
        yield


class Bench:
    def __init__(self):
        self.machine, self.reports, self.races = VirtualMachine(DEVICES["t4"]), [], []
        self.machine.library_listener, self.machine.race_listener = self.reports.append, self.races.extend
        self.driver = Driver(self.machine)
        self.first, self.second = (self.driver.allocate(NUMBERS.nbytes) for _ in range(2))

    def at(self, view, start=None):
        return [Pointer((start or self.first) + 4 * int(view.flat[0]), ArrayInfo("x", view.shape, view.strides, 4))]

    def set_elements(self, start):
        return set(np.flatnonzero(~self.machine.memory.unset_bytes(start, NUMBERS.nbytes)[::4]))


@seeded
@given(views, views)
def test_only_what_is_written_is_set(written, read):
    bench = Bench()
    bench.driver.operate(0, WORK, [], bench.at(written))
    bench.driver.operate(0, WORK, bench.at(read), [])
    assert bench.set_elements(bench.first) == set(written.flat)
    assert bool(bench.reports[-1].findings) == (not set(read.flat) <= set(written.flat))


@seeded
@given(views, views)
def test_a_copy_of_what_is_unset_is_unset(written, copied):
    bench = Bench()
    bench.driver.operate(0, WORK, [], bench.at(written))
    bench.driver.operate(0, WORK, bench.at(copied), bench.at(copied, bench.second), None, "copied")
    assert (bench.set_elements(bench.second), bench.reports[-1].findings) == (set(written.flat) & set(copied.flat), [])


@seeded
@given(views, views)
def test_streams_race_only_where_views_overlap(one, other):
    bench = Bench()
    for view in (one, other):
        bench.driver.operate(bench.driver.create_stream(), WORK, [], bench.at(view))
    assert bool(bench.races) == bool(set(one.flat) & set(other.flat))


@pytest.mark.parametrize(
    ("work", "seconds", "bound"),
    [
        (LibraryWork("add", 2 * 10**9, 10**9), 3e9 / 1419e9, "DRAM bandwidth"),
        (LibraryWork("mm", operations=10**12, factors="16F"), 1 / 312 / 0.9, "tensor cores"),
        (LibraryWork("mm", operations=10**12, factors="TF32"), 1 / 156 / 0.9, "tensor cores"),
        (LibraryWork("mm", operations=10**12), 1 / 19.5 / 0.9, "float32 arithmetic"),
        (LibraryWork("add", 8, 4), 5.8e-6, "launch overhead"),
    ],
)
def test_its_time_follows_the_a100s_data_sheet(work, seconds, bound):
    assert work.timed(DEVICES["a100"]) == (pytest.approx(seconds, rel=0.01), bound)
