"""Whole processes on a GPU: on a fake libcuda, and with --hardware on the real one too."""

import importlib.util
import os
import subprocess
import sys

import pytest

from fakes import libcuda
from support import TILED

START = """
import os, sys
import numpy as np
from numba import cuda
import warplab
from warplab.driver.real import calls

assert "this computer's" in (banner := warplab.use()), banner
faulty = warplab.cuda_c('''
    __global__ void stray(int *x) { x[1LL << 40] = 1; }
    __global__ void spin(volatile int *x) { while (!x[0]) {} }
    __global__ void fine(int *x) { x[threadIdx.x] += 1; }''')
x = cuda.to_device(np.zeros(32, np.int32))
"""


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.hardware)])
def run(request, tmp_path_factory, tmp_path):
    def run_program(text, **variables):
        (tmp_path / "program.py").write_text(START + text)
        fake = libcuda.environment(tmp_path_factory.getbasetemp()) if request.param == "fake" else {}
        command, environment = [sys.executable, "-u", "program.py"], os.environ | fake | variables
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run_program


def test_numba_and_cuda_c_run_natively_around_a_check(run):
    run(f"""{TILED}
a, b = np.random.default_rng(0).random((2, 40, 40), np.float32)
out = cuda.device_array((40, 40), np.float32)
matmul(cuda.to_device(a), cuda.to_device(b), out)
assert np.allclose(out.copy_to_host(), a @ b, rtol=1e-4)

assert warplab.profile(matmul, a, b, out).measured_seconds
matmul(b, a, again := np.zeros_like(a))
assert np.allclose(again, b @ a, rtol=1e-4)

faulty["fine"][1, 32](x)
faulty["fine"][1, 32, stream := cuda.stream()](x)
stream.synchronize()
faulty["fine"][1, 32](host := x.copy_to_host())
assert (host == 3).all()

from warplab.kernels.elementwise import to_fahrenheit as reference
warplab.use("t4")
reference(np.float32([100]), out := np.zeros(1, np.float32))
assert out[0] == 212
""")


def test_a_pipeline_runs_natively_and_is_measured(run):
    run("""
from warplab.kernels.pipeline import emphasised
samples, out = cuda.pinned_array(5000, np.float32), cuda.pinned_array(5000, np.float32)
samples[:] = 2
emphasised(samples, out)
assert out.tolist() == [2] + [1] * 4999
profile = warplab.profile(emphasised, samples, out, transfers=True)
assert profile.measured_seconds and "stream 8" in repr(profile), profile

module = warplab.cuda_c("__constant__ int table[32]; __global__ void get(int *x) { x[threadIdx.x] = table[31]; }")
module.variable("table").copy_to_device(np.arange(32, dtype=np.int32))
module["get"][1, 32](x)
assert x[0] == 31
""")


TRITON = """
import triton, triton.language as tl

@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 7)
"""


def test_triton_runs_natively_around_a_profile(run, request):
    can_do_without = hasattr(pytest.importorskip("triton.backends.nvidia.driver").CudaDriver, "_get_current_stream")
    if "fake" in request.node.name and (importlib.util.find_spec("torch") or not can_do_without):
        pytest.skip("this Triton launches through torch, which takes more than the fake driver has")
    run(f"""{TRITON}
assert warplab.profile(lambda x: fill[(1,)](x, 32), x).measured_seconds
fill[(1,)](x, 32)
assert (x.copy_to_host() == 7).all()
assert 0 < triton.testing.do_bench(lambda: fill[(1,)](x, 32)) < 10
""")


def test_triton_with_no_c_compiler_says_what_to_install(run, tmp_path):
    program = f"""{TRITON}
try:
    fill[(1,)](x, 32)
except Exception as error:
    print(*error.__notes__)
"""
    assert "apt install gcc" in run(program, CC="no-such-compiler", TRITON_CACHE_DIR=str(tmp_path / "cache")).stdout


def test_a_fault_or_a_hang_while_measuring_reaches_neither_the_caller_nor_the_next(run):
    done = run("""
from warplab.exercises.plans import measuring
from warplab.exercises.plans import plan
from warplab.exercises.plans.bench import Job
from warplab.gpu.launch import Geometry
from warplab.driver.current import driver_in_use
from warplab.driver.real.gpu import real_gpu

gpu = real_gpu()
for name in ("stray", "fine", "spin", "fine"):
    measuring.SECONDS_ALLOWED = 8 if name == "spin" else 120
    step = plan.Run(0, 0, Geometry((1, 1, 1), (32, 1, 1)), (plan.Place(0),))
    job = Job([(np.zeros(32, np.int32), True)], [step], [faulty._code(name, driver_in_use())[0]])
    print(measuring.measure_job(gpu.card, job, gpu.device, lambda arrays: (arrays[0] == 1).all()))
assert not x.copy_to_host().any()
""")
    stray, fine, spin, fine_again = done.stdout.splitlines()
    assert "a kernel used an address outside its arrays (CUDA_ERROR_ILLEGAL_ADDRESS)" in stray
    assert "had not finished after 8 seconds, and was stopped" in spin
    assert fine.endswith("Its results are right too.")
    assert fine_again.endswith("Its results are right too.")


def test_no_wait_for_a_kernel_that_hangs_is_endless(run):
    done = run("""
calls.WAIT_SECONDS = 0.5
stream, event = cuda.stream(), cuda.event()
faulty["spin"][1, 1, stream](x)
event.record(stream)
for wait in (stream.synchronize, event.synchronize, cuda.synchronize, x.copy_to_host, lambda: x[0]):
    try:
        wait()
    except calls.Hung as error:
        print(repr(str(error)))
os._exit(0)
""")
    said = done.stdout.splitlines()
    assert len(said) == 5
    assert all("has not finished in 0.5 seconds" in line and "restart" in line for line in said)


def test_after_a_fault_a_notebook_is_told_to_restart(run):
    pytest.importorskip("IPython")
    done = run("""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(user_ns=globals())
for cell in ("warplab.use()", "faulty['stray'][1, 1](x); cuda.synchronize()", "1 + 1", "x.copy_to_host()"):
    print("cell", file=sys.stderr)
    shell.run_cell(cell)
print(warplab.use())
os._exit(0)
""")
    assert ["Try: restart" in said for said in done.stderr.split("cell\n")[1:]] == [False, True, False, True]
    assert "kernels run on a virtual Tesla T4" in done.stdout
    assert "the arrays on the GPU are lost" in done.stdout
