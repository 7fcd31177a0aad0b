"""The path to a real GPU, against a fake driver. With --hardware, the last test uses the real one."""

import dataclasses
import json
import sys

import numpy as np
import pytest
from numba import cuda
from numba.cuda.cudadrv import driver as numbas_driver
from triton.testing import do_bench
from typer.testing import CliRunner

import on_hardware
import warplab
from fake_driver import plugged_in
from support import NAIVE, RACY, TILED, define
from warplab.cli import app
from warplab.exercises import measuring
from warplab.exercises.answers import record_answer
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judge import Hardware, judge
from warplab.frontends import modules
from warplab.frontends.numba.session import attached_backend
from warplab.gpu.launch import Pointer
from warplab.kernels.elementwise import to_fahrenheit
from warplab.runtime import real
from warplab.runtime.virtual import VirtualGpu
from warplab.views.verdicts import as_text

MATMUL = EXERCISES["matmul"]
QUICK = dataclasses.replace(MATMUL, cases=((3, 5, 2),), speed=dataclasses.replace(MATMUL.speed, sizes=(256, 64, 160)))
X = np.arange(5000, dtype=np.float32)
COUNTER = """
__device__ int calls;
__global__ void count(int *out) {
    extern __shared__ int room[];
    room[13000] = ++calls;
    __syncthreads();
    out[0] += room[13000];
}"""


@pytest.fixture
def fake(monkeypatch):
    with plugged_in(monkeypatch) as driver:
        warplab.use()
        yield driver


def test_use_leaves_the_driver_alone(fake):
    assert "this computer's Fake Tesla T4" in warplab.use()
    assert attached_backend() is None
    assert "cuMemcpyHtoD" not in vars(numbas_driver.driver)
    assert set(fake.calls).isdisjoint({"cuMemAlloc", "cuModuleLoadData"})


def test_a_profile_is_measured_beside_the_model(fake):
    profile = warplab.profile(to_fahrenheit, X, X.copy())
    assert profile.measured_seconds == pytest.approx(2 * profile.seconds, rel=0.01)
    assert "Measured on this computer's Fake Tesla T4" in repr(profile)
    assert "median of 11 runs" in profile._repr_html_()
    assert (fake.gpu.memory.used, fake.modules, fake.events) == (0, {}, {})


def test_each_run_follows_a_flush_and_has_only_the_plan_between_its_events(fake):
    warplab.profile(to_fahrenheit, X, X.copy())
    calls = " ".join(name for name in fake.calls if name not in ("cuEventCreate", "cuEventDestroy"))
    assert calls.count("cuMemsetD8 cuEventRecord cuLaunchKernel cuEventRecord cuEventSynchronize") == 13


def test_every_run_starts_from_the_same_arrays_and_variables(fake):
    count = warplab.cuda_c(COUNTER)["count"]  # it also needs more than 48 KiB, which must be asked for
    assert warplab.profile(count[1, 1, 0, 52_004], np.zeros(1, np.int32)).measured_seconds


def test_scratch_fills_and_copies_are_replayed(fake):
    def detour(x, out):
        scratch = cuda.to_device(X)
        scratch.copy_to_device(x)
        numbas_driver.device_memset(scratch[:8], 0, 32)
        to_fahrenheit(scratch, out)

    assert warplab.profile(detour, 2 * X, X.copy()).measured_seconds


def test_a_check_shows_both_times_and_marks_by_the_model(fake, tmp_path, monkeypatch):
    monkeypatch.setitem(EXERCISES, "matmul", QUICK)
    verdict = warplab.check(define(TILED, tmp_path, "matmul"))
    assert verdict.measured_seconds == pytest.approx(2 * verdict.seconds, rel=0.01)
    assert verdict.score == 1
    assert "Its results are right too. The mark is from the modelled time." in as_text(verdict)


def test_a_faulty_kernel_never_reaches_the_hardware(fake, tmp_path):
    racy = define(RACY, tmp_path, "matmul")
    assert "race" in warplab.check(racy).findings
    assert "Not measured" in repr(warplab.profile(racy, *(np.random.rand(64, 64).astype("f4") for _ in range(3))))
    assert "cuLaunchKernel" not in fake.calls


def test_a_virtual_device_by_name_keeps_off_the_hardware(fake):
    warplab.use("t4")
    assert warplab.profile(to_fahrenheit, X, X.copy()).measured_seconds is None
    assert "cuLaunchKernel" not in fake.calls


def test_wrong_results_on_the_hardware_are_told_and_give_no_time(fake, monkeypatch, tmp_path):
    monkeypatch.setitem(EXERCISES, "matmul", QUICK)
    monkeypatch.setattr(fake, "_cuLaunchKernel", lambda *_: None)
    verdict = warplab.check(define(NAIVE, tmp_path, "matmul"))
    profile = warplab.profile(to_fahrenheit, X, X.copy())
    assert verdict.measured_seconds is profile.measured_seconds is None
    assert "NOT the expected ones" in repr(profile)
    assert "NOT the expected ones" in as_text(verdict)


