"""Each slow kernel has a mended twin, which gets no advice and shows what the advice was worth."""

import numpy as np
import pytest
from numba import cuda, float32

import warplab
from support import define, marked_lines, reports
from warplab.perf import what_if

N = 256


def report_of(kernel, grid, block, *shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    with reports() as launches:
        kernel[grid, block](*(cuda.to_device(random.random(shape).astype(dtype)) for shape in shapes))
    assert launches[0].errors == []
    return launches[0]


def advice(report):
    return [(finding.kind, finding.lines) for finding in report.advice]


def assert_foresees(mended, twin):
    assert advice(twin) == []
    assert mended.work_seconds == pytest.approx(twin.analysis.timing.work_seconds, rel=0.3)


@cuda.jit
def bare_literals(x, out):
    i = cuda.grid(1)
    out[i] = (0.3 * x[i] + 1.7) * x[i] - 0.1  # here


@cuda.jit
def float32_literals(x, out):
    i = cuda.grid(1)
    out[i] = (float32(0.3) * x[i] + float32(1.7)) * x[i] - float32(0.1)


@pytest.mark.parametrize("blocks", [1, 16, 1024])
def test_float64(blocks):
    slow, twin = (report_of(k, blocks, N, blocks * N, blocks * N) for k in (bare_literals, float32_literals))
    assert advice(slow) == [("float64", marked_lines(bare_literals))]
    assert "32 times as slowly" in slow.advice[0].message
    assert_foresees(what_if.float32_only(slow.analysis), twin)


WIDENING = """
import math
from numba import cuda, float32

@cuda.jit
def kernel(x, out, step):
    i = cuda.grid(1)
    total = float32(0)
    value = x[i] if i < 99999 else float32(0.0)
    scale = float32(1 / 3) * float32(step)
    for k in range(40):
        total += value * scale
        total *= value
    out[i] = total
"""


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("else float32(0.0)", "else 0", "x if inside else float32(0)"),
        ("else float32(0.0)", "else 0.0", "wrap each float constant"),
        ("total = float32(0)", "total = 0", "total = float32(0)"),
        ("float32(1 / 3)", "(1 / 3)", "wrap each float constant"),
        ("float32(1 / 3)", "math.pi", "wrap each float constant"),
        ("float32(1 / 3)", "(i / 3)", "use // for whole numbers"),
        ("float32(1 / 3)", "math.sqrt(i)", "float32 arguments"),
        ("value * scale", "value * k", "float32(i)"),
        ("float32(step)", "step", "np.float32(value)"),
    ],
)
def test_float64_is_blamed_where_it_arises(old, new, says, tmp_path):
    kernel, x = define(text := WIDENING.replace(old, new), tmp_path, "kernel"), cuda.to_device(np.ones(1024, "f4"))
    with reports() as launches:
        kernel[4, N](x, cuda.device_array_like(x), 0.5)
    (finding,) = launches[0].advice
    blamed = (
        "@cuda.jit" if new == "step" else next(line for line in text.split("\n") if line not in WIDENING.split("\n"))
    )
    assert [step.source for step in finding.steps] == [blamed.strip()]
    assert says in finding.remedy and "Also" not in finding.remedy


def test_float64_data_is_a_choice():
    assert advice(report_of(bare_literals, 64, N, 64 * N, 64 * N, dtype=np.float64)) == []


def test_float64_in_cuda_c():
    source = """__global__ void scale(float *x) {
        x[threadIdx.x] = (x[threadIdx.x] * 0.3 + 0.7) * 0.1; // here
    }"""
    report = report_of(warplab.cuda_c(source)["scale"], 1, 1024, 1024)
    assert advice(report) == [("float64", marked_lines(source))]
    assert "0.5f" in report.advice[0].message


@cuda.jit
def copy_down(x, out):
    row, col = cuda.grid(2)
    out[row, col] = x[row, col]  # here


@cuda.jit
def copy_across(x, out):
    col, row = cuda.grid(2)
    out[row, col] = x[row, col]


