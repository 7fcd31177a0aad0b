"""Work whose arrays start and end in pinned host memory, so that the copies take most of the time.

The array goes in pieces, each in a stream of its own. While one piece travels in, an earlier one travels out.
"""

import math

import numpy as np
from numba import cuda, float32
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

THREADS, PIECES = 256, 8


def _blocks(elements: int) -> int:
    return (elements + THREADS - 1) // THREADS


def _pieces(length: int) -> list[slice]:
    step = (length + PIECES - 1) // PIECES
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


@cuda.jit
def _soften(samples: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = samples[i] / math.sqrt(float32(1) + samples[i] * samples[i])


def softened(samples: np.ndarray, out: np.ndarray) -> None:
    """out = samples / sqrt(1 + samples²). The pieces share nothing, so no stream waits for another."""
    on_gpu, result = cuda.device_array_like(samples), cuda.device_array_like(out)
    for piece in _pieces(out.size):
        stream = cuda.stream()
        on_gpu[piece].copy_to_device(samples[piece], stream=stream)
        _soften[_blocks(out[piece].size), THREADS, stream](on_gpu[piece], result[piece])
        result[piece].copy_to_host(out[piece], stream=stream)
    cuda.synchronize()


@cuda.jit
def _emphasise(samples: Array, out: Array, start: int, stop: int) -> None:
    i = start + cuda.grid(1)
    if i < stop:
        out[i] = samples[i] - float32(0.5) * samples[i - 1] if i > 0 else samples[i]


def emphasised(samples: np.ndarray, out: np.ndarray) -> None:
    """out[i] = samples[i] - samples[i - 1] / 2. A kernel needs the last sample of the piece before its own."""
    on_gpu, result = cuda.device_array_like(samples), cuda.device_array_like(out)
    arrived = cuda.event()
    for piece in _pieces(out.size):
        stream = cuda.stream()
        on_gpu[piece].copy_to_device(samples[piece], stream=stream)
        arrived.wait(stream)  # for its latest recording, which is the previous piece's
        arrived.record(stream)
        _emphasise[_blocks(out[piece].size), THREADS, stream](on_gpu, result, piece.start, piece.stop)
        result[piece].copy_to_host(out[piece], stream=stream)
    cuda.synchronize()
