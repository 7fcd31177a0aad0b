"""Split-K, for a small out = a @ b of great depth. The arrays are contiguous, and the inputs float16."""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

from warplab.kernels.triton_gemm import sum_steps, with_blocks

SIDE = 64  # of a patch, and of a step


def unsplit(a: Array, b: Array, out: Array) -> None:
    """A program for each patch, which leaves most SMs with nothing to do."""
    with_blocks(SIDE, SIDE, SIDE)(a, b, out)


@triton.jit
def _split(
    a: tl.tensor, b: tl.tensor, out: tl.tensor, rows: tl.tensor, depth: tl.tensor, cols: tl.tensor, SIDE: tl.constexpr
) -> None:
    row = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    col = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[None, :]
    steps, part, parts = tl.cdiv(depth, SIDE), tl.program_id(2), tl.num_programs(2)
    total = sum_steps(a, b, row, col, steps * part // parts, steps * (part + 1) // parts, rows, depth, cols, SIDE)
    tl.atomic_add(out + row * cols + col, total, mask=(row < rows) & (col < cols), sem="relaxed")


def _launch(parts: int, a: Array, b: Array, out: Array) -> None:
    (rows, depth), cols = a.shape, b.shape[1]
    out.zero_()
    _split[triton.cdiv(cols, SIDE), triton.cdiv(rows, SIDE), parts](a, b, out, rows, depth, cols, SIDE)


def in_4_parts(a: Array, b: Array, out: Array) -> None:
    """Four programs share each patch's steps, and add their sums to it."""
    _launch(4, a, b, out)


def in_64_parts(a: Array, b: Array, out: Array) -> None:
    """Enough programs for every SM of an A100, even from a few patches."""
    _launch(64, a, b, out)


LADDER = (unsplit, in_4_parts, in_64_parts)
