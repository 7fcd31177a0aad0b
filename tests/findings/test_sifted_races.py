"""A sieve does not know which thread came first. Findings must be those of a shadow that forgets nothing."""

import re

import numpy as np
import pytest

import warplab
from support import findings_of
from warplab.findings.ordering import doubts, search, shadow_keeper
from warplab.gpu import execution

BLOCKS, THREADS, TURNS = 24, 40, 3
WORDS = BLOCKS * THREADS * TURNS
# What a thread does next depends on what it finds in `plan`, which it then wipes. So a replay needs the old one.
SCRIPTED = """
__global__ void k(unsigned *a, unsigned *b, int2 *plan, unsigned *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned total = 0;
    for (int turn = 0; turn < 3; turn++) {
        int2 step = plan[3 * i + turn];
        plan[3 * i + turn] = make_int2(-1, 0);
        unsigned *word = (step.x & 16 ? b : a) + step.y;
        switch (step.x & 15) {
        case 0: total += *word; break;
        case 1: total ^= __ldcg(word); break;
        case 2: *word = i + 1; break;
        case 3: __stcg(word, 7u); break;
        case 4: atomicAdd(word, 1); break;
        case 5: atomicOr_block(word, i); break;
        case 6: *word *= 3; break;
        case 7: ((char *)word)[i & 3] = i; break;
        case 8: total += ((short *)word)[i & 1]; break;
        case 9: *(uint4 *)((size_t)word & ~15) = make_uint4(i, i, i, i); break;
        }
        if (turn == 1) __syncthreads();
        BETWEEN_TURNS
    }
    out[i] = total;
}"""


@pytest.fixture
def notes(monkeypatch, capsys):
    """With short bursts, so that a small launch has some to replay."""
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 60)
    monkeypatch.setenv("WARPLAB_DEBUG", "1")
    return lambda: capsys.readouterr().err


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(shadow_keeper, "LEAST_LIMIT", 2)
    monkeypatch.setattr(shadow_keeper, "LEAST_SHAPES", 2)


