"""Softmax over each row of a 2-D array. The row's maximum is subtracted first, so that exp cannot overflow."""

import math

from numba import cuda, float32
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

THREADS = 128
WARP = 32
ALL_LANES = 0xFFFFFFFF


@cuda.jit
def _thread_per_row(x: Array, out: Array) -> None:
    row = cuda.grid(1)
    if row < x.shape[0]:
        top = float32(-math.inf)
        for col in range(x.shape[1]):
            top = max(top, x[row, col])
        total = float32(0)
        for col in range(x.shape[1]):
            total += math.exp(x[row, col] - top)
        for col in range(x.shape[1]):
            out[row, col] = math.exp(x[row, col] - top) / total


def thread_per_row(x: Array, out: Array) -> None:
    """No thread needs another, but those of a warp are a whole row apart: a sector for each."""
    _thread_per_row[(x.shape[0] + THREADS - 1) // THREADS, THREADS](x, out)


@cuda.jit
def _warp_per_row(x: Array, out: Array) -> None:
    row, lane = cuda.grid(1) // WARP, cuda.laneid
    if row < x.shape[0]:  # the same for a whole warp, so every lane reaches the shuffles
        top = float32(-math.inf)
        for col in range(lane, x.shape[1], WARP):
            top = max(top, x[row, col])
        for distance in (16, 8, 4, 2, 1):
            top = max(top, cuda.shfl_xor_sync(ALL_LANES, top, distance))

        total = float32(0)
        for col in range(lane, x.shape[1], WARP):
            total += math.exp(x[row, col] - top)
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_xor_sync(ALL_LANES, total, distance)

        for col in range(lane, x.shape[1], WARP):
            out[row, col] = math.exp(x[row, col] - top) / total


def warp_per_row(x: Array, out: Array) -> None:
    """The lanes of a warp read neighbouring columns, and combine their results by shuffles."""
    _warp_per_row[(x.shape[0] * WARP + THREADS - 1) // THREADS, THREADS](x, out)
