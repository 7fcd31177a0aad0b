"""Which bytes of an allocation are set, against an array of NumPy's with a flag for each."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda

import warplab
from support import findings_of
from warplab.driver.current import attached_driver
from warplab.gpu.memory import BadAddress, Memory

SIZE = 203
places = st.integers(0, SIZE)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.booleans(), places, places, st.integers(0, SIZE - 1)), max_size=6))
def test_after_the_hosts_writes_and_copies(steps):
    memory, unset = Memory(2**20), np.ones(SIZE, bool)
    start = memory.allocate(SIZE)
    for copies, target, source, size in steps:
        size = min(size, SIZE - max(target, source))
        if copies:
            memory.copy(start + target, start + source, size)
        else:
            memory.write(start + target, size, 1)
        unset[target:][:size] = unset[source:][:size].copy() if copies else False
        np.testing.assert_equal(memory.unset_bytes(start, SIZE), unset)
        np.testing.assert_equal(memory.unset_bytes(start + source, size), unset[source:][:size])
        assert memory.are_set(start + source, size) == (not unset[source:][:size].any())


@pytest.mark.parametrize("starts", [[0, SIZE - 3], [-1, 8]])
def test_runs_outside_the_allocation_are_refused(starts):
    memory = Memory(2**20)
    with pytest.raises(BadAddress):
        memory.mark_set(memory.allocate(SIZE), 4, np.array(starts))


TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long", 16: "ulonglong2"}
SOURCE = "\n".join(
    f"""__global__ void copy{width}(char *to, const int *targets, const char *from, const int *sources) {{
    int i = threadIdx.x;
    if (targets[i] >= 0) (({name} *)to)[targets[i]] = ((const {name} *)from)[sources[i]];
}}"""
    for width, name in TYPES.items()
)


def test_after_a_kernels_stores_and_for_its_loads(every_way):
    """Any set byte makes an element set. A vector's elements count apart."""
    random, kernels, lanes = np.random.default_rng(0), warplab.cuda_c(SOURCE), np.arange(64, dtype=np.int32)
    memory, ones, mistakes = attached_driver().backend.memory, np.ones(1024, np.uint8), 0
    layouts = lanes, lanes[::-1].copy(), lanes // 2, np.where(lanes % 7, lanes, -1)
    for _ in range(24):
        array, unset = cuda.device_array(1200, np.uint8), np.ones(1200, bool)
        for width in random.choice(list(TYPES), 2):
            targets = layouts[random.integers(4)]
            targets = np.where(targets < 0, -1, targets + random.integers(3)).astype(np.int32)
            assert not findings_of(kernels[f"copy{width}"][1, 64], array, targets, ones, 0 * lanes)
            unset.reshape(-1, width)[targets[targets >= 0]] = False
        np.testing.assert_equal(memory.unset_bytes(array.__cuda_array_interface__["data"][0], 1200), unset)

        width, sources = random.choice(list(TYPES)), layouts[random.integers(3)] + np.int32(random.integers(3))
        findings = findings_of(kernels[f"copy{width}"][1, 64], ones, lanes, array, sources)
        guilty = unset.reshape(-1, max(1, width // 8), min(width, 8)).all(axis=2).any(axis=1)[sources]
        assert [(finding.kind, finding.count) for finding in findings] == [("uninitialized", guilty.sum())][
            : guilty.sum()
        ]
        mistakes += guilty.any()
    assert 4 < mistakes < 20
