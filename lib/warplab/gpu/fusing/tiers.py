"""Decides which segments are worth compiling, and keeps what has been compiled from launch to launch."""

import functools
import time

import numpy as np

from warplab.debugging import note
from warplab.gpu.codegen.handlers import QUICKER, compile_handler
from warplab.gpu.codegen.machine_code import Library
from warplab.gpu.core import layout
from warplab.gpu.core.access import access
from warplab.gpu.core.native import copy_of
from warplab.gpu.core.shortcuts import access_quickly, follow_train
from warplab.gpu.fusing.compiler import SegmentWriter
from warplab.gpu.fusing.segments import Segments
from warplab.gpu.fusing.trains import trains_of
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import Program

HOT = 30_000  # an op takes about as long to compile as this many runs of it save
_WARM_SOONER = 32  # a quicker handler is compiled once for all kernels, and kept on disk
_FORESIGHT = 16  # how many times the work so far a launch may be trusted to do
_SET_UP_OPS = 4  # what a segment costs to compile, beyond its ops
_CALL_OPS = 2  # and to call
_DONE = -1
_CHANGED = ("fused", "fused_ops", "needs_all_lanes")
TUNED = ["handler", *_CHANGED]  # the fields of an op that say how it is run


class Tiers:
    """`ops` is the program's table, with all that is quicker put in."""

    def __init__(self, program: Program) -> None:
        self._program, self.ops = program, copy_of(program.ops)
        self.trains = np.zeros(0, layout.Train.dtype)
        if not program.polls:  # there, the plain step also keeps a spinning warp from flooding the observers
            is_plain_access = (self.ops["step"] == access.address) & (self.ops["flags"] & layout.SILENT == 0)
            self.ops["step"][is_plain_access] = access_quickly.address
            self._join(trains_of(program, is_plain_access))
        self.earlier_runs = np.zeros(program.ops.size, np.int64)  # of each op by the interpreter, since it was compiled
        self._has_quicker = np.array([bool(recipe and recipe.write in QUICKER) for recipe in program.recipes])
        self._library = Library()
        self._attempts: dict[int, int] = {}

    def _join(self, trains: list[list[int]]) -> None:
        self.trains = np.zeros(len(trains), layout.Train.dtype)
        for number, (train, pcs) in enumerate(zip(self.trains, trains, strict=True)):
            offsets = self.ops["offset"][pcs]
            train["offset"], train["least"], train["most"] = offsets[0], *(f(offsets - offsets[0]) for f in (min, max))
            self.ops["train"][pcs], self.ops["leads_train"][pcs[0]] = number, True
            self.ops["step"][pcs[1:]] = follow_train.address

    @functools.cached_property
    def _segments(self) -> Segments:
        return Segments(self._program)

    def _compile(self, ops: range, needs_all_lanes: bool) -> None:
        """The last attempt assumes nothing, since what the earlier ones did has kept the interpreter busy."""
        attempt = self._attempts[ops.start] = self._attempts.get(ops.start, 0) + 1
        first, start = self.ops[ops.start], time.perf_counter()
        speculates = attempt == 1 or (bool(first["needs_all_lanes"]) and not needs_all_lanes)
        if attempt > 1 and not speculates:
            needs_all_lanes, self._attempts[ops.start] = False, _DONE
        first["fused"] = SegmentWriter(self._segments, ops, needs_all_lanes, speculates).compile(self._library)
        first["fused_ops"], first["needs_all_lanes"] = len(ops), needs_all_lanes
        lanes, milliseconds = "whole warps" if needs_all_lanes else "any lanes", 1000 * (time.perf_counter() - start)
        name = self._program.kernel.name[:40]
        note("compiled", f"ops {ops.start} to {ops[-1]} of {name}, for {lanes}, in {milliseconds:.0f} ms")

    def tune(self, table: np.ndarray, share_done: float) -> None:
        """Compiles what is hot in a launch that runs from this table, and enters it there too."""
        runs = table["executed"] - table["all_runs"]
        expected = self.earlier_runs + runs * min(_FORESIGHT, 1 / max(share_done, 1e-9))
        for pc in np.flatnonzero(self._has_quicker & (expected >= HOT / _WARM_SOONER)):
            recipe, self._has_quicker[pc] = self._program.recipes[pc], False
            assert recipe
            handler = compile_handler(recipe._replace(write=QUICKER[recipe.write]), 0)
            self.ops["handler"][pc] = table["handler"][pc] = handler.address
        if expected.max() < HOT:
            return
        for ops in self._segments.ranges:
            is_hot = expected[ops.start] * (len(ops) - _CALL_OPS) >= HOT * (len(ops) + _SET_UP_OPS)
            if is_hot and self._attempts.get(ops.start) != _DONE:
                first = table[ops.start]
                self._compile(ops, bool(first["guard"] or first["lanes"] >= 31.9 * first["executed"]))
                self.earlier_runs[ops.start], first["all_runs"] = 0, first["executed"]
                for name in _CHANGED:
                    first[name] = self.ops[name][ops.start]


tiers_of = kernel_cache(Tiers)
