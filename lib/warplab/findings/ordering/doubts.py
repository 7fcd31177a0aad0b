"""Puts a `sieve` in the place of one array's shadow, and afterwards makes shadows for the cells in doubt."""

import zlib

import numpy as np

from warplab.findings.ordering import shadow_keeper, sieve
from warplab.findings.ordering.shadow_keeper import ShadowKeeper, drain, lay_out
from warplab.findings.ordering.shadows import GROUP, PLANES, count_planes
from warplab.gpu.core.native import address_of

RECENT_CELLS = 2**13  # in each of its two tables. A power of two


class Doubts:
    def __init__(self, keeper: ShadowKeeper, region: int, ops: np.ndarray, in_use: np.ndarray) -> None:
        """Threads may be between a read and a write of the offsets `in_use`."""
        old, old_parts = keeper.shadows[region : region + 1].copy(), keeper.parts[region]
        self._region, self._sieve = region, (shadow := keeper.shadows[region])
        cells, places = GROUP * int(shadow["groups"]), 4 * RECENT_CELLS
        shadow["find"], shadow["unit_shift"] = sieve.find_recent.address, shadow["shift"]
        shadow["groups"], shadow["pooled"], shadow["limit"] = places // GROUP, 0, places
        keeper.parts[region] = lay_out(shadow, pool=PLANES * places, recent=places // 2, kinds=cells // 32 + 1)
        self._bits = lay_out(shadow, doubts=cells // 64 + 1)["doubts"].view(np.uint64)
        recent = np.unique(in_use >> shadow["shift"])
        sieve.keep_recent(address_of(old), keeper.address(region), address_of(recent), recent.size)

        # The stamps so far either are few or have a pattern, so their differences compress well.
        self._past: dict[tuple[int, int], bytes] = {}  # by the cells at which a stretch starts and ends
        self._past_planes = count_planes(shadow["atomic_flags"], shadow["was_read"])
        rows = np.zeros((1 + GROUP * shadow_keeper.GROUPS_AT_A_TIME, 1 + self._past_planes), np.int64)
        tables = address_of(old), keeper.address(region), address_of(ops)
        for start, end in drain(old[0], old_parts):
            if count := sieve.sift_groups(*tables, start, end, address_of(rows[1:])):
                self._past[GROUP * start, GROUP * end] = zlib.compress(np.diff(rows[: 1 + count], axis=0).data, 1)

    def add(self, offsets: np.ndarray) -> None:
        cells = (offsets >> self._sieve["unit_shift"]).astype(np.uint64)
        np.bitwise_or.at(self._bits, cells >> 6, 1 << (cells & 63))

    def share_out(self, room: int) -> list[range]:
        """After the launch. The cells in doubt are numbered in order, and the stamps of each share fit `room` bytes."""
        shadow, counts = self._sieve, np.bitwise_count(self._bits)
        if not counts.any():
            return []
        self._ranks = np.zeros(counts.size + 1, np.uint32)
        np.cumsum(counts, dtype=np.uint32, out=self._ranks[1:])
        cell_bytes = (
            8 * count_planes(shadow["atomic_flags"], shadow["was_read"]) << shadow["unit_shift"] - shadow["shift"]
        )
        ranks, most = range(self._ranks[-1]), max(1, (room - self._bits.nbytes - self._ranks.nbytes) // int(cell_bytes))
        return [ranks[start : start + most] for start in ranks[::most]]

    def follow(self, share: range, keeper: ShadowKeeper) -> None:
        """Gives another keeper a shadow of these cells alone, with the stamps that they had when they were sifted."""
        keeper.shadows[self._region] = self._sieve
        shadow = keeper.shadows[self._region]
        shadow["fine_shift"], shadow["shift"] = shadow["shift"], shadow["unit_shift"]
        shadow["groups"] = (len(share) << shadow["unit_shift"] - shadow["fine_shift"]) // GROUP + 1
        shadow["find"], shadow["ranks"] = sieve.find_in_doubt.address, address_of(self._ranks)
        shadow["first_rank"], shadow["rank_count"] = share.start, len(share)
        planes = count_planes(shadow["atomic_flags"], shadow["was_read"])
        keeper.parts[self._region] = lay_out(shadow, pool=planes * GROUP * int(shadow["groups"]))
        for (start, end), packed in self._past.items():
            if max(self._ranks[start // 64], share.start) < min(self._ranks[-(-end // 64)], share.stop):
                rows = (
                    np.frombuffer(zlib.decompress(packed), np.int64).reshape(-1, 1 + self._past_planes).cumsum(axis=0)
                )
                sieve.restore_rows(keeper.address(self._region), address_of(rows), len(rows), self._past_planes)