def test_what_the_gpu_cannot_run_is_skipped_with_a_note(fake):
    assert "are for sm_80, and it is an sm_75" in repr(warplab.profile(to_fahrenheit, X, X.copy(), device="a100"))
    fake.refusals["cuModuleLoadData"] = "INVALID_IMAGE"
    assert "cuModuleLoadData gave CUDA_ERROR_INVALID_IMAGE" in repr(warplab.profile(to_fahrenheit, X, X.copy()))
    assert fake.gpu.memory.used == 0


def test_linked_ptx_reaches_the_hardware(fake):
    source = cuda.CUSource('extern "C" __device__ int twice(float *out, float x) { *out = 2 * x; return 0; }')
    twice = cuda.declare_device("twice", "float32(float32)", link=source)

    @cuda.jit
    def kernel(x):
        x[cuda.grid(1)] = twice(x[cuda.grid(1)])

    assert warplab.profile(kernel[1, 32], X[:32]).measured_seconds


def test_cuda_c_launches_natively(fake, monkeypatch):
    gpu = real.real_gpu()
    gpu.fill(address := gpu.allocate(4), 0, 4)
    monkeypatch.setattr(modules, "_argument", lambda *_: Pointer(address))  # Numba's arrays need a real libcuda
    count = warplab.cuda_c(COUNTER)["count"]
    for _ in range(2):
        count[1, 1, 0, 52_004](None)
    assert gpu.read(address, 4).view(np.int32) == 1 + 2


@pytest.mark.parametrize(("source", "score"), [(TILED, 1), (NAIVE, 0.6)], ids=["tiled", "plain"])
def test_measured_marks_are_ratios_to_the_reference_on_the_same_gpu(source, score, fake, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "RUNS", 1)
    submission = record_answer(QUICK, define(source, tmp_path, "matmul"))
    verdict = judge(QUICK, submission, hardware=Hardware(real.real_gpu(), marks_speed=True))
    assert verdict.score == score
    assert "needs a measured" in as_text(verdict)
    assert fake.calls.count("cuModuleLoadData") == 2


def test_with_no_torch_do_bench_still_measures(fake, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # the full tests install it
    gpu = real.real_gpu()
    address = gpu.allocate(10**6)
    times = do_bench(lambda: gpu.fill(address, 0, 10**6), return_mode="all")
    assert times == pytest.approx([1000 * 10**6 / fake.gpu.device.dram_bytes_per_second] * 11)


def test_calibrate(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "RUNS", 1)
    result = CliRunner().invoke(app, ["calibrate", "layout", "--report", str(tmp_path / "c.json")])
    report = json.loads((tmp_path / "c.json").read_text())
    assert (result.exit_code, report["version"], report["gpu"]["title"]) == (0, 1, "Fake Tesla T4")
    assert [row["kernel"] for row in report["kernels"]] == ["layout.from_fields", "layout.from_records"]
    assert [row["modelled_seconds"] / row["measured_seconds"] for row in report["kernels"]] == pytest.approx([0.5] * 2)
    assert "mean error is 50.0%" in result.output


def test_with_no_gpu_calibrate_says_so(fake, tmp_path):
    fake.refusals["cuInit"] = "NO_DEVICE"
    real.has_real_gpu.cache_clear(), real.real_gpu.cache_clear()
    result = CliRunner().invoke(app, ["calibrate", "--report", str(tmp_path / "c.json")])
    assert (result.exit_code, "no NVIDIA GPU" in result.output) == (1, True)


def test_the_hardware_option_notices_a_gpu_that_disagrees(fake, monkeypatch):
    warplab.use("t4")
    monkeypatch.setattr(VirtualGpu, "run", on_hardware.run_on_both)
    x, out = cuda.to_device(X), cuda.device_array_like(X)
    to_fahrenheit(x[8:], out[8:])
    assert fake.calls.count("cuLaunchKernel") == 1
    monkeypatch.setattr(fake, "_cuLaunchKernel", lambda *_: None)
    with pytest.raises(AssertionError, match="other results"):
        to_fahrenheit(x, out)


@pytest.mark.hardware
def test_on_the_real_gpu(tmp_path):
    assert "this computer's" in warplab.use()
    verdict = warplab.check(define(TILED, tmp_path, "matmul"))
    assert verdict.measured_seconds, as_text(verdict)
    out = cuda.to_device(np.zeros(1, np.int32))
    warplab.cuda_c(COUNTER)["count"][1, 1, 0, 52_004](out)
    assert out[0] == 1
