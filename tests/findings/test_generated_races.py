"""Random accesses and barriers, against a brute-force search of every pair of accesses."""

import itertools

import numpy as np
import pytest
from numba import cuda, int32

import warplab
from support import findings_of

pytestmark = pytest.mark.usefixtures("every_way")

NOTHING, READ, WRITE, ATOMIC = range(4)
NO_BARRIER, WARP_BARRIER, BLOCK_BARRIER = range(3)
BLOCKS, THREADS, PHASES = 2, 64, 4


@cuda.jit
def act(cells, script, barriers, out):
    i = cuda.grid(1)
    for phase in range(PHASES):
        if script[phase, i] == READ:
            out[phase, i] = cells[0]
        elif script[phase, i] == WRITE:
            cells[0] = 1000 * (phase + 1) + 7 * i
        elif script[phase, i] == ATOMIC:
            cuda.atomic.add(cells, 0, 10**6)
        if barriers[phase] == WARP_BARRIER:
            cuda.syncwarp()
        elif barriers[phase] == BLOCK_BARRIER:
            cuda.syncthreads()


@cuda.jit
def in_global_memory(cells, script, barriers, out):
    act(cells, script, barriers, out)


@cuda.jit
def in_shared_memory(_, script, barriers, out):
    cells = cuda.shared.array(1, int32)
    cells[0] = 0
    cuda.syncthreads()
    act(cells, script, barriers, out)


def has_race(script, barriers, shared):
    for (p, a), (q, b) in itertools.combinations(np.argwhere(script).tolist(), 2):
        kinds, between = {script[p, a], script[q, b]}, set(barriers[p:q].tolist())
        if a == b or kinds in ({READ}, {ATOMIC}):
            continue
        if a // THREADS != b // THREADS:
            if not shared:
                return True
        elif BLOCK_BARRIER not in between and not (WARP_BARRIER in between and a // 32 == b // 32):
            return True
    return False


@pytest.mark.parametrize("trials", [250, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("shared", [False, True], ids=["global", "shared"])
def test_a_race_is_reported_exactly_when_there_is_one(shared, trials):
    random, racy = np.random.default_rng(0), 0
    for _ in range(trials):
        script, barriers = np.zeros((PHASES, BLOCKS * THREADS), np.int8), random.integers(0, 3, PHASES)
        threads = [0, 1, 2, 32, 33, 64, 65, 96][: random.integers(2, 9)]
        for _ in range(random.integers(2, 8)):
            kind = random.choice([READ, WRITE, ATOMIC], p=[0.6, 0.2, 0.2])
            script[random.integers(PHASES), random.choice(threads)] = kind
        kernel = (in_shared_memory if shared else in_global_memory)[BLOCKS, THREADS]
        findings = findings_of(kernel, np.zeros(1, np.int32), script, barriers, np.zeros(script.shape, np.int32))
        expected = has_race(script, barriers, shared)
        assert {finding.kind for finding in findings} == ({"race"} if expected else set()), (
            np.argwhere(script),
            barriers,
        )
        racy += expected
    assert 0.2 < racy / trials < 0.8


OF_ANY_WIDTH = """
template <typename T> __device__ void use(T *cell, int kind, unsigned long long value, unsigned long long *out) {
    if (kind == 1) *out = *cell;
    if (kind == 2) *cell = value;
}

__global__ void k(unsigned char *cells, const int *script, unsigned long long *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int phase = 0; phase < 4; phase++) {
        const int *step = script + 3 * (phase * 128 + i);
        unsigned long long value = 0x0101010101010101ull * (i + phase % 2 * 128);
        if (step[0] == 3) atomicAdd((unsigned *)(cells + step[2]), 1);
        else if (step[1] == 1) use(cells + step[2], step[0], value, out + i);
        else if (step[1] == 4) use((unsigned *)(cells + step[2]), step[0], value, out + i);
        else use((unsigned long long *)(cells + step[2]), step[0], value, out + i);
        __syncthreads();
    }
}"""


def bytes_race(script):
    phase, thread = np.indices(script.shape[:2]).reshape(2, -1, 1)
    kind, width, start = script.reshape(-1, 3).T[:, :, None]
    overlap = (start < (start + width).T) & (start + width > start.T) & (kind > 0) & (kind.T > 0)
    is_ordered = (thread == thread.T) | (thread // THREADS == thread.T // THREADS) & (phase != phase.T)
    return (overlap & ~is_ordered & ((kind != kind.T) | (kind == WRITE))).any()


def test_so_it_is_when_widths_mix_and_lanes_scatter():
    """Each block has half of the bytes, and one access strays. `every_way` has the shadow packed all the while."""
    random, racy, kernel = np.random.default_rng(0), 0, warplab.cuda_c(OF_ANY_WIDTH)["k"][BLOCKS, THREADS]
    lanes = np.arange(THREADS)
    layouts = lanes, lanes[::-1], lanes.reshape(8, 8).T.ravel(), random.permutation(THREADS)
    for _ in range(120):
        script = np.zeros((PHASES, BLOCKS, THREADS, 3), np.int32)
        for step in script:
            kind = random.choice([READ, WRITE, ATOMIC], p=[0.4, 0.4, 0.2])
            width = 4 if kind == ATOMIC else random.choice([1, 4, 8])
            step[..., :2] = kind, width
            step[..., 2] = width * layouts[random.integers(4)] + 8 * THREADS * np.arange(BLOCKS)[:, None]
        stray = script[tuple(random.integers(script.shape[:3]))]
        stray[2] = stray[1] * random.integers(8 * BLOCKS * THREADS // stray[1])
        script = script.reshape(PHASES, -1, 3)
        findings = findings_of(kernel, np.zeros(1024, np.uint8), script, np.zeros(128, np.uint64))
        assert {finding.kind for finding in findings} == ({"race"} if bytes_race(script) else set()), script
        racy += bool(findings)
    assert 24 < racy < 96
