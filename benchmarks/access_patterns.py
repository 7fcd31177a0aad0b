"""Kernels that differ in what the race detector must remember. Each has a thread for every element of a square."""

from typing import Any

from numba import cuda


@cuda.jit
def stencil(x: Any, out: Any) -> None:
    col, row = cuda.grid(2)
    if 0 < col < x.shape[1] - 1:
        out[row, col] = max(x[row, col - 1], x[row, col], x[row, col + 1])


@cuda.jit
def transpose(x: Any, out: Any) -> None:
    col, row = cuda.grid(2)
    out[col, row] = x[row, col]


@cuda.jit
def stencil_in_place(x: Any) -> None:
    col, row = cuda.grid(2)
    value = max(x[row, col], x[row, col ^ 1], x[row ^ 1, col])
    cuda.syncthreads()
    x[row, col] = value


@cuda.jit
def shuffle(x: Any, out: Any) -> None:
    """A Feistel network gives each element a place of its own, with no pattern."""
    col, row = cuda.grid(2)
    value, side = x[row, col], x.shape[0]
    for _ in range(3):
        row, col = col, (row + ((col * col * 2654435761) >> 13)) % side
    out[row, col] = value


PATTERNS = {kernel.__name__: kernel for kernel in (stencil, transpose, stencil_in_place, shuffle)}
