"""How quick and how close `estimate=True` is, against a full run of the same launch."""

import time
from collections.abc import Callable

import numpy as np

import warplab
from warplab.exercises.plans.references import run_reference
from warplab.kernels import gemm, softmax

Shapes = list[tuple[int, int]]


def product(rows: int, depth: int, cols: int) -> Shapes:
    return [(rows, depth), (depth, cols), (rows, cols)]


BOTH_WAYS = [
    (gemm.naive, product(700, 500, 600)),
    (gemm.coalesced, product(1000, 300, 1100)),
    (gemm.tiled, product(1024, 1024, 1024)),
    (gemm.LADDER[-1], product(1500, 1000, 1300)),
    (softmax.warp_per_row, [(20_000, 1000)] * 2),
]


def estimate(launcher: Callable[..., None], arrays: list[np.ndarray]) -> tuple[float, float]:
    """The modelled seconds, and those that it took to get them, compiling included."""
    start = time.perf_counter()
    profile = warplab.profile(launcher, *arrays, estimate=True)
    if not profile.to_pandas().estimated.all():
        raise RuntimeError(f"{launcher.__name__} was short enough to run in full")
    return profile.seconds, time.perf_counter() - start


def main() -> None:
    warplab.use("t4")
    warplab.profile(gemm.tiled, *np.ones((3, 4, 4), np.float32))  # loads the engine
    for launcher, shapes in BOTH_WAYS:
        arrays = [np.ones(shape, np.float32) for shape in shapes]
        estimated, quick = estimate(launcher, arrays)
        start = time.perf_counter()
        full = run_reference(launcher, *arrays).seconds
        ratio = (time.perf_counter() - start) / quick
        print(f"{launcher.__name__:<16} {shapes!s:<44} {estimated / full - 1:+.1%}, {ratio:.1f} times as quick")
    for launcher in gemm.LADDER:
        modelled, taken = estimate(launcher, list(np.ones((3, 4096, 4096), np.float32)))
        print(f"{launcher.__name__:<16} 4096 cubed: {modelled * 1e3:,.0f} ms modelled, in {taken:.1f} s")


if __name__ == "__main__":
    main()
