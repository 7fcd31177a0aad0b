"""Stream-K (Osama et al., 2023) for out = a @ b on an A100. The arrays are contiguous, and the inputs float16."""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

from warplab.kernels.triton_gemm import sum_steps, with_blocks

SIDE, DEPTH = 128, 64
PROGRAMS = 108  # one wave: an SM holds one of them


def whole_patches(a: Array, b: Array, out: Array) -> None:
    """One patch more than a wave costs a whole further wave."""
    with_blocks(SIDE, SIDE, DEPTH, num_warps=8, num_stages=4)(a, b, out)


@triton.jit
def _even_shares(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    depth: tl.tensor,
    cols: tl.tensor,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    steps, patches_across = tl.cdiv(depth, DEPTH), tl.cdiv(cols, SIDE)
    work = tl.cdiv(rows, SIDE) * patches_across * steps
    begin, end = work * tl.program_id(0) // tl.num_programs(0), work * (tl.program_id(0) + 1) // tl.num_programs(0)
    for patch in range(begin // steps, tl.cdiv(end, steps)):
        row = patch // patches_across * SIDE + tl.arange(0, SIDE)[:, None]
        col = patch % patches_across * SIDE + tl.arange(0, SIDE)[None, :]
        first, last = tl.maximum(begin - patch * steps, 0), tl.minimum(end - patch * steps, steps)
        total = sum_steps(a, b, row, col, first, last, rows, depth, cols, DEPTH)
        tl.atomic_add(out + row * cols + col, total, mask=(row < rows) & (col < cols), sem="relaxed")


def even_shares(a: Array, b: Array, out: Array) -> None:
    """The steps of all the patches are laid end to end, and each program takes an equal stretch."""
    out.zero_()
    _even_shares[(PROGRAMS,)](a, b, out, *a.shape, b.shape[1], SIDE, DEPTH, num_warps=8, num_stages=4)


LADDER = (whole_patches, even_shares)
