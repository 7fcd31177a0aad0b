"""Arrays are large and Python's full collections are rare, so no cycle may keep what has been finished with."""

import gc

import numpy as np
import pytest
from numba import cuda

import warplab
from warplab.driver.virtual.machine import VirtualMachine
from warplab.gpu.execution import Execution
from warplab.kernels import triton_gemm
from warplab.views.profiled import Profiled


@cuda.jit
def spread(out, threads_to_an_element):
    out[cuda.grid(1) // threads_to_an_element] = cuda.grid(1)


WORK = {
    "a kernel": lambda: warplab.profile(spread[4, 64], np.zeros(256), 1),
    "a race": lambda: warplab.profile(spread[4, 64], np.zeros(256), 2),
    "Triton": lambda: warplab.profile(triton_gemm.blocks_of_64, *np.ones((2, 64, 64), "f2"), np.ones((64, 64), "f4")),
}


def holders_of_arrays():
    return [type(item).__name__ for item in gc.get_objects() if type(item) in (Execution, VirtualMachine, Profiled)]


@pytest.mark.parametrize("name", WORK)
def test_a_profile_that_is_dropped_leaves_no_arrays(name):
    gc.collect()
    gc.disable()
    try:
        before = holders_of_arrays()
        assert bool(WORK[name]().problem) == (name == "a race")
        assert sorted(holders_of_arrays()) == sorted(before)
    finally:
        gc.enable()
