"""Matrix multiplication in Triton, out = a @ b. The arrays are contiguous; a and b are float16 or float32."""

from collections.abc import Callable

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

Launcher = Callable[[Array, Array, Array], None]
_TF32 = tl.constexpr("tf32")  # Triton 3.6 takes no plain string as a default


@triton.jit
def sum_steps(
    a: tl.tensor,
    b: tl.tensor,
    row: tl.tensor,
    col: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    rows: tl.tensor,
    depth: tl.tensor,
    cols: tl.tensor,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr = _TF32,
) -> tl.tensor:
    """What the steps in range(first, last) add to out[row, col]. `row` is a column of indices, and `col` a row."""
    total = tl.zeros((row.shape[0], col.shape[1]), tl.float32)
    for step in range(first, last):
        k = step * DEPTH + tl.arange(0, DEPTH)
        left = tl.load(a + row * depth + k[None, :], mask=(row < rows) & (k[None, :] < depth), other=0.0)
        right = tl.load(b + k[:, None] * cols + col, mask=(k[:, None] < depth) & (col < cols), other=0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def _matmul(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    depth: tl.tensor,
    cols: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    patches_down, patches_across = tl.cdiv(rows, ROWS), tl.cdiv(cols, COLS)
    down, across = tl.program_id(0) // patches_across, tl.program_id(0) % patches_across
    if GROUP > 1:  # programs that run together then share bands of b, as well as of a
        down, across = tl.swizzle2d(down, across, patches_down, patches_across, GROUP)
    row = down * ROWS + tl.arange(0, ROWS)[:, None]
    col = across * COLS + tl.arange(0, COLS)[None, :]
    total = sum_steps(a, b, row, col, 0, tl.cdiv(depth, DEPTH), rows, depth, cols, DEPTH, PRECISION)
    tl.store(out + row * cols + col, total, mask=(row < rows) & (col < cols))


def with_blocks(rows: int, cols: int, depth: int, group: int = 1, precision: str = "tf32", **options: int) -> Launcher:
    """A launcher whose programs each fill rows x cols of out, in steps of `depth`.

    Programs go down `group` rows of patches before they move across. `precision` matters only for float32 inputs.
    `options` are Triton's own, such as num_warps and num_stages.
    """

    def matmul(a: Array, b: Array, out: Array) -> None:
        programs = triton.cdiv(out.shape[0], rows) * triton.cdiv(out.shape[1], cols)
        _matmul[(programs,)](a, b, out, *a.shape, b.shape[1], rows, cols, depth, group, precision, **options)

    return matmul


def blocks_of_32(a: Array, b: Array, out: Array) -> None:
    """16 operations for each byte of float16 loaded: the tensor cores mostly wait."""
    with_blocks(32, 32, 32)(a, b, out)


def blocks_of_64(a: Array, b: Array, out: Array) -> None:
    """Twice the side makes twice the use of each byte."""
    with_blocks(64, 64, 32)(a, b, out)


def blocks_of_128(a: Array, b: Array, out: Array) -> None:
    """Each of the 128 threads holds 128 sums, in half of the registers that it may have. Too large for a T4."""
    with_blocks(128, 128, 32)(a, b, out)


LADDER = (blocks_of_32, blocks_of_64, blocks_of_128)
