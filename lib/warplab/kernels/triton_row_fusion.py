"""Softmax in Triton over rows of any width. A program takes one row, and walks along it a block at a time."""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

BLOCK = 2048


@triton.jit
def _scores(row: tl.tensor, start: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Beyond the row's end they are -inf, which changes neither a maximum nor a sum of exps."""
    col = start + tl.arange(0, BLOCK)
    return tl.load(row + col, mask=col < cols, other=-float("inf"))


@triton.jit
def _write_weights(
    row: tl.tensor, out_row: tl.tensor, top: tl.tensor, total: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr
) -> None:
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tl.store(out_row + col, tl.exp(_scores(row, start, cols, BLOCK) - top) / total, mask=col < cols)


@triton.jit
def _three_passes(x: tl.tensor, out: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    first = tl.program_id(0) * cols
    top, total = -float("inf"), 0.0
    for start in range(0, cols, BLOCK):
        top = tl.maximum(top, tl.max(_scores(x + first, start, cols, BLOCK)))
    for start in range(0, cols, BLOCK):
        total += tl.sum(tl.exp(_scores(x + first, start, cols, BLOCK) - top))
    _write_weights(x + first, out + first, top, total, cols, BLOCK)


def three_passes(x: Array, out: Array) -> None:
    """One for the maximum, one for the sum and one for the weights: 16 bytes for each element."""
    _three_passes[(x.shape[0],)](x, out, x.shape[1], BLOCK)


@triton.jit
def _online(x: tl.tensor, out: tl.tensor, cols: tl.tensor, BLOCK: tl.constexpr) -> None:
    first = tl.program_id(0) * cols
    top, total = -float("inf"), 0.0
    for start in range(0, cols, BLOCK):
        scores = _scores(x + first, start, cols, BLOCK)
        higher = tl.maximum(top, tl.max(scores))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(scores - higher))
        top = higher
    _write_weights(x + first, out + first, top, total, cols, BLOCK)


def online(x: Array, out: Array) -> None:
    """The sum is rescaled whenever the maximum rises, so one pass finds both: 12 bytes for each element."""
    _online[(x.shape[0],)](x, out, x.shape[1], BLOCK)


LADDER = (three_passes, online)
