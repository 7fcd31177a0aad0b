"""The bytes that work is noted to touch, against NumPy's flags for the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import warplab
from support import reports
from warplab.findings.byte_sets import CHUNK, ByteSet
from warplab.gpu import execution

SIZE, PAGE = 8 * CHUNK, 4096
near_edges = st.builds(lambda pages, more: max(0, pages * PAGE + more), st.integers(0, 40), st.integers(-2, 2))
spans = st.lists(st.tuples(near_edges, near_edges), min_size=1, max_size=4)


def flags_of(spans):
    flags = np.zeros(SIZE, bool)
    for start, size in spans:
        flags[start : start + size + 1] = True
    return flags


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(spans, spans, near_edges)
def test_sets_of_bytes(one, other, distance):
    ours = [ByteSet.union([ByteSet.of(start, size + 1) for start, size in spans]) for spans in (one, other)]
    flags = flags_of(one)
    np.testing.assert_array_equal(ours[0].as_flags(SIZE), flags)
    assert (ours[0].size, ours[0].first) == (flags.sum(), flags.argmax())
    assert (ours[0] == ours[1]) == np.array_equal(flags, flags_of(other))
    assert ours[0].moved(distance).bytes_shared_with(ours[1]) == (np.roll(flags, distance) & flags_of(other)).sum()
    assert {ours[0].moved(-distance).moved(distance)} == {ours[0]}
    assert ours[0].bytes_shared_with(ByteSet.of(distance, 0)) == 0
    for in_part, test in ((True, np.any), (False, np.all)):
        assert sorted(ours[0].pages(PAGE, in_part)) == list(np.flatnonzero(test(flags.reshape(-1, PAGE), axis=1)))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(near_edges, min_size=1, max_size=6), near_edges)
def test_runs_of_one_length(starts, size):
    ours = ByteSet.of_runs(np.array(starts) - CHUNK, size + 1).moved(CHUNK)
    np.testing.assert_array_equal(ours.as_flags(SIZE), flags_of([(start, size) for start in starts]))


COUNT = 5 * CHUNK + 512
PLACES = {
    "in order": np.arange(COUNT),
    "every third": np.arange(COUNT // 3) * 3,
    "back again": np.r_[0:COUNT:7, 1:COUNT:7],
    "no pattern": np.random.default_rng(0).permutation(COUNT)[: COUNT // 5],
}


@pytest.mark.parametrize("order", PLACES)
@pytest.mark.parametrize(("type_", "width"), [("char", 1), ("int", 4), ("int4", 16)])
def test_each_line_has_the_bytes_that_it_used(order, type_, width, monkeypatch):
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 300)
    source = f"""
    __global__ void k({type_} *x, const int *places, int n) {{
        int i = blockIdx.x * 256 + threadIdx.x;
        if (i >= n) return;
        if (i % 5) x[places[i]] = {type_}(); else ((char *)(x + places[i]))[{width - 1}] = 1;
    }}"""
    places, x = PLACES[order].astype(np.int32), cuda.device_array(COUNT * max(1, width // 4), f"i{min(width, 4)}")
    with reports() as collected:
        warplab.cuda_c(source)["k"][-(-places.size // 256), 256, cuda.stream()](x, cuda.to_device(places), places.size)
    expected = np.zeros((COUNT, width), bool)
    expected[places[np.arange(places.size) % 5 != 0]] = expected[places, -1] = True
    touches = {touch.verb: touch.bytes for _, touch in collected[0].touches}
    np.testing.assert_array_equal(touches["writes"].as_flags(expected.size), expected.ravel())
    assert touches["reads"] == ByteSet.of(0, places.nbytes)
