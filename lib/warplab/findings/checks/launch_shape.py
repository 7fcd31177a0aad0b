"""A launch with fewer axes than its kernel uses, which leaves most of an array unwritten."""

import math
from collections.abc import Iterator

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.footprint import Footprint
from warplab.findings.observer import Observer
from warplab.findings.scene import Scene
from warplab.gpu import addresses
from warplab.gpu.core import layout
from warplab.gpu.execution import Burst
from warplab.gpu.launch import ArrayInfo
from warplab.gpu.loading.dataflow import dataflow_of


def _flat_axis(scene: Scene) -> tuple[int, int] | None:
    """An axis past the first on which the user's own code asks for a place that can only be 0, and the op that asks."""
    program, geometry = scene.execution.program, scene.geometry
    for axis in (1, 2):
        for first_row, sizes in ((layout.BLOCK_INDEX, geometry.grid), (layout.THREAD_INDEX, geometry.block)):
            # A pointer may lead to more memory than the task needs, and then one block can be enough.
            may_be_meant = scene.code.language == "cuda_c" and geometry.blocks == 1 and first_row == layout.BLOCK_INDEX
            if sizes[axis] == 1 == geometry.grid[axis] and not may_be_meant:
                for pc in dataflow_of(program).readers.get(first_row + axis * layout.ROW, ()):
                    origin, place = program.instructions[pc].origin, scene.own_place(pc)
                    if place and (scene.code.language != "cuda_c" or origin[:1] == (place,)):  # not cg's thread_rank
                        return axis, pc
    return None


def _elements(stored: np.ndarray, start: int, array: ArrayInfo) -> np.ndarray | None:
    """The flags of an array's elements, from those of its bytes. A submission may claim any shape."""
    if len(array.shape) != len(array.strides) or not 0 < math.prod(array.shape) <= stored.size:
        return None
    try:
        return np.ndarray(array.shape, bool, stored, start, array.strides)
    except (ValueError, TypeError):
        return None


class LaunchShapeObserver(Observer):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._flat = _flat_axis(scene)
        if self._flat:
            ops, regions = scene.execution.ops, np.arange(scene.execution.regions.size)
            stores = ops["flags"] & (layout.WRITES | layout.READS) == layout.WRITES
            self._footprint = Footprint(scene, regions >= addresses.FIRST_LARGE_REGION, stores)

    def observe(self, burst: Burst) -> None:
        if self._flat:
            self._footprint.observe(burst)

    def findings(self) -> Iterator[Finding]:
        execution = self.scene.execution
        groups = {group.region: group for group in self._footprint.groups()} if self._flat else {}
        for pointer in () if execution.stop else self.scene.pointers:
            if pointer.array and (stores := groups.get(region := addresses.region_of(pointer.address))):
                stored = stores.bytes.as_flags(int(execution.regions["size"][region]))
                written = _elements(stored, pointer.address - int(execution.regions["start"][region]), pointer.array)
                if written is not None and 0 < 2 * written.sum() <= written.size:
                    yield self._describe(pointer.array.name, written, stores.pc)
                    return

    def _describe(self, name: str, written: np.ndarray, store: int) -> Finding:
        assert self._flat
        scene, (axis, asks) = self.scene, self._flat
        others = (tuple(other for other in range(written.ndim) if other != own) for own in range(written.ndim))
        ends = (np.flatnonzero(written.any(axes))[[0, -1]] for axes in others)
        part = ", ".join(f"{low}" if low == high else f"{low}:{high + 1}" for low, high in ends)
        grid, block = (sizes[: axis + 1] for sizes in (scene.geometry.grid, scene.geometry.block))
        if scene.code.hides_threads:
            asked, launch = f"tl.program_id({axis})", f"The grid is {grid}"
            remedy = f"give the grid {axis + 1} numbers, one triton.cdiv for each axis that the kernel asks about."
        else:
            asked, launch = f"its place in {'xyz'[axis]}", f"The grid is {grid}, of blocks of {block}"
            remedy = f"give both the grid and the block {axis + 1} numbers, and enough blocks to cover each axis."
        return Finding(
            "launch_shape",
            f"The launch of {scene.code.name} has too few axes, and most of `{name}` is not written",
            (scene.step(asks, f"asks for {asked}"), scene.step(store, "writes")),
            f"{launch}. Of the {written.size:,} elements of `{name}`, whose shape is {written.shape}, it wrote "
            f"{written.sum():,}, all within `{name}[{part}]`.",
            remedy,
            is_advice=True,
        )
