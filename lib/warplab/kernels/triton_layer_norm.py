"""The gradient of layer norm's weights, in Triton: the sum of dy * (x - mean) * rstd down each column."""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

STRIP = 128  # columns, where a program reads along rows


@triton.jit
def _column_sums(
    x: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    dy: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    group: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """A program sums `group` rows of COLS columns, ROWS at a time, and adds the result to `out`."""
    first = tl.program_id(0) * group
    end = tl.minimum(first + group, rows)
    col = tl.program_id(1) * COLS + tl.arange(0, COLS)
    totals = tl.zeros((ROWS, COLS), tl.float32)
    for start in range(first, end, ROWS):
        row = (start + tl.arange(0, ROWS))[:, None]
        offsets, inside = row * cols + col, (row < end) & (col < cols)
        centred = tl.load(x + offsets, mask=inside, other=0.0) - tl.load(mean + row, mask=row < end, other=0.0)
        xhat = centred * tl.load(rstd + row, mask=row < end, other=0.0)
        totals += tl.load(dy + offsets, mask=inside, other=0.0) * xhat
    tl.atomic_add(out + col, tl.sum(totals, axis=0), mask=col < cols, sem="relaxed")


def per_column(x: Array, mean: Array, rstd: Array, dy: Array, out: Array) -> None:
    """Each sum has one owner, but its terms are a whole row apart: a sector for each."""
    rows, cols = x.shape
    _column_sums[(1, cols)](x, mean, rstd, dy, out.zero_(), rows, cols, rows, 1024, 1)


def per_row(x: Array, mean: Array, rstd: Array, dy: Array, out: Array) -> None:
    """The loads coalesce, but every row queues to add to the same few cache lines."""
    in_groups(x, mean, rstd, dy, out, group=1)


def in_groups(x: Array, mean: Array, rstd: Array, dy: Array, out: Array, group: int = 32) -> None:
    """A program sums a group of rows in registers first, so there are that many times fewer atomics."""
    rows, cols = x.shape
    grid = triton.cdiv(rows, group), triton.cdiv(cols, STRIP)
    at_a_time = min(triton.next_power_of_2(group), 16)
    _column_sums[grid](x, mean, rstd, dy, out.zero_(), rows, cols, group, at_a_time, STRIP)


LADDER = (per_column, per_row, in_groups)
