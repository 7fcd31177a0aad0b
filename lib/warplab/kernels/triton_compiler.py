"""The larger of two arrays of bytes, element by element. The rungs differ only in what the compiler can prove."""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

BLOCK = 2048  # 16 bytes for each thread of 4 warps


@triton.jit
def _lighten(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr, SPLIT: tl.constexpr) -> None:
    first = tl.program_id(0) * BLOCK
    at = first + tl.arange(0, BLOCK)
    if SPLIT and first + BLOCK <= n:
        tl.store(out + at, tl.maximum(tl.load(a + at), tl.load(b + at)))
    else:
        inside = at < n
        tl.store(out + at, tl.maximum(tl.load(a + at, mask=inside), tl.load(b + at, mask=inside)), mask=inside)


def always_masked(a: Array, b: Array, out: Array) -> None:
    """Unless the length is a multiple of 16, the mask may end anywhere, so each byte moves by itself."""
    _lighten[(triton.cdiv(out.size, BLOCK),)](a, b, out, out.size, BLOCK, SPLIT=False)


def masked_at_the_end(a: Array, b: Array, out: Array) -> None:
    """A whole block needs no mask, and moves 16 bytes at a time."""
    _lighten[(triton.cdiv(out.size, BLOCK),)](a, b, out, out.size, BLOCK, SPLIT=True)


LADDER = (always_masked, masked_at_the_end)
