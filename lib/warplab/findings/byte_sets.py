"""Sets of an array's bytes. They stay small, whether those lie together, at a stride, or with no pattern."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np

from warplab.gpu.addresses import round_up
from warplab.gpu.core.native import address_of, sparse_zeros
from warplab.gpu.core.set_bits import follow_runs

CHUNK = 2**16  # bytes. No system's pages are larger
_FULL = (1 << CHUNK) - 1


def chunks_of(bits: np.ndarray) -> list[int]:
    """Of bits that are packed in bytes."""
    return [int.from_bytes(bits[at : at + CHUNK // 8].data, "little") for at in range(0, bits.size, CHUNK // 8)]


def _bits_of(chunk: int) -> np.ndarray:
    return np.frombuffer(chunk.to_bytes(CHUNK // 8, "little"), np.uint8)


class ByteSet:
    """Each chunk is an integer with a bit for each of its bytes. Equal ones are shared, and 0 is left out."""

    def __init__(self, chunks: Iterable[tuple[int, int]]) -> None:
        """Each with its number."""
        known = {_FULL: _FULL}
        self._chunks = {
            number: chunk if chunk is _FULL else known.setdefault(chunk, chunk) for number, chunk in chunks if chunk
        }

    @classmethod
    def of(cls, start: int, size: int) -> Self:
        (first, low), (last, high) = divmod(start, CHUNK), divmod(start + size, CHUNK)
        chunks = dict.fromkeys(range(first, last), _FULL) | {last: (1 << high) - 1}
        chunks[first] = chunks[first] >> low << low
        return cls(chunks.items())

    @classmethod
    def of_runs(cls, starts: np.ndarray, size: int) -> Self:
        """So many bytes from each start."""
        first, last = int(starts.min()) // CHUNK, (int(starts.max()) + size) // CHUNK
        bits, places = sparse_zeros((last + 1 - first) * CHUNK // 8, np.uint8), starts.astype(np.int64) - first * CHUNK
        follow_runs(address_of(bits), address_of(places), places.size, size, True)
        return cls(enumerate(chunks_of(bits), first))

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        chunks: dict[int, int] = {}
        for number, chunk in (item for part in parts for item in part._chunks.items()):
            chunks[number] = chunks[number] | chunk if number in chunks else chunk
        return cls(chunks.items())

    def __hash__(self) -> int:
        return hash((self.first, len(self._chunks)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByteSet) and self._chunks == other._chunks

    @functools.cached_property
    def first(self) -> int:
        chunk = self._chunks.get(number := min(self._chunks, default=0), 0)
        return number * CHUNK + (chunk & -chunk).bit_length() - 1

    @functools.cached_property
    def _end(self) -> int:
        return (number := max(self._chunks, default=0)) * CHUNK + self._chunks.get(number, 0).bit_length()

    @property
    def size(self) -> int:
        return sum(chunk.bit_count() for chunk in self._chunks.values())

    def moved(self, offset: int) -> "ByteSet":
        if not offset:
            return self
        (steps, shift), chunks = divmod(offset, CHUNK), self._chunks

        def shifted(own: int, below: int) -> int:
            return _FULL if own is below is _FULL else own << shift & _FULL | below >> CHUNK - shift

        numbers = chunks.keys() | {number + 1 for number in chunks}
        return ByteSet((n + steps, shifted(chunks.get(n, 0), chunks.get(n - 1, 0))) for n in numbers)

    def bytes_shared_with(self, other: "ByteSet") -> int:
        if self.first >= other._end or other.first >= self._end:
            return 0
        both = self._chunks.keys() & other._chunks.keys()
        return sum((self._chunks[number] & other._chunks[number]).bit_count() for number in both)

    def as_flags(self, size: int) -> np.ndarray:
        flags = sparse_zeros(round_up(size, CHUNK), np.uint8)
        for number, chunk in self._chunks.items():
            flags.reshape(-1, CHUNK)[number] = np.unpackbits(_bits_of(chunk), bitorder="little")
        return flags[:size].view(bool)

    def pages(self, size: int, even_in_part: bool) -> np.ndarray:
        """The numbers of the pages of this size that it fills, or that it reaches at all."""
        alike, found = defaultdict[int, list[int]](list), [np.empty(0, int)]
        for number, chunk in self._chunks.items():
            alike[id(chunk)].append(number)
        for numbers in alike.values():
            rows = _bits_of(self._chunks[numbers[0]]).reshape(-1, size // 8)
            within = np.flatnonzero(rows.any(axis=1) if even_in_part else rows.min(axis=1) == 255)
            found.append(np.add.outer(np.multiply(numbers, CHUNK // size), within).ravel())
        return np.concatenate(found)
