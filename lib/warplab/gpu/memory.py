"""Device memory: allocations, and which of their bytes have been given a value."""

import collections
import copy
import ctypes
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from warplab.gpu import addresses
from warplab.gpu.core.layout import Region
from warplab.gpu.core.native import address_of, copy_of, sparse_zeros
from warplab.gpu.core.scheduler import POISON
from warplab.gpu.core.set_bits import follow_runs
from warplab.gpu.heap import Heap

_QUARANTINE = 256  # freed regions wait this long, so that a stale pointer does not find a new array
_ONE_RUN = np.zeros(1, np.int64)


class OutOfMemory(MemoryError):
    pass


class BadAddress(ValueError):
    pass


@dataclass
class Allocation:
    start: int
    data: np.ndarray
    map: np.ndarray | None  # see `set_bits`. None once every byte is known to be set
    gpu: int | None  # None for host memory that is mapped
    awaits_values: bool = False  # a variable in constant memory that was given none, and still holds only its zeros
    version: int = 0  # the memory's, when it was last written


def _host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def host_bytes(pointer: int, size: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer)) if size else np.empty(0, np.uint8)


class Memory:
    def __init__(self, capacity: int) -> None:
        """All GPUs share one address space. `capacity` is that of each."""
        self._limit = _host_memory_bytes() // 2
        self.capacity = min(capacity, self._limit)
        self._used = collections.Counter[int | None]()
        self.allocations: dict[int, Allocation] = {}
        self._table = np.zeros(addresses.MAX_REGIONS, Region.dtype)
        self._regions_used = addresses.FIRST_LARGE_REGION
        self._freed: collections.deque[int] = collections.deque()
        self._versions = itertools.count(1)
        self.heaps = collections.defaultdict[int, Heap](Heap)  # by GPU
        self.version = 0  # while this stays the same, so does every byte, unless it is the host's
        self.layout_changes = 0  # allocations and frees
        self.epoch = 0  # while this stays the same, only the allocations change whose own version says so

    def note_change(self, allocation: Allocation | None = None) -> None:
        self.version = next(self._versions)
        if allocation:
            allocation.version = self.version
        else:
            self.epoch = self.version

    def _note_write(self, allocation: Allocation) -> None:
        self.note_change(None if allocation.awaits_values else allocation)
        allocation.awaits_values = False

    @property
    def used(self) -> int:
        return self._used.total() - self._used[None]

    @property
    def maps_host(self) -> bool:
        return self._used[None] > 0

    @property
    def mapped_regions(self) -> list[int]:
        return [region for region, item in self.allocations.items() if item.gpu is None] if self.maps_host else []

    @property
    def heap_regions(self) -> dict[int, Heap]:
        return {addresses.region_of(heap.start): heap for heap in self.heaps.values() if heap.start}

    def free_bytes(self, gpu: int) -> int:
        return min(self.capacity - self._used[gpu], self._limit - self.used)

    def region_table(self) -> np.ndarray:
        return copy_of(self._table[: self._regions_used])

    def _require_room(self, size: int, gpu: int) -> None:
        if size > min(addresses.MAX_REGION_BYTES, self.free_bytes(gpu)):
            raise OutOfMemory(
                f"The virtual GPU cannot allocate {size / 2**30:,.2f} GiB. One array must be under 4 GiB, and all "
                f"together at most {self.capacity / 2**30:,.2f} GiB, of which "
                f"{(self.capacity - self.free_bytes(gpu)) / 2**30:,.2f} is in use."
            )

    def adopt(self, data: np.ndarray, gpu: int) -> int:
        """Bytes that the host has computed, and has no more use for, become an allocation."""
        self._require_room(data.size, gpu)
        return self._register(data, None, addresses.GLOBAL, gpu)

    def bytes_behind(self, pointers: Iterable[int]) -> int:
        return sum({item.start: item.data.size for item in filter(None, map(self.find, pointers))}.values())

    def excerpt(self, pointers: Iterable[int]) -> "Memory":
        """Copies of the allocations that these lead to, at the same addresses."""
        other = Memory(self.capacity)
        other._regions_used = self._regions_used
        for region in set(map(addresses.region_of, pointers)) & self.allocations.keys():
            other._enter(region, copy.deepcopy(self.allocations[region]), self._table["space"][region])
        return other

    def allocate(
        self, size: int, space: int = addresses.GLOBAL, tracked: bool = True, poisoned: bool = True, gpu: int = 0
    ) -> int:
        """Unless it is `tracked`, reading it early is not reported. Unless `poisoned`, it is zeros, kept lazily."""
        self._require_room(size, gpu)
        map_ = np.zeros(8 * (size // 64 + 1), np.uint8) if tracked else None
        data = np.full(size, POISON, np.uint8) if poisoned else sparse_zeros(size, np.uint8)
        return self._register(data, map_, space, gpu)

    def make_unset(self, allocation: Allocation) -> None:
        allocation.data[:] = POISON
        if allocation.map is not None:
            allocation.map[:] = 0
        self.note_change(allocation)

    def heap_of(self, gpu: int) -> Heap:
        heap = self.heaps[gpu]
        heap.start = heap.start or self.allocate(heap.room, tracked=False, poisoned=False, gpu=gpu)
        return heap

    def map_host_memory(self, memory: np.ndarray) -> int:
        if memory.size > addresses.MAX_REGION_BYTES:
            raise OutOfMemory("The virtual GPU cannot map an array of 4 GiB or more.")
        return self._register(memory, None, addresses.GLOBAL, None)

    def _register(self, data: np.ndarray, map_: np.ndarray | None, space: int, gpu: int | None) -> int:
        if len(self._freed) > (_QUARANTINE if self._regions_used < addresses.MAX_REGIONS else 0):
            region = self._freed.popleft()
        elif self._regions_used < addresses.MAX_REGIONS:
            region, self._regions_used = self._regions_used, self._regions_used + 1
            if self._regions_used == addresses.region_of(addresses.HOST_ADDRESSES.start):
                self._regions_used = addresses.region_of(addresses.HOST_ADDRESSES.stop)
        else:
            raise OutOfMemory(f"The virtual GPU holds at most {len(self.allocations):,} arrays at once.")
        start = addresses.middle_of(region) + (address_of(data) % 256 if gpu is None else 0)
        self._enter(region, Allocation(start, data, map_, gpu), space)
        return start

    def _enter(self, region: int, item: Allocation, space: int) -> None:
        self.allocations[region] = item
        self._used[item.gpu] += item.data.size
        map_address = 0 if item.map is None else address_of(item.map)
        self._table[region] = (item.start, item.data.size, address_of(item.data), map_address, 0, space, 0, 0, 0)
        self.layout_changes += 1
        self.note_change()

    def free(self, address: int) -> None:
        region = addresses.region_of(address)
        allocation = self.allocations.pop(region)
        self._used[allocation.gpu] -= allocation.data.size
        self._table[region] = 0
        self._freed.append(region)
        self.layout_changes += 1
        self.note_change()

    def find(self, address: int) -> Allocation | None:
        return self.allocations.get(addresses.region_of(address))

    def _span(self, address: int, size: int) -> tuple[Allocation, slice]:
        allocation = self.find(address)
        if allocation is None or not 0 <= address - allocation.start <= allocation.data.size - size or size < 0:
            raise BadAddress(f"{size:,} bytes at {address:#x} are not inside an array of the virtual GPU.")
        return allocation, slice(address - allocation.start, address - allocation.start + size)

    def read(self, address: int, size: int) -> np.ndarray:
        """A view, not a copy."""
        allocation, span = self._span(address, size)
        return allocation.data[span]

    def is_tracked(self, address: int) -> bool:
        return self._span(address, 0)[0].map is not None

    def _follow_runs(self, address: int, size: int, starts: np.ndarray, sets: bool) -> bool:
        first, last = int(starts.min()), int(starts.max())
        allocation, _ = self._span(address + first, last - first + size)
        places = starts.astype(np.int64) + (address - allocation.start)
        return allocation.map is None or bool(
            follow_runs(address_of(allocation.map), address_of(places), places.size, size, sets)
        )

    def are_set(self, address: int, size: int, starts: np.ndarray = _ONE_RUN) -> bool:
        """`size` bytes at each of these distances from the address."""
        return self._follow_runs(address, size, starts, sets=False)

    def mark_set(self, address: int, size: int, starts: np.ndarray = _ONE_RUN) -> None:
        self._follow_runs(address, size, starts, sets=True)

    def unset_bytes(self, address: int, size: int) -> np.ndarray:
        allocation, span = self._span(address, size)
        if allocation.map is None:
            return np.zeros(size, bool)
        around = np.unpackbits(~allocation.map[span.start // 8 : span.stop // 8 + 1], bitorder="little")
        return around[span.start % 8 :][:size].view(bool)

    def mark_unset(self, address: int, unset: np.ndarray) -> None:
        """Of the bytes from this address on, just those become unset."""
        allocation, span = self._span(address, unset.size)
        if allocation.map is not None:
            part = allocation.map[span.start // 8 : span.stop // 8 + 1]
            around = np.unpackbits(part, bitorder="little")
            around[span.start % 8 :][: unset.size] = ~unset
            part[:] = np.packbits(around, bitorder="little")

    def write(self, address: int, size: int, data: np.ndarray | int) -> None:
        self.read(address, size)[:] = data
        self.note_written(address, size)

    def note_written(self, address: int, size: int) -> None:
        allocation, _ = self._span(address, size)
        self._note_write(allocation)
        if allocation.map is not None and size == allocation.data.size:
            self.stop_tracking(address)
        elif allocation.map is not None:
            self.mark_set(address, size)

    def copy(self, target: int, source: int, size: int) -> None:
        """Unset bytes stay unset, unless the target is no longer tracked."""
        (to, to_span), (origin, origin_span) = self._span(target, size), self._span(source, size)
        if origin.map is None:
            self.write(target, size, origin.data[origin_span])
            return
        to.data[to_span] = origin.data[origin_span]
        self._note_write(to)
        if to.map is not None and self.are_set(source, size):
            self.mark_set(target, size)
        elif to.map is not None:
            self.mark_unset(target, self.unset_bytes(source, size))

    def stop_tracking(self, address: int) -> None:
        region = addresses.region_of(address)
        self._table["map"][region] = 0
        self.allocations[region].map = None
        self.note_change()
