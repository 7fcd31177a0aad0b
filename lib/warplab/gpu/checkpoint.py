"""Takes a launch back to an earlier burst and runs it again, so that observers need not keep what they seldom want.

A launch always runs the same way, so a replay that comes up to the present leaves everything as it found it.
"""

import mmap
import zlib
from collections.abc import Iterator

import numpy as np

from warplab.gpu.addresses import round_up
from warplab.gpu.core.layout import Event
from warplab.gpu.core.native import address_of, copy_of, give_back, sparse_zeros
from warplab.gpu.execution import MAX_EVENTS, Burst, Execution
from warplab.gpu.fusing.tiers import TUNED
from warplab.gpu.host_calls import HostCalls
from warplab.gpu.memory import host_bytes


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


class Checkpoint:
    """It costs nothing until it is taken. From then on, the launch copies each array before it first writes to it."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.burst = 0  # after which it was taken

    @property
    def copied_bytes(self) -> int:
        """As far as can be told, from what has been written so far."""
        sizes = self._execution.regions["size"] * self._execution.regions["is_written"]
        for index, heap in self._execution.memory.heap_regions.items():
            sizes[index] = heap.reach
        return int(sizes.sum())

    def take(self) -> None:
        """Between two bursts. An earlier one stands."""
        if self.burst:
            return
        execution = self._execution
        execution.make_spares()
        arrays, self._zeros, self._heap = execution.state, list[np.ndarray](), execution.host_calls.heap.copy()
        for index, heap in execution.memory.heap_regions.items():  # little of one is in use
            used, unused = np.split(execution.memory.allocations[index].data, [round_up(heap.reach, mmap.PAGESIZE)])
            arrays.append(used)
            self._zeros.append(unused)
            execution.regions["spare"][index] = 0
        self._saved = [(array, zlib.compress(array.data, 1)) for array in map(_bytes_of, arrays) if array.size]
        self._spares = execution.regions["spare"].copy()
        self._is_copied = np.zeros(self._spares.size, bool)
        self.burst, self._outcome, self._slot_count = execution.bursts_done, execution.outcome, len(execution.slots)

    def _rewind(self, is_last: bool) -> list[np.ndarray]:
        """Returns the memory that stands in for the host's, which other threads of the host may be using."""
        execution, regions, stand_ins = self._execution, self._execution.regions, list[np.ndarray]()
        self._is_copied |= regions["spare"] != self._spares
        for array in self._zeros:
            give_back(array)
        for array, packed in self._saved:
            old = np.frombuffer(zlib.decompress(packed), np.uint8)
            np.copyto(array, old, where=array != old)  # a page that is only read takes no memory
        execution.outcome, execution.slots[self._slot_count :] = self._outcome, ()
        mapped = execution.memory.mapped_regions
        for index in np.flatnonzero(self._is_copied):
            region = regions[index]
            spare, size, map_ = int(region["spare"]), int(region["size"]), int(region["map"])
            if is_last:
                region["data"] = spare
            elif index in mapped:
                stand_ins.append(sparse_zeros(size, np.uint8))
                region["data"] = address_of(stand_ins[-1])
            host_bytes(int(region["data"]), size)[:] = host_bytes(spare, size)
            if map_:
                host_bytes(map_, size // 8 + 1)[:] = host_bytes(spare + size, size // 8 + 1)
        return stand_ins

    def replay(self, present: int, is_last: bool = False) -> Iterator[Burst]:
        """The bursts since, up to the one numbered `present`. If no other replay will start, it uses the copies up."""
        execution = self._execution
        ops, places = copy_of(execution.ops), execution.regions["data"].copy()
        stand_ins = self._rewind(is_last)
        execution.ops[TUNED] = ops[TUNED]
        events, host_calls = sparse_zeros(MAX_EVENTS, Event.dtype), HostCalls(self._heap.copy(), prints=False)
        while execution.bursts_done < present:
            yield execution.run_burst(events, host_calls)
        execution.ops[:], execution.regions["data"] = ops, places
        stand_ins.clear()
