"""C++ in a notebook's cell: whole programs, host functions and the standard headers."""

import re

import numpy as np
import pytest
from numba import cuda

import warplab
from warplab.c_source import host_functions
from warplab.frontends.cudart.process import ProgramFailed
from warplab.runtime.errors import KernelError
from warplab.views.magics import run_cuda_cell

PROGRAM = """\
#include <cstdio>
#include <cstdlib>
__global__ void pick(int *order) { order[threadIdx.x] = 31 - threadIdx.x; }
__global__ void gather(const float *x, const int *order, float *out) { out[threadIdx.x] = x[order[threadIdx.x]]; }
int main(int count, char **words) {
    float *x, *out;
    int *order;
    cudaMallocManaged(&x, 128), cudaMalloc(&out, 128), cudaMalloc(&order, 128);
    for (int i = 0; i < 32; i++) x[i] = i;
    pick<<<1, count > 1 ? atoi(words[1]) : 32>>>(order);
    gather<<<1, 32>>>(x, order, out);
    cudaMemcpy(x, out, 128, cudaMemcpyDefault);
    printf("first %g\\n", x[0]);
    cudaDeviceReset();
    return count > 2;
}
"""
ANSWERS = """\
#include <cstdint>
template <class T> __global__ void convert(const T *x, T *out, int32_t n, T scale) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = (x[i] - 32) * scale;
}
void to_celsius_in_c(const float *fahrenheit, float *out, int n) {
    float *copy;
    cudaMalloc(&copy, n * sizeof(float));
    cudaMemcpy(copy, fahrenheit, n * sizeof(float), cudaMemcpyDeviceToDevice);
    convert<<<(n + 255) / 256, 256>>>(copy, out, n, 5.0f / 9);
    cudaFree(copy);
}
void peeking(const float *fahrenheit, float *out, int n) {
    float first;
    cudaMemcpy(&first, fahrenheit, sizeof first, cudaMemcpyDeviceToHost);
}
void on_the_host(const float *fahrenheit, float *out, int n) { out[0] = fahrenheit[0]; }
void one_block(const float *fahrenheit, float *out, int n) { convert<<<1, n>>>(fahrenheit, out, n, 5.0f / 9); }
extern "C" void mixed(double a, int b, float c, long d, short e, int f, int g, size_t h, double *out, int last) {
    double values[] = {a, double(b), c, double(d), double(e), double(f + g), double(h), double(last)};
    cudaMemcpy(out, values, sizeof values, cudaMemcpyHostToDevice);
}
"""


@pytest.fixture(autouse=True)
def virtual():
    warplab.use("t4")


@pytest.fixture(scope="module")
def answers():
    warplab.use("t4")
    run_cuda_cell(names := {}, "module", ANSWERS)
    return names


def test_a_cell_with_a_main_runs_and_can_be_profiled_and_pictured(capsys):
    run_cuda_cell(names := {}, "reverse", PROGRAM)
    assert capsys.readouterr().out == "first 31\n"
    profile = warplab.profile(main := names["main"])
    assert main is names["reverse"]
    assert (list(profile.to_pandas().kernel), profile.problem) == (["pick", "gather"], None)
    assert "order" in profile.touches(launch="gather").body
    assert "x[order[threadIdx.x]]" in profile.source(launch=1).body
    assert profile.timeline() is not profile
    with pytest.raises(KernelError, match=r"(?s)`order\[32\]` in pick.*line 4 "):
        main(33)
    assert "`order[32]`" in warplab.profile(main, 33).problem
    with pytest.raises(ProgramFailed, match="exited with status 1"):
        main(32, "fail")


def test_a_host_function_is_an_answer(answers):
    verdict = warplab.check(answers["to_celsius_in_c"])
    assert verdict.correct, verdict.reasons


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("peeking", "brings device data to the host.*line 16 "),
        ("on_the_host", "The host uses a pointer to device memory.*line 18 "),
        ("one_block", "never ran, and nothing checked.*line 19 "),
    ],
)
def test_a_wrong_one_is_told_at_its_line(answers, name, words):
    verdict = warplab.check(answers[name], "to_celsius_in_c")
    assert not verdict.correct
    assert re.search(words, "".join(verdict.reasons), re.DOTALL), verdict.reasons


def test_python_calls_it_with_arrays_and_numbers(answers):
    out = np.zeros(8)
    answers["mixed"](0.1, -2, 1.5, -(2**40), -3, 4, 5, 2**63, out, -7)
    assert out.tolist() == [0.1, -2, 1.5, -(2**40), -3, 9, 2**63, -7]
    x = cuda.to_device(np.float32([32, 212]))
    answers["to_celsius_in_c"](x, x, 2)
    np.testing.assert_allclose(x.copy_to_host(), [0, 100], rtol=1e-6)
    with pytest.raises(KernelError, match="bytes 0 to 11 of an allocation of 8"):
        answers["to_celsius_in_c"](x, x, 3)
    assert len(warplab.profile(answers["to_celsius_in_c"], x, x, 2).to_pandas()) == 1


def test_kernels_alone_get_the_standard_headers():
    module = warplab.cuda_c("""
        #include <cfloat>
        #include <stdint.h>
        #include <stdio.h>
        __constant__ uint8_t table[3];
        template <class T> __global__ void most(T *x) { *x = FLT_MAX; }
    """)
    module["most<double>"][1, 1](x := np.zeros(1))
    assert x[0] == np.finfo(np.float32).max
    assert module.variable("table").shape == (3,)


def test_host_functions_are_told_from_all_else():
    source = """
        #define TWICE(x) { x; x; }
        // void commented(int x) { }
        struct Pair { int first() { return 1; } };
        __global__ void __launch_bounds__(32) kernel(int *x) { if (x) { puts("}"); } }
        template <class T> void generic(T x) { }
        static int helper(int x) { return '}'; }
        void forgot_global(int *x) { x[threadIdx.x] = 0; }
        void declared(int x);
        extern "C" float *launcher(const float *x,
                                   int n) { }
        int main() { }
    """
    assert list(host_functions(source)) == ["launcher", "main"]
