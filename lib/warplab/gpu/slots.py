"""The memory of one resident block: its warps' registers and stacks, and its shared memory."""

import numpy as np

from warplab.gpu.addresses import round_up
from warplab.gpu.core import layout
from warplab.gpu.core.native import CACHE_LINE, address_of, aligned
from warplab.gpu.launch import Geometry
from warplab.gpu.loading.program import Program

_ARENA = 10  # bytes per byte: itself, its state, and the origin of an unset value stored there


def _aligned_zeros(rows: int, size: int) -> np.ndarray:
    stride = round_up(size, CACHE_LINE)
    return aligned(rows * stride).reshape(rows, stride)


def _row_addresses(array: np.ndarray) -> np.ndarray:
    return address_of(array) + np.arange(len(array)) * array.shape[1]


class Slot:
    def __init__(
        self,
        block: np.void,
        number: int,
        program: Program,
        registers: np.ndarray,
        geometry: Geometry,
        shared_bytes: int,
    ) -> None:
        (width, height, _), count = geometry.block, geometry.warps
        self.block = block
        self.warps = np.zeros(count, layout.Warp.dtype)
        self._registers = _aligned_zeros(count, registers.size)
        self._origins = _aligned_zeros(count, 2 * registers.size)
        self._stacks = _aligned_zeros(count, _ARENA * 32 * program.stack_bytes)
        self._copies = _aligned_zeros(
            count, program.copies_asynchronously * layout.MAX_COPIES * layout.Copy.dtype.itemsize
        )
        self.shared = _aligned_zeros(1, _ARENA * shared_bytes)[0]

        self._registers[:] = registers
        threads = np.arange(32 * count).reshape(count, 32)
        indices = threads % width, threads // width % height, threads // (width * height), threads // 32
        words = self._registers.view(np.uint32)
        for position, index in enumerate(indices):  # the warp's index follows the thread's
            start = (layout.THREAD_INDEX + position * layout.ROW) // 4
            words[:, start : start + 32] = index

        self.warps["index"] = np.arange(count)
        self.warps["registers"], self.warps["origins"] = (
            _row_addresses(self._registers),
            _row_addresses(self._origins),
        )
        self.warps["stack"], self.warps["copies"] = _row_addresses(self._stacks), _row_addresses(self._copies)
        block["slot"], block["rank"] = number, number % geometry.cluster_blocks
        block["warps"], block["shared"] = address_of(self.warps), address_of(self.shared)

    @property
    def state(self) -> list[np.ndarray]:
        """In pieces no larger than a warp's."""
        return [self.warps, self.shared, *self._registers, *self._origins, *self._stacks, *self._copies]

    def registers_of(self, warp: int) -> np.ndarray:
        return self._registers[warp]

    def longs(self, warp: int, row: int) -> np.ndarray:
        return self._registers[warp, row : row + 2 * layout.ROW].view(np.uint64)
