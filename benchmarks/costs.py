"""Start-up, a timing loop, and how soon a launch can be stopped.

Each figure is taken in a process of its own. Usage: .venv/bin/python benchmarks/costs.py
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

_COMPILE_ONLY = (
    "from numba import cuda, float32\ndef double(x): x[cuda.grid(1)] *= 2\n"
    "cuda.compile_ptx(double, (float32[::1],), cc=(7, 5))"
)


def _prepare() -> tuple[Any, Any, Any]:
    import numpy as np
    from numba import cuda

    import warplab

    warplab.use("t4")

    @cuda.jit
    def smooth(x: Any, out: Any) -> None:
        i = cuda.grid(1)
        if 0 < i < x.size - 1:
            out[i] = max(x[i - 1], x[i], x[i + 1])

    x, out = cuda.to_device(np.ones(32, "f4")), cuda.device_array(32, "f4")
    smooth[1, 32](x, out)
    return smooth, x, out


def first_kernel() -> None:
    _prepare()


def in_a_notebook(reading: str) -> None:
    import ipykernel  # noqa: F401

    import warplab

    warplab.use("t4")
    time.sleep(int(reading))
    start = time.perf_counter()
    _prepare()
    print(time.perf_counter() - start)


def timing_loop() -> None:
    from numba import cuda

    import warplab
    from workloads import WORKLOADS

    warplab.use("t4")
    workload = WORKLOADS["tiled GEMM"]
    case = workload.case(workload.size)
    arrays = list(map(cuda.to_device, case.arrays))
    for launches in (1, 1, 1, 1000):
        arrays[-1] = cuda.to_device(case.arrays[-1])
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(launches):
            workload.kernel[case.grid, case.block](*arrays)
        print(time.perf_counter() - wall, time.process_time() - cpu, end=" ")


def interrupt() -> None:
    kernel, x, out = _prepare()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
    sent = time.perf_counter() + 0.5
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        kernel[2**31 - 1, 1024](x, out)
    except KeyboardInterrupt:
        print(time.perf_counter() - sent)


def runaway() -> None:
    from numba import cuda

    from warplab.runtime.errors import KernelError

    _, x, _ = _prepare()

    @cuda.jit
    def forever(x: Any) -> None:
        while x[cuda.threadIdx.x] != 0:
            x[cuda.threadIdx.x] += 1

    start = time.perf_counter()
    try:
        forever[1, 32](x)
    except KernelError:
        print(time.perf_counter() - start)


def _measure(*words: object, **environment: str) -> list[float]:
    output = subprocess.check_output([sys.executable, __file__, *map(str, words)], env=os.environ | environment)
    return list(map(float, output.splitlines()[-1].split()))


def _wall_seconds(*words: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, env=os.environ | environment)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as installed:
        seconds = _wall_seconds("-m", "warplab.runtime.warming", XDG_CACHE_HOME=installed)
        print(f"Compiling the engine, as ./run does when it installs: {seconds:.1f} s")
        for when, folder, turns in (("after that", installed, 7), ("with an empty cache", cache, 1)):
            pairs = [
                (_wall_seconds("-c", _COMPILE_ONLY), _wall_seconds(__file__, "first_kernel", XDG_CACHE_HOME=folder))
                for _ in range(turns)
            ]
            peer, seconds = map(statistics.median, zip(*pairs, strict=True))
            print(f"First kernel {when}: {seconds:.1f} s, {seconds / peer:.1f}x Numba alone")
    for reading in (0, 30):
        with tempfile.TemporaryDirectory() as cache:
            seconds = _measure("in_a_notebook", reading, XDG_CACHE_HOME=cache)[0]
        print(f"First kernel in a notebook with an empty cache, {reading} s after use(): {seconds:.1f} s")
    wall, cpu, walls, cpus = _measure("timing_loop")[-4:]
    print(f"1,000 equal launches of a tiled GEMM, against one: {walls / wall:.1f}x, and {cpus / cpu:.1f}x the CPU time")
    print(f"From an interrupt to the end of the launch: {1000 * _measure('interrupt')[0]:.0f} ms")
    print(f"An endless loop in one warp is stopped after: {_measure('runaway')[0]:.1f} s")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
