"""A replay must leave a launch as it found it, whatever the launch does."""

import numpy as np
import pytest
from numba import cuda

import oracle
import warplab
from support import reports
from warplab.driver.current import attached_driver
from warplab.findings.ordering.search import Search
from warplab.gpu import checkpoint, execution
from warplab.gpu.fusing import tiers


@pytest.fixture(autouse=True)
def replays(one_way, monkeypatch):
    """Each as it ends. Bursts are short, so that there are many to go back over."""
    monkeypatch.setattr(execution, "_EVENTS_PER_BURST", 8)
    ended, replay = [], checkpoint.Checkpoint.replay

    def noting(self, *arguments, **keywords):
        yield from replay(self, *arguments, **keywords)
        ended.append(self)

    monkeypatch.setattr(checkpoint.Checkpoint, "replay", noting)
    yield
    assert len(ended) > 1


BODIES = {
    "prints": 'x[i] += 1; printf("%d ", x[i]); x[i] *= 3;',
    "allocates": """
        for (int turn = 0; turn < 3; turn++) {
            volatile int *own = (int *)malloc(1000);
            own[7] += x[i];
            x[i] = own[7] + (int)(size_t)own;
            if (turn) free((void *)own);
        }""",
    "waits for a later block": """
        x[i] += 1;
        if (i == 767) atomicAdd(unset, 1);
        if (i == 200) while (atomicAdd(unset, 0) == -1) {}
        x[i] *= 5;""",
    "meets as a grid": """
        int next = x[(i + 64) % 768];
        cooperative_groups::this_grid().sync();
        x[i] = next + 1;""",
    "keeps values in shared and local memory": """
        __shared__ int tile[64];
        int own[16];
        for (int turn = 0; turn < 16; turn++) own[(turn + i) % 16] = x[i] += turn;
        tile[threadIdx.x] = own[x[i] % 16];
        __syncthreads();
        x[i] = tile[63 - threadIdx.x] + tile[0];""",
    "races on shared memory": """
        __shared__ int tile[64];
        tile[threadIdx.x] = 1;
        __syncthreads();
        int other = threadIdx.x % 12 == blockIdx.x ? 0 : tile[threadIdx.x ^ 32];
        for (int turn = 0; turn < 5; turn++) x[i] += other;
        ((volatile int *)tile)[threadIdx.x] = other;""",
    "reads what is set only later": "if (unset[(i + 64) % 768] > 5) x[i] += 1; unset[i] = i; x[i] *= 2;",
    "is stopped": "x[i] += 1; x[i ^ 1] += __syncthreads_or(0); assert(i != 700);",
}


@pytest.mark.parametrize("name", BODIES)
def test_all_that_comes_of_a_launch_is_the_same(name, monkeypatch):
    source = f"""
    #include <cassert>
    #include <cooperative_groups.h>
    __global__ void k(volatile int *x, int *unset) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        {BODIES[name]}
    }}"""

    def outcome():
        attached_driver().backend.memory.heaps.clear()
        arrays = cuda.to_device(np.arange(768, dtype=np.int32)), cuda.device_array(768, np.int32)
        with reports() as collected:
            for _ in range(2):  # the second finds the heap, and what is set, as the first has left them
                warplab.cuda_c(source)["k"][12, 64](*arrays)
            values = [array.copy_to_host().tolist() for array in arrays]
        return values, [(report.as_json(), report.printed) for report in collected]

    expected = outcome()
    monkeypatch.setattr(Search, "races_in", oracle.races_in_with_replays)
    assert outcome() == expected


@cuda.jit
def _steps(x):
    for _ in range(40):
        x[cuda.grid(1)] = (x[cuda.grid(1)] * 5 + 3) % 1009
        cuda.syncwarp()


def _stepped(x):
    for _ in range(40):
        x = (x * 5 + 3) % 1009
    return x


def test_code_that_was_compiled_after_the_checkpoint_goes_on_from_it(monkeypatch, capsys):
    monkeypatch.setattr(Search, "races_in", oracle.races_in_with_replays)
    monkeypatch.setattr(tiers, "HOT", 100)
    monkeypatch.setenv("WARPLAB_DEBUG", "1")
    x = cuda.to_device(np.arange(1024))
    with reports():
        cuda.jit(_steps.py_func)[16, 64](x)
    assert "compiled: ops" in capsys.readouterr().err
    np.testing.assert_equal(x.copy_to_host(), _stepped(np.arange(1024)))


def test_what_the_host_writes_meanwhile_to_its_own_memory_stays(monkeypatch):
    """As another of its threads may, in a part of the array that the kernel leaves alone."""
    x = cuda.managed_array(2048, np.int64)
    x[:], bursts, plain_races_in = np.arange(2048), [], Search.races_in

    def races_in(self, burst):
        x[-1] += 1
        bursts.append(burst.number)
        self._checkpoint.take()
        if burst.number in (5, 20):
            for present in (1, burst.number):  # as when one replay needs another
                assert len(list(self._checkpoint.replay(present))) == present - 1
        return plain_races_in(self, burst)

    monkeypatch.setattr(Search, "races_in", races_in)
    _steps[16, 64](x)
    cuda.synchronize()
    assert x[-1] == 2047 + len(bursts)
    np.testing.assert_equal(x[:1024], _stepped(np.arange(1024)))
