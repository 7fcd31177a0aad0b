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


@cuda.jit
def scatter_after_a_wait(out: Any, flag: Any) -> None:
    """The first block waits for the hundredth, so that many are resident at once."""
    col, row = cuda.grid(2)
    if row == 0 and col == 99 * 32:
        cuda.atomic.add(flag, 0, 1)
    while row == 0 and col == 0 and out.shape[0] > 99 * 32 and cuda.atomic.add(flag, 0, 0) == 0:
        pass
    out[_place_of(row, col, out.shape[0])] = (row ^ col) & 127


@cuda.jit
def draw_and_then_scatter(out: Any) -> None:
    col, row = cuda.grid(2)
    last = out.shape[0] // 8
    if row < out.shape[0] - last:
        out[row, col] = 1
    else:
        row, place = _place_of(row % last, col % last, last)
        out[out.shape[0] - 1 - row, 8 * place + col // last] = 2


@cuda.jit
def scatter_twice(out: Any) -> None:
    """Each thread comes back to its places long after, which leaves every element in doubt."""
    for turn in range(2):
        for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            out[_place_of(i // out.shape[0], i % out.shape[0], out.shape[0])] = turn
        cuda.syncthreads()


@cuda.jit
def colliding_updates(x: Any) -> None:
    """Half of the elements have a race."""
    col, row = cuda.grid(2)
    x[_place_of(row % (x.shape[0] // 2), col, x.shape[0])] += 1


@cuda.jit
def update_with_fences(x: Any, flag: Any) -> None:
    col, row = cuda.grid(2)
    x[row, col] += 1
    cuda.threadfence()
    if col % 32 == 0:
        cuda.atomic.add(flag, 0, 1)


@cuda.jit
def handed_on(x: Any, out: Any, flag: Any) -> None:
    """As in a chained scan, each block goes on from what the one before has published."""
    col, row = cuda.grid(2)
    block, carried = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x, x[row, col]
    if cuda.threadIdx.x == cuda.threadIdx.y == 0:
        if block:
            while cuda.atomic.add(flag, 0, 0) < block:
                pass
            cuda.threadfence()
            carried = out[(block - 1) // cuda.gridDim.x * 8, (block - 1) % cuda.gridDim.x * 32]
        out[row, col] = carried
        cuda.threadfence()
        cuda.atomic.add(flag, 0, 1)
    else:
        out[row, col] = carried


@cuda.jit
def last_block_reads(x: Any, flag: Any) -> None:
    """Every thread has a fence, and the block that ends last reads a value of each."""
    col, row = cuda.grid(2)
    x[row, col] += 1
    cuda.threadfence()
    cuda.syncthreads()
    if cuda.threadIdx.x == cuda.threadIdx.y == 0 and cuda.atomic.add(flag, 0, 1) == x.size // 256 - 1:
        cuda.threadfence()
        for other_row in range(0, x.shape[0], 8):
            for other_col in range(0, x.shape[1], 32):
                x[row, col] += x[other_row, other_col]


@cuda.jit
def channels_in_place(x: Any) -> None:
    """As for the colours of a picture."""
    col, row = cuda.grid(2)
    if 3 * col + 2 < x.shape[1]:
        x[row, 3 * col] += 1
        x[row, 3 * col + 1] += 2
        x[row, 3 * col + 2] += 3


_REGULAR = draw, stencil, transpose, stencil_in_place, channels_in_place, update_with_fences
_SCATTERED = shuffle, scatter, scatter_in_a_loop, scattered_update, scattered_sums, draw_and_then_scatter
_ORDERED = scatter_with_a_fence, scatter_after_a_wait, scatter_twice, handed_on, last_block_reads
_RACING = racing_scatter, colliding_updates
_ATOMIC = scattered_atomics, counts_with_fences
PATTERNS = {kernel.__name__: kernel for kernel in (*_REGULAR, *_SCATTERED, *_ORDERED, *_RACING, *_ATOMIC)}
PATTERNS["scatter_by_few_blocks"] = scatter_in_a_loop
# There the bytes that each line touches are noted too, to hold them against other streams.
IN_A_STREAM = {f"{kernel.__name__}_in_a_stream": kernel for kernel in (transpose, channels_in_place, scattered_update)}
PATTERNS |= IN_A_STREAM
_LOOPS = {"scatter_in_a_loop": (160, 256), "scatter_by_few_blocks": (40, 1024), "scatter_twice": (2, 1024)}


def races(name: str) -> bool:
    return PATTERNS[name] in _RACING


def dtypes_of(name: str) -> tuple[str, ...]:
    return ("float32",) if PATTERNS[name] in _ATOMIC else ("float32", "uint8")  # CUDA has no atomic on a byte


def geometry_of(name: str, side: int) -> tuple[Any, Any]:
    return _LOOPS.get(name, ((side // 32, side // 8), (32, 8)))
