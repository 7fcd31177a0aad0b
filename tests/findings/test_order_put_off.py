"""The order that fences give is worked out only when accesses conflict, if need be by a replay."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warplab
from support import findings_of
from warplab.findings.ordering import backlog, facts
from warplab.gpu import execution


@pytest.fixture(autouse=True)
def short_bursts_and_notes(monkeypatch):
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 60)
    monkeypatch.setenv("WARPLAB_DEBUG", "1")


# The last block adds up the sums of all. Each clears what it has read, so a replay needs the arrays as they were.
LAST_BLOCK_SUMS = """
__global__ void k(int *x, int *sums, unsigned *done, int *out) {
    __shared__ bool is_last;
    int t = threadIdx.x, value = x[blockIdx.x];
    __syncthreads();
    if (t == 0) {
        x[blockIdx.x] = 0;
        sums[blockIdx.x] = value;
        if (value) __threadfence();
        is_last = atomicAdd(done, 1) == gridDim.x - 1;
    }
    __syncthreads();
    __syncwarp();
    __syncthreads();
    if (is_last) for (int i = t; i < gridDim.x; i += blockDim.x) atomicAdd(out, sums[i]);
}"""


@pytest.mark.parametrize("unfenced", [None, 0, 170, 298])
def test_the_one_block_without_a_fence_is_found(unfenced, monkeypatch, capsys):
    monkeypatch.setattr(backlog, "LEAST_BYTES", 20_000)
    x, sums, done, out = np.ones(300, np.int32), np.zeros(300, np.int32), np.zeros(1, np.uint32), np.zeros(1, np.int32)
    x[[] if unfenced is None else unfenced] = 0
    findings = findings_of(warplab.cuda_c(LAST_BLOCK_SUMS)["k"][300, 64], x, sums, done, out)
    assert "the order that was put off" in capsys.readouterr().err
    assert [finding.count for finding in findings] == [1] * (unfenced is not None)
    assert all(f"thread 0 of block {unfenced} writes" in finding.message for finding in findings)


SCRIPTED = """
__global__ void k(int *words, int *flags, int2 *plan, const int *meetings, int *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, t = threadIdx.x, total = 0;
    for (int turn = 0; turn < 8; turn++) {
        int2 step = plan[8 * i + turn];
        plan[8 * i + turn].x = 0;
        switch (step.x) {
        case 1: total += words[step.y]; break;
        case 2: words[step.y] = 8 * i + turn; break;
        case 3: total += atomicAdd(flags + step.y % 2, 1); break;
        case 4: FENCE(__threadfence); break;
        case 5: FENCE(__threadfence_block); break;
        case 6: FENCE(__threadfence); total += atomicAdd(flags + step.y % 2, 1); FENCE(__threadfence); break;
        }
        switch (meetings[8 * blockIdx.x + turn]) {
        case 1: __syncthreads(); break;
        case 2: if (t % 32 < 16) __syncwarp(0xFFFF); break;
        case 3: if (t < 64) asm volatile("bar.sync 1, 64;" ::: "memory"); break;
        case 4: __syncwarp(); break;
        }
    }
    out[i] = total;
}"""


def run_scripted(seed):
    """Most blocks touch no word, so that order is put off for several at a time. Every fourth seed has no fence."""
    chance, shape = np.random.default_rng(seed), (30, 96, 8)
    actions = chance.choice([0, 3, 4, 5, 6], shape, p=[0.96, 0.01, 0.01, 0.01, 0.01])
    is_busy = (chance.random((30, 1, 1)) < 0.3) & (chance.random(shape) < 0.02)
    actions = np.where(is_busy, chance.integers(1, 3, shape), actions)
    plan = np.stack([actions, chance.integers(12, size=shape)], axis=-1).astype(np.int32).view(np.int64)
    meetings = chance.choice([0, 1, 1, 1, 2, 3, 4], (30, 8)).astype(np.int32)
    kernel = warplab.cuda_c(f"#define FENCE(name) {'name()' if seed % 4 else ''}{SCRIPTED}")["k"]
    words, flags, out = np.zeros(12, np.int32), np.zeros(2, np.int32), np.zeros(30 * 96, np.int32)
    return findings_of(kernel[30, 96], words, flags, plan, meetings, out)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n < 3 else pytest.mark.slow) for n in range(60)])
def test_seeded_fences_and_partial_barriers(seed, every_way, capsys):
    assert {finding.kind for finding in run_scripted(seed)} == {"race"}
    assert "the order that was put off" in capsys.readouterr().err


numbers = st.lists(st.builds(lambda leaves, bit: leaves * facts.LEAF + bit, st.integers(0, 20), st.integers(0, 2)))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(numbers, numbers)
def test_sets_of_facts_hold_what_pythons_do(one, other):
    ours = [facts.union(map(facts.set_of, part)) for part in (one, other)]
    both, every = facts.joined(*ours), [leaves * facts.LEAF + bit for leaves in range(70) for bit in range(3)]
    assert {number for number in every if facts.holds(both, number)} == {*one, *other}
    assert facts.joined(both, ours[0]) is both
