"""A kernel for each figure of a virtual device. Each is timed with its work once and twice, and the difference has
neither the launch nor the kernel's own set-up in it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba import cuda

import warplab
from warplab.gpu.devices import Device

_THREADS, _BLOCKS_PER_SM, _UNROLLED = 256, 4, 64  # the last is as in the kernels
_STREAM_BYTES, _HOST_BYTES, _L2_BYTES = 2**29, 2**21, 2**21


@dataclass(frozen=True)
class Benchmark:
    unit: str
    work: Callable[[Device], int]  # of those units, for once
    launch: Callable[[Device, int], None]


@functools.cache
def _module() -> Any:
    return warplab.cuda_c(Path(__file__).with_suffix(".cu").read_text())


def _kernel(name: str, blocks: int, threads: int, size: int, count: int) -> None:
    _module()[f"timed_{name}"][blocks, threads](cuda.device_array(size // 4, np.uint32), count)


def _latency(name: str, rounds: int = 64, size: int = 2**16) -> Benchmark:
    return Benchmark("steps", lambda _: rounds * _UNROLLED, lambda _, times: _kernel(name, 1, 1, size, times * rounds))


def _rate(name: str, unit: str, rounds: int, per_step: int = 1, size: int = 2**16, block: int = _THREADS) -> Benchmark:
    """The whole GPU is busy with it."""

    def launch(device: Device, times: int) -> None:
        _kernel(name, _BLOCKS_PER_SM * device.sm_count, block, size, times * rounds)

    threads = _BLOCKS_PER_SM * block
    return Benchmark(unit, lambda device: threads * device.sm_count * rounds * _UNROLLED * per_step, launch)


def _stream(name: str) -> Benchmark:
    def launch(_: Device, times: int) -> None:
        vectors = times * _STREAM_BYTES // (32 if name == "dram_copy" else 16)
        _kernel(name, vectors // _THREADS, _THREADS, times * _STREAM_BYTES, vectors)

    return Benchmark("bytes", lambda _: _STREAM_BYTES, launch)


def _to_device(_: Device, times: int) -> None:
    cuda.to_device(np.ones(times * _HOST_BYTES, np.uint8))


BENCHMARKS = {
    "launch": Benchmark("launches", lambda _: 0, lambda *_: _kernel("nothing", 1, 32, 4, 0)),
    "blocks": Benchmark("blocks", lambda _: 2**18, lambda _, times: _kernel("nothing", times * 2**18, 32, 4, 0)),
    "float32_latency": _latency("float32_latency", 1024),
    "float64_latency": _latency("float64_latency"),
    "shared_latency": _latency("shared_latency"),
    "l1_latency": _latency("l1_latency"),
    "l2_latency": _latency("l2_latency", 512, 2**20),
    "dram_latency": _latency("dram_latency", 16, 2**24),
    "float32": _rate("float32", "multiply-adds", 512),
    "float64": _rate("float64", "multiply-adds", 32),
    "integer": _rate("integer", "operations", 128),
    "special": _rate("special", "functions", 64),
    "tensor": _rate("tensor", "products", 32, per_step=16 * 8 * 8 // 32),
    "shuffles": _rate("shuffles", "lanes", 32),
    "shared_loads": _rate("shared_loads", "lanes", 32),
    "shared_conflicts": _rate("shared_conflicts", "wavefronts", 2),
    "l2": _rate("l2", "bytes", 2, per_step=16, size=_L2_BYTES),
    "integer_atomics": _rate("integer_atomics", "updates", 4, block=1),
    "float_atomics": _rate("float_atomics", "updates", 4, block=1),
    **{name: _stream(name) for name in ("dram_read", "dram_write", "dram_copy")},
    "to_device": Benchmark("bytes", lambda _: _HOST_BYTES, _to_device),
}
