import gc

import numpy as np
import pytest
from numba import cuda

import warplab
from support import PTX_HEADER, findings_of

SOURCE = """
#include <cuda_fp16.h>
struct Pair { float a; int b; };
__constant__ float weights[2][3];
__constant__ const double given[2] = {1.5, 2.5};
__constant__ Pair pair;
__constant__ __half halves[4];
__device__ unsigned long long calls = 7;
__device__ volatile bool flag;
namespace inner { __device__ short unused[5]; }

__global__ void weigh(float *out) {
    out[threadIdx.x] = weights[threadIdx.x / 3][threadIdx.x % 3];
    atomicAdd(&calls, 1);
}
template <int N> __global__ void add(float *out) { out[0] = pair.a + pair.b + N; }
"""
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def module():
    return warplab.cuda_c(SOURCE)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weights", np.zeros((2, 3), np.float32)),
        ("given", np.array([1.5, 2.5])),
        ("halves", np.zeros(4, np.float16)),
        ("calls", np.array([7], np.uint64)),
        ("flag", np.array([False])),
        ("inner::unused", np.zeros(5, np.int16)),
    ],
)
def test_it_has_the_declared_shape_type_and_values(name, values, module):
    np.testing.assert_array_equal(module.variable(name).copy_to_host(), values, strict=True)


def test_kernels_and_python_see_each_others_values(module):
    module.variable("weights").copy_to_device(WEIGHTS)
    module["weigh"][1, 6](out := np.zeros(6, np.float32))
    assert (out.tolist(), module.variable("calls")[0]) == (WEIGHTS.ravel().tolist(), 7 + 6)


def test_a_structure_takes_a_dtype_and_reaches_a_template(module):
    dtype = np.dtype([("a", "f4"), ("b", "i4")])
    module.variable("pair", dtype).copy_to_device(np.array([(0.5, 2)], dtype))
    module["add<10>"][1, 1](out := np.zeros(1, np.float32))
    assert out == 12.5


def test_each_gpu_and_each_module_has_its_own(module):
    warplab.use("t4", gpus=2)
    module.variable("calls")[0] = 1
    with cuda.gpus[1]:
        assert module.variable("calls")[0] == 7
    kept = warplab.cuda_c(SOURCE).variable("calls")[:1]
    gc.collect()
    assert (module.variable("calls")[0], kept[0]) == (1, 7)


def test_a_constant_that_was_never_set_draws_advice_and_one_set_to_zeros_does_not(module):
    (advice,) = findings_of(module["weigh"][1, 6], np.zeros(6, np.float32))
    assert (advice.kind, advice.severity, advice.lines) == ("uninitialized", "advice", [13])
    assert 'variable("weights")' in advice.remedy
    module.variable("weights").copy_to_device(0 * WEIGHTS)
    assert findings_of(module["weigh"][1, 6], np.zeros(6, np.float32)) == []


def test_a_profile_sees_only_what_its_function_sets(module):
    def weigh(out, sets):
        if sets:
            module.variable("weights").copy_to_device(WEIGHTS)
        module["weigh"][1, 6](out)

    module.variable("weights").copy_to_device(WEIGHTS)
    shown = [repr(warplab.profile(weigh, np.zeros(6, np.float32), sets)) for sets in (False, True)]
    assert ["nothing has set" in text for text in shown] == [True, False]


@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        (["wieghts"], KeyError, "no variable named 'wieghts'. It has: weights.*inner::unused"),
        (["pair"], TypeError, "is no plain number"),
        (["inner::unused", np.float32], TypeError, "10 bytes"),
    ],
)
def test_mistakes_are_named(arguments, error, says, module):
    with pytest.raises(error, match=says):
        module.variable(*arguments)


def test_ptx_needs_a_dtype():
    module = warplab.ptx(PTX_HEADER + ".visible .const .align 4 .u32 table[2] = {3, 4};\n.visible .entry k() { ret; }")
    assert module.variable("table", np.uint32).copy_to_host().tolist() == [3, 4]
    with pytest.raises(TypeError, match="Give its type"):
        module.variable("table")
