"""Matrix multiplication, out = a @ b, with one thread for each element of out."""

from numba import cuda, float32
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

TILE = 16


def _tiles(length: int) -> int:
    return (length + TILE - 1) // TILE


@cuda.jit
def _naive(a: Array, b: Array, out: Array) -> None:
    row, col = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


def naive(a: Array, b: Array, out: Array) -> None:
    """x picks the row, so the threads of a warp read `a` a whole row apart: a sector for each."""
    _naive[(_tiles(out.shape[0]), _tiles(out.shape[1])), (TILE, TILE)](a, b, out)


@cuda.jit
def _coalesced(a: Array, b: Array, out: Array) -> None:
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


def coalesced(a: Array, b: Array, out: Array) -> None:
    """x picks the column, so neighbouring threads share an element of `a` and read neighbours in `b`."""
    _coalesced[(_tiles(out.shape[1]), _tiles(out.shape[0])), (TILE, TILE)](a, b, out)


@cuda.jit
def _tiled(a: Array, b: Array, out: Array) -> None:
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    rows, depth, cols = a.shape[0], a.shape[1], b.shape[1]

    total = float32(0)
    for start in range(0, depth, TILE):
        # A thread beyond the edge of out stays: its neighbours need what it loads. Zeros add nothing.
        a_tile[ty, tx] = a[row, start + tx] if row < rows and start + tx < depth else float32(0)
        b_tile[ty, tx] = b[start + ty, col] if start + ty < depth and col < cols else float32(0)
        cuda.syncthreads()  # the tiles are full
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()  # nobody still reads them

    if row < rows and col < cols:
        out[row, col] = total


def tiled(a: Array, b: Array, out: Array) -> None:
    """A block loads each element once and uses it TILE times, from shared memory."""
    _tiled[(_tiles(out.shape[1]), _tiles(out.shape[0])), (TILE, TILE)](a, b, out)
