"""Writes with no pattern, to more bytes than the pool holds. The race detector must still name both threads."""

import numpy as np
import pytest

import warplab
from support import findings_of
from warplab.findings.ordering import shadow_keeper

BLOCKS, THREADS, ROUNDS = 300, 96, 9
SOURCE = """
__global__ void k(unsigned char *cells, const int *places, int first_words) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, count = gridDim.x * blockDim.x;
    if (i < first_words) ((unsigned *)cells)[count * 9 / 4 + i] = 1;
    for (int round = 0; round < 9; round++) {
        int place = places[round * count + i];
        if (blockIdx.x < 250) cells[place] = 2;
        else cells[place] += 3;
        for (int extra = 0; extra <= blockIdx.x / 280 * 4; extra++) __syncthreads();
    }
}"""


@pytest.mark.parametrize("earlier", [0, 5000, 20011, 26999])
@pytest.mark.parametrize("first_words", [0, 64])
def test_the_earlier_thread_is_remembered_however_the_shadow_was_remade(earlier, first_words, monkeypatch, every_way):
    monkeypatch.setattr(shadow_keeper, "GROUPS_AT_A_TIME", 512)
    monkeypatch.setattr(shadow_keeper, "_GROUPS_GIVEN_BACK", 3072)
    count = BLOCKS * THREADS
    places = np.random.default_rng(earlier).permutation(ROUNDS * count).astype(np.int32).reshape(ROUNDS, count)
    kernel, cells = warplab.cuda_c(SOURCE)["k"][BLOCKS, THREADS], np.zeros(ROUNDS * count + 256, np.uint8)
    assert not findings_of(kernel, cells.copy(), places, np.int32(first_words))

    places[-1, -1] = places[4, earlier]
    block, thread = divmod(earlier, THREADS)
    findings = findings_of(kernel, cells, places, np.int32(first_words))
    assert {finding.kind for finding in findings} == {"race"}
    for finding in findings:
        assert f"cells[{places[-1, -1]}]" in finding.message
        assert f"thread {thread} of block {block} writes" in finding.message
        assert f"thread {THREADS - 1} of block {BLOCKS - 1} " in finding.message
