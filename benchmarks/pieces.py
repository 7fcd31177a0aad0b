"""The pieces of work that `against_release.py` times. It runs this file under each version, and names one a line."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numba import cuda, float32

import warplab
from warplab.kernels import gemm, histogram, scan, stencil, triton_flash, triton_gemm
from workloads import WORKLOADS, renew

Run = Callable[[], object]
Piece = tuple[str, Run, list[Any]]  # a device, the work, and its arrays
SORTED = 256
_random = np.random.default_rng(0)


@cuda.jit
def bitonic_sort(x: Any, out: Any) -> None:
    keys, t = cuda.shared.array(SORTED, float32), cuda.threadIdx.x
    keys[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    for stage in range(1, 9):
        for step in range(stage - 1, -1, -1):
            other = t ^ 1 << step
            if other > t and (keys[t] > keys[other]) == (t >> stage & 1 == 0):
                keys[t], keys[other] = keys[other], keys[t]
            cuda.syncthreads()
    out[cuda.grid(1)] = keys[t]


def _call(launch: Callable[..., object], *arrays: np.ndarray, device: str = "t4") -> Piece:
    on_device = list(map(warplab.to_device, arrays))
    return device, partial(launch, *on_device), on_device


def _workload(name: str, size: int = 0) -> Piece:
    case = WORKLOADS[name].case(size or WORKLOADS[name].size)
    return _call(WORKLOADS[name].kernel[case.grid, case.block], *case.arrays)


def _floats(shape: Any, types: str) -> list[np.ndarray]:
    return [_random.random(shape).astype(dtype) for dtype in types]


def _counts(size: int) -> np.ndarray:
    return _random.integers(0, 256, size, np.int32)


def _repeated(piece: Piece, times: int, step: int | None) -> Piece:
    """Before each launch, values are copied in that differ by `step` from the last."""
    device, run, arrays = piece
    inputs = [arrays[0].copy_to_host() + turn * (step or 0) for turn in range(times)]

    def run_all() -> None:
        for values in inputs:
            if step is not None:
                arrays[0].copy_to_device(values)
            run()

    return device, run_all, arrays


def _estimates() -> Piece:
    arrays = np.ones((3, 4096, 4096), np.float32)
    return "t4", lambda: [warplab.profile(rung, *arrays, estimate=True).seconds for rung in gemm.LADDER], []


def _grade() -> None:
    from whole_class import grade

    with tempfile.TemporaryDirectory() as folder:
        grade(Path(folder), 300, workers=2)


PIECES: dict[str, Callable[[], Piece]] = {
    **{name: partial(_workload, name) for name in WORKLOADS},
    "Triton GEMM": lambda: _call(triton_gemm.blocks_of_64, *_floats((1024, 1024), "eef"), device="a100"),
    "flash attention": lambda: _call(triton_flash.every_tile, *_floats((4, 1024, 64), "eeee"), device="a100"),
    "scan": lambda: _call(scan.shared_blocks, _counts(2**20), _counts(2**20)),
    "stencil": lambda: _call(stencil.tiled, *_floats(2**19, "ff")),
    "histogram": lambda: _call(histogram.in_shared, _counts(2**22), _counts(256)),
    "sort": lambda: _call(bitonic_sort[1024, SORTED], *_floats(1024 * SORTED, "ff")),
    "200 tiny launches, the same": lambda: _repeated(_workload("reduction", 1), 200, step=None),
    "200 tiny launches, on equal data": lambda: _repeated(_workload("reduction", 1), 200, step=0),
    "200 tiny launches, on new data": lambda: _repeated(_workload("reduction", 1), 200, step=1),
    "estimates": _estimates,
    "300 submissions": lambda: ("t4", _grade, []),
}


def _cpu_seconds(name: str) -> float:
    """Grading's is the whole computer's, since its sandboxes are nobody's children to count."""
    return sum(psutil.cpu_times()[:3]) if "submissions" in name else time.process_time()


def main() -> None:
    answers, sys.stdout, prepared = sys.stdout, sys.stderr, cache(lambda name: PIECES[name]())
    warplab.use("t4")
    for name in sys.stdin:
        device, run, arrays = prepared(name.strip())
        warplab.use(device)
        if arrays:
            renew(arrays[0])
        wall, cpu = time.perf_counter(), _cpu_seconds(name)
        run()
        print(json.dumps([time.perf_counter() - wall, _cpu_seconds(name) - cpu]), file=answers, flush=True)


if __name__ == "__main__":
    main()
