import numpy as np
import pytest
from numba import cuda

import warplab
from support import findings_of
from warplab.frontends.nvrtc import CompileError

SOURCE = """
namespace demo {
// The comma in this comment, and the qualifiers, must not confuse the reading of the signature.
__global__ void saxpy(float a, const float *__restrict__ x, float y[], unsigned n) {
    if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x];
}
}
template <int N> __global__ void fill(long long *out) { *out = N; }
"""


def floats():
    return np.ones(4, np.float32)


def test_python_numbers_become_the_types_that_the_kernel_takes():
    y = cuda.to_device(floats())
    warplab.cuda_c(SOURCE)["saxpy"][1, 32, cuda.stream(), 0](2, floats(), y, 3)
    assert y.copy_to_host().tolist() == [3, 3, 3, 1]


def test_integers_of_128_bits_compile_as_under_nvcc():
    source = """
    __global__ void k(unsigned long long *x) {
        x += 3 * threadIdx.x;
        x[0] = (unsigned __int128)x[0] * x[1] % x[2];
    }"""
    x = np.random.default_rng(0).integers(1, 2**64, (32, 3), np.uint64)
    expected = [a * b % modulus for a, b, modulus in x.tolist()]
    warplab.cuda_c(source)["k"][1, 32](x)
    assert x[:, 0].tolist() == expected


def test_a_template_is_compiled_when_it_is_named():
    out = np.zeros(1, np.int64)
    warplab.cuda_c(SOURCE)["fill<7>"][1, 1](out)
    assert out[0] == 7


def test_its_ptx_loads_again_as_a_module():
    y = floats()
    warplab.ptx("\ufeff" + warplab.cuda_c(SOURCE).ptx.replace("\n", "\r\n"))["saxpy"][1, 4](0.5, floats(), y, 4)
    assert y.tolist() == [1.5] * 4


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ((2, np.ones(4), floats(), 3), "`x` points to float32 and was given float64"),
        ((2, 5, floats(), 3), "`x` must be an array"),
        ((floats(), floats(), floats(), 3), "`a` is a number"),
        ((2, floats(), floats(), 2.5), "`n` is a 32-bit integer"),
        ((2, floats(), floats(), 2**32), "`n` is a 32-bit integer"),
        ((2, floats(), floats()), "takes 4 arguments"),
    ],
)
def test_arguments_that_do_not_fit(arguments, says):
    (finding,) = findings_of(warplab.cuda_c(SOURCE)["saxpy"][1, 4], *arguments)
    assert finding.kind == "wrong_argument"
    assert says in finding.message


def test_a_compile_error_has_its_line():
    with pytest.raises(CompileError, match=r'line 2: error: identifier "y" is undefined'):
        warplab.cuda_c("__global__ void k(int *x) {\n *x = y; }")


def test_an_unknown_kernel_lists_the_others():
    with pytest.raises(KeyError, match="It has: saxpy"):
        warplab.cuda_c(SOURCE)["daxpy"]
