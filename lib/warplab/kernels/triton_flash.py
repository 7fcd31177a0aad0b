"""Causal attention in Triton, on float16 arrays of the shape (heads, words, head size), for a GPU with tensor cores.

A program takes a block of one head's queries, and walks through the keys a tile at a time. Its scores never leave
the registers. That is the idea of FlashAttention (Dao, Fu, Ermon, Rudra and Ré, 2022).
"""

import triton
import triton.language as tl
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

TILE = 64  # queries in a program, and keys in a step


@triton.jit
def _attend(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    words: int,
    HEAD: tl.constexpr,
    TILE: tl.constexpr,
    SKIP: tl.constexpr,
) -> None:
    first = tl.program_id(0) * TILE
    rows = first + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * words * HEAD + tl.arange(0, HEAD)[None, :]  # of the head's first word
    queries = tl.load(q + rows * HEAD + columns, mask=rows < words, other=0.0)

    top = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    mix = tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, first + TILE if SKIP else words, TILE):
        at = start + tl.arange(0, TILE)
        keys = tl.load(k + at[:, None] * HEAD + columns, mask=at[:, None] < words, other=0.0)
        values = tl.load(v + at[:, None] * HEAD + columns, mask=at[:, None] < words, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * HEAD**-0.5
        scores = tl.where(at[None, :] <= rows, scores, -float("inf"))

        higher = tl.maximum(top, tl.max(scores, axis=1))  # finite, as every query sees key 0
        rescale, weights = tl.exp(top - higher), tl.exp(scores - higher[:, None])
        total = total * rescale + tl.sum(weights, axis=1)
        mix = mix * rescale[:, None] + tl.dot(weights.to(tl.float16), values)
        top = higher
    tl.store(out + rows * HEAD + columns, mix / total[:, None], mask=rows < words)


def _launch(q: Array, k: Array, v: Array, out: Array, skip: bool) -> None:
    if not (q.shape == k.shape == v.shape == out.shape and q.ndim == 3):
        raise ValueError(
            "All four arrays must have one shape, (heads, words, head size), "
            f"but q is {q.shape}, k {k.shape}, v {v.shape} and out {out.shape}."
        )
    heads, words, head_size = q.shape
    _attend[triton.cdiv(words, TILE), heads](q, k, v, out, words, head_size, TILE, skip)


def every_tile(q: Array, k: Array, v: Array, out: Array) -> None:
    """Works out every score, and then hides nearly half of them."""
    _launch(q, k, v, out, skip=False)


def skipping(q: Array, k: Array, v: Array, out: Array) -> None:
    """Stops at the last tile of keys that any of the program's queries may see."""
    _launch(q, k, v, out, skip=True)


LADDER = (every_tile, skipping)
