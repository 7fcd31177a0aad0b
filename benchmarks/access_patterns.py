"""Kernels that differ in what the race detector must remember. Each has a thread for every element of a square."""

from typing import Any

from numba import cuda


@cuda.jit
def draw(out: Any) -> None:
    col, row = cuda.grid(2)
    out[row, col] = (row ^ col) & 127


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
def _place_of(row: int, col: int, side: int) -> tuple[int, int]:
    """A Feistel network gives each element a place of its own, with no pattern."""
    for _ in range(3):
        row, col = col, (row + ((col * col * 2654435761) >> 13)) % side
    return row, col


@cuda.jit
def shuffle(x: Any, out: Any) -> None:
    col, row = cuda.grid(2)
    out[_place_of(row, col, out.shape[0])] = x[row, col]


@cuda.jit
def scatter(out: Any) -> None:
    col, row = cuda.grid(2)
    out[_place_of(row, col, out.shape[0])] = (row ^ col) & 127


PATTERNS = {kernel.__name__: kernel for kernel in (draw, stencil, transpose, stencil_in_place, shuffle, scatter)}
