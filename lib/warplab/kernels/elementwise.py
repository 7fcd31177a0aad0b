"""One thread for each element of a 1-D array."""

from numba import cuda, float32
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

THREADS = 256


def _blocks(elements: int) -> int:
    return (elements + THREADS - 1) // THREADS


@cuda.jit
def _to_fahrenheit(celsius: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < out.size:
        out[i] = celsius[i] * float32(1.8) + float32(32)  # a bare 1.8 would make the sum float64


def to_fahrenheit(celsius: Array, out: Array) -> None:
    _to_fahrenheit[_blocks(out.size), THREADS](celsius, out)


@cuda.jit
def _neighbour_differences(x: Array, out: Array) -> None:
    i = cuda.grid(1)
    if i < out.size:  # out is one shorter than x, so x[i + 1] exists
        out[i] = x[i + 1] - x[i]


def neighbour_differences(x: Array, out: Array) -> None:
    _neighbour_differences[_blocks(out.size), THREADS](x, out)
