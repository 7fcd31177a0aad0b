"""Notes which cells of an array are used, in a bit for each."""

import functools
from collections.abc import Iterator

import numpy as np

from warplab.findings.byte_sets import CHUNK, ByteSet, chunks_of
from warplab.gpu.addresses import MAX_REGION_BYTES
from warplab.gpu.core.layout import ALL_LANES, event_at
from warplab.gpu.core.native import (
    address,
    address_of,
    bytes_at,
    entry,
    first_lane,
    give_back,
    longs_at,
    record_accessor,
    sparse_zeros,
)
from warplab.gpu.core.records import Record
from warplab.gpu.core.rows import words_counting
from warplab.gpu.core.set_bits import set_run

_UNUSED, _COLD, _HOT = range(3)  # a stretch's states


class Site(Record):
    """An op in one array."""

    width: int
    shift: int  # from bytes to cells
    bits: int
    states: int
    lowest: int  # of its offsets


_site_at = record_accessor(Site)


@entry
def mark(events: int, positions: int, sites: int, count: int) -> int:
    """For the event at each position, there is the address of its Site."""
    for index in range(count):
        event, site = event_at(events, longs_at(positions)[index]), _site_at(longs_at(sites)[index], 0)
        lanes, size = event.lanes + 0, site.width
        if lanes == ALL_LANES and words_counting(address(event), event.offsets[0], size) == ALL_LANES:
            lanes, size = 1, 32 * size
        while lanes:
            offset = event.offsets[first_lane(lanes)] + 0
            lanes &= lanes - 1
            start, end = offset >> site.shift, offset + size >> site.shift
            set_run(site.bits, start, end)
            bytes_at(site.states)[start // CHUNK] = bytes_at(site.states)[(end - 1) // CHUNK] = _HOT
            site.lowest = min(site.lowest, offset)
    return 0


class Marks:
    """Stretches of CHUNK cells that the kernel has left are put aside, and those that are equal are kept once."""

    def __init__(self, size: int, shift: int) -> None:
        self._shift, self._states = shift, np.zeros((size >> shift) // CHUNK + 1, np.uint8)
        self._bits = sparse_zeros(self._states.size * CHUNK // 8, np.uint8).reshape(self._states.size, -1)
        self._aside: dict[int, bytes] = {}
        self._is_aside, self._known = np.zeros(self._states.size, bool), dict[bytes, bytes]()

    def site(self, width: int) -> Site:
        site = Site.alone()
        site.width, site.shift, site.lowest = width, self._shift, MAX_REGION_BYTES
        site.bits, site.states = address_of(self._bits), address_of(self._states)
        return site

    def tidy(self) -> None:
        """After a burst. A stretch that the kernel comes back to is not put aside again."""
        for number in np.flatnonzero((self._states == _COLD) & ~self._is_aside).tolist():
            bits = self._bits[number].tobytes()
            self._aside[number], self._is_aside[number] = self._known.setdefault(bits, bits), True
            self._states[number] = _UNUSED
            give_back(self._bits[number])
        np.minimum(self._states, _COLD, out=self._states)

    def _chunks(self) -> Iterator[tuple[int, int]]:
        @functools.lru_cache(maxsize=16)
        def in_bytes(bits: bytes) -> list[int]:
            cells = np.unpackbits(np.frombuffer(bits.rstrip(b"\0"), np.uint8), bitorder="little")
            return chunks_of(np.packbits(cells.repeat(1 << self._shift), bitorder="little"))

        for number in np.flatnonzero(self._states | self._is_aside).tolist():
            bits = self._aside.get(number, bytes(CHUNK // 8))
            if self._states[number]:
                bits = (self._bits[number] | np.frombuffer(bits, np.uint8)).tobytes()
                give_back(self._bits[number])
            yield from enumerate(in_bytes(bits), number << self._shift)

    def take(self) -> ByteSet:
        """Only once."""
        return ByteSet(self._chunks())