def test_uncoalesced():
    slow, twin = (report_of(k, (16, 64), (32, 8), (512, 512), (512, 512)) for k in (copy_down, copy_across))
    assert advice(slow) == [("uncoalesced", marked_lines(copy_down))]
    assert "32 sectors a request, where 4 would do" in slow.advice[0].message
    assert_foresees(what_if.coalesced(slow.analysis, slow.analysis.tally["sectors"] > 0), twin)


def column_sums(width):
    @cuda.jit
    def kernel(x, out):
        tile, tx, ty = cuda.shared.array((32, width), float32), cuda.threadIdx.x, cuda.threadIdx.y
        for row in range(ty, 32, 8):
            tile[row, tx] = x[row, tx]
        cuda.syncthreads()
        total = float32(0)
        for col in range(ty, 32):
            total += tile[tx, col]  # here
        out[cuda.blockIdx.x, ty, tx] = total

    return kernel


def test_bank_conflict():
    kernels = column_sums(32), column_sums(33)
    slow, twin = (report_of(kernel, 320, (32, 8), (32, 32), (320, 8, 32)) for kernel in kernels)
    assert advice(slow) == [("bank_conflict", marked_lines(kernels[0]))]
    assert "32 passes, where 1 would do" in slow.advice[0].message
    assert_foresees(what_if.without_conflicts(slow.analysis, slow.analysis.tally["shared_requests"] > 0), twin)


def two_ways(group):
    @cuda.jit
    def kernel(x, out):
        i = cuda.grid(1)
        value = x[i]
        if cuda.threadIdx.x & group:  # here
            for _ in range(200):
                value = value * float32(0.5) + float32(1)
        else:
            for _ in range(200):
                value = float32(2) - value * value
        out[i] = value

    return kernel


def test_divergence():
    kernels = two_ways(1), two_ways(128)
    slow, twin = (report_of(kernel, 320, N, 320 * N, 320 * N) for kernel in kernels)
    assert advice(slow) == [("divergence", marked_lines(kernels[0]))]
    assert_foresees(what_if.without_divergence(slow.analysis), twin)


@cuda.jit
def stride(x, out):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        out[i] = x[i]  # here


@pytest.mark.parametrize(
    ("grid", "block", "cause"),
    [(1, 256, "256 threads in 1 block."), (40, 32, "1,280 threads"), (640, 4, "most of a warp idle")],
)
def test_low_occupancy(grid, block, cause):
    slow = report_of(stride, grid, block, 2**18, 2**18)
    assert advice(slow) == [("low_occupancy", marked_lines(stride))]
    assert cause in slow.advice[0].message
    twin = report_of(stride, 160, 256, 2**18, 2**18)
    assert advice(twin) == []
    assert slow.seconds > 2 * twin.seconds


def test_low_occupancy_from_shared_memory():
    report = report_of(warplab.cuda_c(HOARD)["hoard"], 4096, 64, 4096 * 64, 4096 * 64)
    assert [finding.kind for finding in report.advice] == ["low_occupancy"]
    assert "With its shared memory, an SM holds 6%" in report.advice[0].message


HOARD = """__global__ void hoard(const float *x, float *out) {
    __shared__ float tile[10000];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    tile[threadIdx.x] = x[i];
    __syncthreads();
    out[i] = tile[63 - threadIdx.x];
}"""


def test_a_small_job_is_not_told_to_fill_the_gpu():
    assert advice(report_of(stride, 1, 128, 500, 500)) == []


def test_advice_is_in_the_report_and_never_interrupts_a_launch(recwarn):
    bare_literals[16, N](cuda.to_device(np.ones(16 * N, np.float32)), cuda.device_array(16 * N, np.float32))
    assert not [warning for warning in recwarn if "float64" in str(warning.message)]
    (finding,) = report_of(bare_literals, 16, N, 16 * N, 16 * N).as_json()["findings"]
    assert (finding["kind"], finding["severity"]) == ("float64", "advice")
    assert "µs modelled" in finding["message"]
