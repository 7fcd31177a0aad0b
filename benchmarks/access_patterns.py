"""Kernels that differ in what the race detector must remember. Each works on every element of a square."""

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


@cuda.jit
def scatter_in_a_loop(out: Any) -> None:
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[_place_of(i // out.shape[0], i % out.shape[0], out.shape[0])] = i & 127


@cuda.jit
def racing_scatter(out: Any) -> None:
    """The last thread writes where one in the middle did."""
    col, row = cuda.grid(2)
    is_last = min(row, col) == out.shape[0] - 1
    out[_place_of(row // 2 if is_last else row, col, out.shape[0])] = 1 + is_last


@cuda.jit
def scattered_update(x: Any) -> None:
    col, row = cuda.grid(2)
    x[_place_of(row, col, x.shape[0])] += 1


@cuda.jit
def scattered_sums(x: Any) -> None:
    """Each element of an even column is read by two threads, and each of an odd one is written."""
    col, row = cuda.grid(2)
    row, col = _place_of(row, col, x.shape[0])
    value = x[row, col & -2]
    if col & 1:
        x[row, col] += value


@cuda.jit
def scattered_atomics(x: Any) -> None:
    col, row = cuda.grid(2)
    row, col = _place_of(row, col, x.shape[0])
    cuda.atomic.add(x, (row, col), 1)
    cuda.atomic.add(x, (col, row), 1)


@cuda.jit
def counts_with_fences(x: Any) -> None:
    """As Triton compiles a histogram."""
    col, row = cuda.grid(2)
    cuda.threadfence()
    cuda.atomic.add(x, (0, _place_of(row, col, 256)[0]), 1)


@cuda.jit
def scatter_with_a_fence(out: Any) -> None:
    col, row = cuda.grid(2)
    out[_place_of(row, col, out.shape[0])] = (row ^ col) & 127
    if row == col:
        cuda.threadfence()


_REGULAR = draw, stencil, transpose, stencil_in_place
_SCATTERED = shuffle, scatter, scatter_in_a_loop, racing_scatter, scattered_update, scattered_sums, scatter_with_a_fence
_ATOMIC = scattered_atomics, counts_with_fences
PATTERNS = {kernel.__name__: kernel for kernel in (*_REGULAR, *_SCATTERED, *_ATOMIC)}
PATTERNS["scatter_by_few_blocks"] = scatter_in_a_loop
_LOOPS = {"scatter_in_a_loop": (160, 256), "scatter_by_few_blocks": (40, 1024)}  # each fills a T4


def dtypes_of(name: str) -> tuple[str, ...]:
    return ("float32",) if PATTERNS[name] in _ATOMIC else ("float32", "uint8")  # CUDA has no atomic on a byte


def geometry_of(name: str, side: int) -> tuple[Any, Any]:
    return _LOOPS.get(name, ((side // 32, side // 8), (32, 8)))
