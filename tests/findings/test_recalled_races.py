"""A shadow in traces has forgotten which thread came first. Findings must be those of one that forgets nothing."""

import itertools
import math

import numpy as np
import pytest

import warplab
from support import findings_of
from warplab.findings.ordering import forms, shadow_keeper
from warplab.gpu import execution

BLOCKS, THREADS, TURNS = 24, 40, 3
WORDS = BLOCKS * THREADS * TURNS
# What a thread does next depends on what it finds in `plan`, which it then wipes. So a second run needs the old one.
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
    }
    out[i] = total;
}"""


@pytest.fixture
def notes(monkeypatch, capsys):
    """With short bursts, so that a small launch forgets."""
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 60)
    monkeypatch.setenv("WARPLAB_DEBUG", "1")
    return lambda: capsys.readouterr().err


@pytest.fixture
def in_traces(monkeypatch):
    monkeypatch.setattr(forms, "LEAST_LIMIT", 2)
    monkeypatch.setattr(forms, "LEAST_SHAPES", 2)
    monkeypatch.setattr(shadow_keeper, "TRACED_SHARE", -math.inf)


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


def run_scripted(seed):
    kernel, arrays = warplab.cuda_c(SCRIPTED)["k"], np.full((2, WORDS), 7, np.uint32)
    plan = plan_of(seed).view(np.int64)
    return findings_of(kernel[BLOCKS, THREADS], arrays[0].copy(), arrays[1].copy(), plan, np.zeros(WORDS, np.uint32))


QUICK = 0, 1, 2, 110  # in the last, it matters whether two earlier readers were of one block


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in range(150)])
def test_seeded_races_between_blocks(seed, every_way, notes):
    assert {finding.kind for finding in run_scripted(seed)} == {"race"}
    assert "recalled" in notes()


@pytest.mark.parametrize("most", [1, 5])
def test_cells_keep_their_stamps_once_there_is_no_room_for_traces(most, every_way, notes, monkeypatch):
    monkeypatch.setattr(forms, "MOST_TRACES", most)
    assert run_scripted(0)
    assert "recalled" in notes()


def test_a_first_block_that_uses_much_of_the_array_leads_to_codes(every_way, notes, monkeypatch):
    monkeypatch.setattr(shadow_keeper, "_CELLS_PER_BURST", 0)
    assert run_scripted(0)
    forms_taken = [line.endswith("in traces") for line in notes().splitlines() if "the shadow of 11,520" in line]
    assert (True, False) in itertools.pairwise(forms_taken)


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
def test_a_kernel_with_fences_forgets_nothing(waits, in_traces, notes):
    places = np.random.default_rng(0).permutation(BLOCKS * THREADS).astype(np.int32)
    arrays = np.zeros(places.size, np.uint8), places, np.zeros(1, np.int32), np.zeros(1, np.int32)
    findings = findings_of(warplab.cuda_c(HANDED_ON)["k"][BLOCKS, THREADS], *arrays, np.bool_(waits))
    assert ["thread 20 of block 12 writes" in finding.message for finding in findings] == ([] if waits else [True])
    assert "in traces" not in notes()


# %r4 is set by block 0 alone, and later blocks find it in their registers.
LEFT_OVER = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry k(.param .u64 cells) {
    .reg .pred %p<3>;
    .reg .b32 %r<6>;
    .reg .b64 %rd<3>;
    mov.u32 %r1, %ctaid.x;
    mov.u32 %r2, %tid.x;
    setp.eq.u32 %p1, %r1, 0;
    @%p1 mov.u32 %r4, 10;
    setp.eq.u32 %p2, %r1, 99;
    @%p2 sub.u32 %r1, %r1, %r4;
    mad.lo.u32 %r3, %r1, 32, %r2;
    mul.lo.u32 %r5, %r3, 37;
    rem.u32 %r5, %r5, 3203;
    ld.param.u64 %rd1, [cells];
    cvt.u64.u32 %rd2, %r5;
    add.u64 %rd1, %rd1, %rd2;
    selp.u32 %r5, 1, 2, %p2;
    st.global.u8 [%rd1], %r5;
    ret;
}"""


def test_no_thread_is_named_if_the_second_run_goes_another_way(in_traces, notes):
    (finding,) = findings_of(warplab.ptx(LEFT_OVER)["k"][100, 32], np.zeros(3203, np.uint8))
    assert "another block writes" in finding.message
    assert "thread 0 of block 99 writes" in finding.message
    assert finding.count == 32


def test_the_pause_between_blocks_moves_no_other_end_of_a_burst(notes, monkeypatch, request):
    """Where a burst ends decides which line an endless loop is stopped at."""
    ends, run = [], execution.Execution.run

    def noting_ends(self):
        for burst in run(self):
            if not self.settings.rehearsal:
                ends[-1].add(self._machine.executed)
            yield burst

    monkeypatch.setattr(execution.Execution, "run", noting_ends)
    for _ in range(2):
        ends.append(set())
        run_scripted(0)
        request.getfixturevalue("in_traces")
    assert ends[0] < ends[1]