def plan_of(seed):
    """Each step has a word of its own, but for strays, which gather at a few. Later blocks add `b` and narrow ops."""
    chance = np.random.default_rng(seed)
    actions, words = chance.integers(7, size=WORDS), chance.permutation(WORDS)
    actions[WORDS // 2 :] = chance.integers(9, size=WORDS // 2) + 16 * chance.integers(2, size=WORDS // 2)
    for home in chance.integers(WORDS, size=25):
        strays = chance.integers(home, WORDS, 3)
        strays[0] = min(strays[1] + chance.integers(THREADS), WORDS - 1)  # most likely of the same block
        kinds = chance.choice([0, 1, 3, 4, 5] if home % 2 else 10, 3)
        actions[strays], words[strays] = kinds + (actions[home] & 16), words[home]
    return np.stack([actions, words], axis=1).astype(np.int32)


def run_scripted(seed, between_turns="", geometry=(BLOCKS, THREADS)):
    kernel = warplab.cuda_c(SCRIPTED.replace("BETWEEN_TURNS", between_turns))["k"]
    a, b, plan = np.full(WORDS, 7, np.uint32), np.full(WORDS, 7, np.uint32), plan_of(seed).view(np.int64)
    return findings_of(kernel[geometry], a, b, plan, np.zeros(WORDS, np.uint32))


def seeds(quick, count):
    return [pytest.param(seed, marks=() if seed < quick else pytest.mark.slow) for seed in range(count)]


@pytest.mark.parametrize("seed", seeds(3, 150))
def test_seeded_races_between_blocks(seed, every_way, notes):
    assert {finding.kind for finding in run_scripted(seed)} == {"race"}
    assert "cells in doubt" in notes()


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_seeded_races_with_fences(seed, every_way, notes):
    assert run_scripted(seed, between_turns="if (i % 3) __threadfence(); atomicAdd(out + 2879, 1); __threadfence();")
    assert "cells in doubt" in notes()


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_seeded_races_among_blocks_that_run_side_by_side(seed, every_way, notes):
    """The first block waits for the last."""
    waits = """
        if (turn == 0 && i == 959) atomicAdd(out + 2879, 1);
        if (turn == 1 && i == 0) while (!atomicAdd(out + 2879, 0));"""
    assert run_scripted(seed, between_turns=waits)
    assert "cells in doubt" in notes()


@pytest.mark.parametrize("seed", seeds(2, 40))
def test_seeded_races_in_one_block(seed, every_way, notes):
    assert run_scripted(seed, geometry=(1, BLOCKS * THREADS))
    assert "cells in doubt" in notes()


@pytest.mark.parametrize("room", [0, 2**12])
def test_cells_in_doubt_are_shared_out_among_replays(room, every_way, notes, monkeypatch):
    monkeypatch.setattr(search.Search, "_room", lambda _: room)
    assert run_scripted(0)
    counts = list(map(int, re.findall(r"(\d+) cells in doubt", notes())))
    assert len(counts) > 10
    assert max(counts) <= max(1, room // 24)  # each has been read and written, so it takes three stamps


def test_the_first_lane_is_named_whichever_replay_finds_it(every_way, notes, monkeypatch):
    source = """
    __global__ void k(int *x, const int *places) {
        x[places[min(blockIdx.x, 10) * 32 + threadIdx.x]] = blockIdx.x + 1;
    }"""
    monkeypatch.setattr(search.Search, "_room", lambda _: 0)
    places = np.random.default_rng(0).permutation(352).astype(np.int32)
    (finding,) = findings_of(warplab.cuda_c(source)["k"][12, 32], np.zeros(352, np.int32), places)
    assert "thread 0 of block 11 writes" in finding.message
    assert notes().count("for 1 cells in doubt") >= 32


HANDED_ON = """
__global__ void k(unsigned char *cells, const int *places, int *done, int *out, bool waits) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    cells[places[i]] = i;
    __threadfence();
    if (waits) atomicAdd(done, 1);
    __threadfence();
    if (i == gridDim.x * blockDim.x - 1) *out = cells[places[500]];
}"""


@pytest.mark.parametrize("waits", [True, False])
def test_a_replay_knows_the_order_that_fences_gave(waits, no_room, notes):
    places = np.random.default_rng(0).permutation(BLOCKS * THREADS).astype(np.int32)
    arrays = np.zeros(places.size, np.uint8), places, np.zeros(1, np.int32), np.zeros(1, np.int32)
    findings = findings_of(warplab.cuda_c(HANDED_ON)["k"][BLOCKS, THREADS], *arrays, np.bool_(waits))
    assert ["thread 20 of block 12 writes" in finding.message for finding in findings] == ([] if waits else [True])
    assert "for 1 cells in doubt" in notes()


IN_A_CLUSTER = """
__global__ void __cluster_dims__(2, 1, 1) k(int *x, const int *places, int *out, bool waits) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = i;
    if (waits) asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
    out[i] = x[places[i]];
}"""


@pytest.mark.parametrize("waits", [True, False])
def test_a_replay_knows_what_a_cluster_had_waited_for(waits, h100, every_way, notes):
    places = np.random.default_rng(0).permutation(1024).astype(np.int32)
    arrays = np.zeros(1024, np.int32), places, np.zeros(1024, np.int32)
    assert bool(findings_of(warplab.cuda_c(IN_A_CLUSTER)["k"][2, 512], *arrays, np.bool_(waits))) != waits
    assert "cells in doubt" in notes()


def test_the_wide_cells_of_bulk_copies_are_split_in_a_replay(h100, every_way, notes):
    source = """
    __global__ void k(int4 *x, const int *places) {
        __shared__ int4 own[64];
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        own[threadIdx.x] = make_int4(i, i, i, i);
        unsigned from = __cvta_generic_to_shared(own + threadIdx.x);
        if (i < 1000) asm volatile(
            "fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16;"
            "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" :: "l"(x + places[i]), "r"(from) : "memory");
        if (i == 1023) ((char *)(x + places[900]))[13] = 1;
    }"""
    places = np.random.default_rng(0).permutation(1000).astype(np.int32)
    (finding,) = findings_of(warplab.cuda_c(source)["k"][16, 64], np.zeros(2000, np.int64), places)
    assert "thread 4 of block 14" in finding.message
    assert "for 1 cells in doubt" in notes()


@pytest.mark.parametrize(
    "use",
    [
        "x[place] = 1;",
        "x[place] += x[other];",
        "atomicAdd(x + place % 500, 1);",
        "int old = x[place]; __syncthreads(); x[places[i ^ 32]] = old;",
    ],
)
def test_usual_kernels_need_no_replay(use, one_way, no_room, notes, monkeypatch):
    monkeypatch.setattr(doubts, "RECENT_CELLS", 256)
    source = f"""
    __global__ void k(int *x, const int *places) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x, place = places[i], other = 2048 + places[i / 2];
        {use}
    }}"""
    places = np.random.default_rng(0).permutation(2048).astype(np.int32)
    assert not findings_of(warplab.cuda_c(source)["k"][32, 64], np.zeros(4096, np.int32), places)
    assert re.findall("sifted|replayed", notes()) == ["sifted"]


def test_a_regular_shadow_is_sifted_if_it_does_not_fit_beside_a_checkpoint(every_way, notes, monkeypatch):
    """By then it has many stamps, which the replay must start from."""
    source = """
    __global__ void k(char *regular, char *scattered) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        regular[i == 32767 ? 100 : i] += 1;
        if (i > 16384) scattered[i * i % 65537 / 16] = 0;
    }"""
    monkeypatch.setattr(search, "LEAST_ROOM", 0)
    arrays = np.zeros(32768, np.int8), np.zeros(4097, np.int8)
    findings = findings_of(warplab.cuda_c(source)["k"][128, 256], *arrays)
    assert {"thread 100 of block 0 writes" in finding.message for finding in findings} == {True}
    assert "an array of 32,768 bytes" in notes()
