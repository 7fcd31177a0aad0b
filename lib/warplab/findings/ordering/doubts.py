"""Puts a `sieve` in the place of one array's shadow, and afterwards makes shadows for the cells in doubt."""

import zlib

import numpy as np

from warplab.findings.ordering import shadow_keeper, sieve
from warplab.findings.ordering.shadow_keeper import ShadowKeeper, drain, lay_out, set_fields
from warplab.findings.ordering.shadows import GROUP, PLANES, count_planes
from warplab.gpu.addresses import round_up
from warplab.gpu.core.native import address_of, use_large_pages

RECENT_CELLS = 2**13  # in each of its two tables. A power of two


def _planes_of(shadow: np.void) -> int:
    return count_planes(shadow["atomic_flags"], shadow["was_read"])


class Doubts:
    def __init__(self, keeper: ShadowKeeper, region: int, ops: np.ndarray, in_use: np.ndarray) -> None:
        """Threads may be between a read and a write of the offsets `in_use`."""
        old, old_parts = keeper.shadows[region : region + 1].copy(), keeper.parts[region]
        self._region, self._sieve = region, keeper.shadows[region]
        self._shift, self._past_planes = int(self._sieve["shift"]), _planes_of(self._sieve)
        self._start_sieve(keeper)
        recent = np.unique(in_use >> self._shift)
        sieve.keep_recent(address_of(old), keeper.address(region), address_of(recent), recent.size)

        # The stamps so far either are few or have a pattern, so their differences compress well.
        self._past: dict[range, bytes] = {}  # by stretch of cells
        rows = np.zeros((1 + GROUP * shadow_keeper.GROUPS_AT_A_TIME, 1 + self._past_planes), np.int64)
        tables = address_of(old), keeper.address(region), address_of(ops)
        for start, end in drain(old[0], old_parts):
            if count := sieve.sift_groups(*tables, start, end, address_of(rows[1:])):
                differences = np.diff(rows[: 1 + count], axis=0)
                self._past[range(GROUP * start, GROUP * end)] = zlib.compress(differences.data, 1)

    def _start_sieve(self, keeper: ShadowKeeper) -> None:
        shadow, cells, places = self._sieve, GROUP * int(self._sieve["groups"]), 4 * RECENT_CELLS
        parts = lay_out(shadow, pool=PLANES * places, recent=places // 2, kinds=cells // 32 + 1)
        use_large_pages(parts["kinds"])
        keeper.parts[self._region] = parts
        self._bits = lay_out(shadow, doubts=cells // 64 + 1)["doubts"].view(np.uint64)
        set_fields(shadow, find=sieve.find_recent.address, bits=shadow["kinds"], bits_shift=self._shift + 2)
        set_fields(shadow, groups=places // GROUP, pooled=0, limit=places)
        set_fields(shadow, unit_shift=self._shift, first_offset=0, last_offset=shadow["size"])

    def add(self, offsets: np.ndarray) -> None:
        cells = (offsets >> self._shift).astype(np.uint64)
        np.bitwise_or.at(self._bits, cells >> 6, 1 << (cells & 63))

    def _places_for(self, cells: int) -> int:
        return cells << self._shift - int(self._sieve["shift"])

    def share_out(self, room: int) -> list[range]:
        """After the launch. The cells in doubt are numbered in order, and the stamps of each share fit `room` bytes."""
        if not self._bits.any():
            return []
        self._ranks = np.zeros(self._bits.size + 1, np.uint32)  # of the first cell in each word of the bits
        np.cumsum(np.bitwise_count(self._bits), dtype=np.uint32, out=self._ranks[1:])
        room -= self._bits.nbytes + self._ranks.nbytes
        ranks, most = range(self._ranks[-1]), max(1, room // (8 * _planes_of(self._sieve) * self._places_for(1)))
        return [ranks[start : start + most] for start in ranks[::most]]

    def follow(self, share: range, keeper: ShadowKeeper) -> None:
        """Gives another keeper a shadow of these cells alone, with the stamps that they had when they were sifted."""
        keeper.shadows[self._region] = self._sieve
        shadow, shift = keeper.shadows[self._region], self._shift
        words = self._ranks.searchsorted(np.array([share[0], share[-1]], np.uint32), "right").tolist()
        start, end, places = 64 * (words[0] - 1), 64 * words[1], round_up(self._places_for(len(share)), GROUP)
        keeper.parts[self._region] = parts = lay_out(shadow, pool=_planes_of(shadow) * places)
        use_large_pages(parts["pool"])
        set_fields(shadow, find=sieve.find_in_doubt.address, bits=shadow["doubts"], bits_shift=shift + 3)
        set_fields(shadow, groups=places // GROUP, shift=shift, fine_shift=shadow["shift"])
        set_fields(shadow, first_offset=start << shift, last_offset=min(end << shift, shadow["size"]))
        set_fields(shadow, ranks=address_of(self._ranks), first_rank=share.start, rank_count=len(share))
        for cells, packed in self._past.items():
            if cells.start < end and start < cells.stop:
                differences = np.frombuffer(zlib.decompress(packed), np.int64).reshape(-1, 1 + self._past_planes)
                rows = differences.cumsum(axis=0)
                sieve.restore_rows(keeper.address(self._region), address_of(rows), len(rows), self._past_planes)
