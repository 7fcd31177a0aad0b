"""The peak memory that checks add, against the arrays' size, and the time that ten times the work takes.

Each figure is taken in a process of its own. Usage: .venv/bin/python benchmarks/growth.py [PATTERN | ladder:NAME ...]
"""

import contextlib
import ctypes
import functools
import gc
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import cuda

import warplab
from access_patterns import IN_A_STREAM, PATTERNS, dtypes_of, geometry_of, races
from warplab.exercises.course.ladders import families, timed_arrays, timed_exercise, timed_scalars, timed_sizes
from warplab.exercises.plans.plan import Allocate
from warplab.exercises.plans.references import run_reference
from warplab.exercises.plans.replay import Replay
from warplab.forecast import quietly
from warplab.runtime.errors import KernelError
from warplab.runtime.launcher import Allowance

_SIDES = {1: 2048, 10: 6496}  # of 4 and 42 million elements
_LADDERS = (
    *("reduction", "scan", "histogram", "stencil", "transpose", "softmax", "gemm"),
    *("convolution", "look_back", "compaction", "partition", "sorting", "rendering"),
    *("triton_gemm", "triton_split_k", "triton_stream_k", "triton_layer_norm", "triton_flash"),
    *("async_gemm", "wgmma_gemm", "cluster_gemm", "top_k", "experts"),
)

Work = tuple[Callable[[], object], int]  # with the bytes of its arrays


def _pattern(name: str, dtype: str, scale: int, checks: bool, is_warm_up: bool) -> Work:
    side, kernel = _SIDES[1] - 32 if is_warm_up else _SIDES[scale], PATTERNS[name]
    makers = {"x": lambda shape, dtype: cuda.to_device(np.ones(shape, dtype)), "out": cuda.device_array}
    makers["flag"] = lambda *_: cuda.to_device(np.zeros(1, np.int32))
    if is_warm_up:
        warplab.use("t4", checks=checks)
    arrays = [make((side, side), dtype) for key, make in makers.items() if key in kernel.py_func.__annotations__]

    def run() -> None:
        with contextlib.suppress(*[KernelError] * races(name)):
            kernel[*geometry_of(name, side), cuda.stream() if name in IN_A_STREAM else 0](*arrays)

    return run, sum(array.nbytes for array in arrays)


def _ladder(name: str, dtype: str, scale: int, checks: bool, is_warm_up: bool) -> Work:
    """Its top rung, with the first of its sizes scaled. What that allocates counts among the arrays."""
    first, *others = timed_sizes(name := name.removeprefix("ladder:"))
    sizes, rung = (first * (1 if is_warm_up else scale), *others), dict(families())[name].LADDER[-1]
    arrays, device = timed_arrays(name, sizes), timed_exercise(name).device
    recorded = run_reference(rung, *arrays, device=device, scalars=timed_scalars(name, sizes))
    replay = Replay(recorded.device, Allowance(), checks)
    for array, _ in recorded.arrays:
        replay.add_array(array)
    size = sum(array.nbytes for array in arrays) + sum(s.size for s in recorded.steps if isinstance(s, Allocate))
    return functools.partial(replay.run, recorded.steps, recorded.codes), size


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _measure_here(name: str, dtype: str, scale: str, checks: str) -> None:
    for is_warm_up in (True, False):  # the first compiles, hot code too
        run, size = (_pattern if name in PATTERNS else _ladder)(name, dtype, int(scale), checks == "on", is_warm_up)
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # or what has been freed would hide what is taken
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        start, before = time.process_time(), _peak_bytes()
        run()
    print(time.process_time() - start, (_peak_bytes() - before) / size, size)


def _measure(*words: object) -> list[float]:
    return list(map(float, subprocess.check_output([sys.executable, __file__, "--here", *map(str, words)]).split()))


def main(names: list[str]) -> None:
    for name in names or [*PATTERNS, *(f"ladder:{name}" for name in _LADDERS)]:
        for dtype in dtypes_of(name) if name in PATTERNS else ("",):
            small, large = ([_measure(name, dtype, scale, checks) for checks in ("on", "off")] for scale in _SIDES)
            added = " and ".join(f"{on[1] - off[1]:.1f}x {on[2] / 1e6:.0f} MB" for on, off in (small, large))
            slower = large[0][0] / small[0][0]
            print(
                f"{name} {dtype}: checks add {added}; ten times the work takes {slower:.1f}x the CPU time", flush=True
            )


if __name__ == "__main__":
    with quietly():
        _measure_here(*sys.argv[2:]) if sys.argv[1:2] == ["--here"] else main(sys.argv[1:])
