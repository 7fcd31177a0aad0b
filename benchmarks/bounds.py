"""How long some work would still take if checking and counting cost nothing, and if the compiled core cost nothing.

Usage: .venv/bin/python benchmarks/bounds.py [PIECE ...]
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import warplab
from pieces import PIECES, Piece
from warplab.gpu.core.native import Entry
from warplab.gpu.execution import Execution
from warplab.perf.traffic import TrafficCounter
from workloads import renew

USUAL = "estimates", "reduction", "Triton GEMM", "flash attention", "200 tiny launches, on new data"
WARM_UPS, TURNS = 5, 11


@contextmanager
def unobserved() -> Iterator[None]:
    """Only addresses are still checked, without which a kernel could reach the host's memory."""
    start = Execution._start_machine

    def start_unwatched(execution: Execution) -> None:
        start(execution)
        execution._machine.watched = 0

    with mock.patch.object(Execution, "_start_machine", start_unwatched), mock.patch.object(TrafficCounter, "observe"):
        yield


def seconds(piece: Piece, is_bare: bool) -> tuple[float, float]:
    """In all, and outside the compiled core."""
    (device, run, arrays), call, inside = piece, Entry.__call__, list[float]()

    def timed_call(entry: Entry, *arguments: int) -> int:
        start, result = time.perf_counter(), call(entry, *arguments)
        inside.append(time.perf_counter() - start)
        return result

    warplab.use(device, checks=not is_bare)
    if arrays:
        renew(arrays[0])
    with unobserved() if is_bare else nullcontext(), mock.patch.object(Entry, "__call__", timed_call):
        start = time.perf_counter()
        run()
        whole = time.perf_counter() - start
    return whole, whole - sum(inside)


def main() -> None:
    warplab.use("t4")
    seconds(PIECES["200 tiny launches, the same"](), is_bare=False)  # loads the engine
    print(f"{'':<32}{'takes':>11}{'bare':>11}{'outside the core':>18}")
    for name in sys.argv[1:] or USUAL:
        piece = PIECES[name]()
        if name == "estimates":  # it compiles only once, and its counters choose its sample
            (whole, outside), bare = seconds(piece, is_bare=False), ""
        else:
            turns = [[seconds(piece, is_bare) for is_bare in (False, True)] for _ in range(WARM_UPS + TURNS)]
            (whole, outside), (least, _) = np.median(turns[WARM_UPS:], axis=0)
            bare = f"{least:.3f} s"
        print(f"{name:<32}{whole:>9.3f} s{bare:>11}{outside:>16.3f} s", flush=True)


if __name__ == "__main__":
    main()
