"""Gives the shadows of a launch their memory, and remakes one that has been outgrown."""

import numpy as np

from warplab.debugging import note
from warplab.findings.ordering import codes, shadows
from warplab.findings.ordering.codes import close_cell, open_cell
from warplab.findings.ordering.shadows import GROUP, PLANES, Shadow, drop_last_place, planes_in_use, shadow_at
from warplab.gpu.core.native import address_of, entry, give_back, helper, longs_at, sparse_zeros
from warplab.gpu.execution import Execution

LEAST_LIMIT = 2**13  # groups in the pool
LEAST_SHAPES = 2**10
_MOST_SHAPES = 2**14
_BYTES_PER_POOLED = 512  # of a large array. A group in the pool takes 64 for each plane
_GROUPS_AT_A_TIME = 2**16  # that are carried over before their memory is given back
_MAX_BLOCK_BITS = 30

_Parts = dict[str, np.ndarray]


@helper
def _is_unused(shadow: Shadow, group: int) -> bool:
    """As far as its summaries tell. Codes have none."""
    if shadow.codes:
        return False
    used = 0
    for plane in range(planes_in_use(shadow)):
        used |= longs_at(shadow.summaries)[plane * shadow.groups + group]
    return not used


@entry
def _carry_over(old_address: int, new_address: int, group: int, end: int) -> int:
    """Gives each old cell's stamps to the new ones inside it. It returns the group at which the new needs room."""
    old, new = shadow_at(old_address, 0), shadow_at(new_address, 0)
    steps, pooled = old.shift - new.shift, old.pooled
    while group < end and new.pooled <= new.limit:
        last = 0 if _is_unused(old, group) else min((group + 1) << steps, new.groups)
        for cell in range(GROUP * group << steps, GROUP * last):
            source, used = longs_at(open_cell(old, cell >> steps)), 0
            for plane in range(planes_in_use(old)):
                used |= source[plane * GROUP * old.groups]
            if used:
                target = longs_at(open_cell(new, cell))
                for plane in range(planes_in_use(old)):
                    target[plane * GROUP * new.groups] = source[plane * GROUP * old.groups]
                close_cell(new, cell)
        if old.pooled > pooled:
            drop_last_place(old)
        group += 1
    return group


def _give_back_first(parts: _Parts, shadow: np.void, groups: int) -> None:
    """The memory of these groups, but for what is in the pool."""
    coded_bytes = GROUP * shadow["code_bits"] // 8
    for name, planes, size in (("summaries", PLANES, 8), ("shape_numbers", 1, 2), ("codes", PLANES, coded_bytes)):
        for plane in range(planes):
            give_back(parts[name].view(np.uint8)[plane * shadow["groups"] * size :][: groups * size])


class ShadowKeeper:
    def __init__(self, execution: Execution, count: int) -> None:
        geometry = execution.geometry
        self.thread_shift = execution.ops.size.bit_length()
        self.block_shift = 62 - min(geometry.blocks.bit_length(), _MAX_BLOCK_BITS)
        self.shadows = np.zeros(count, Shadow.dtype)
        self._execution = execution
        self._parts: dict[int, _Parts] = {}
        self._op_tables: dict[int, np.ndarray] = {}

    def refine(self, index: int, size: int, shift: int) -> None:
        """For an array of `size` bytes, in cells of `1 << shift`."""
        shadow = self.shadows[index]
        if index not in self._op_tables:
            self._op_tables[index] = tables = np.zeros((2, self._execution.ops.size + 1), np.uint32)
            shadow["op_numbers"] = start = address_of(tables)
            shadow["numbered_ops"], shadow["size"] = start + tables.nbytes // 2, size
            shadow["thread_shift"], shadow["block_shift"] = self.thread_shift, self.block_shift
        self._remake(index, shift, in_codes=bool(shadow["codes"]))

    def make_room(self, index: int) -> None:
        shadow = self.shadows[index]
        if not shadow["codes"]:
            shadows.pack(address_of(self.shadows[index:]))
        if shadow["codes"] or 2 * shadow["pooled"] > shadow["limit"]:
            self._remake(index, int(shadow["shift"]), in_codes=True)

    def _remake(self, index: int, shift: int, in_codes: bool) -> None:
        shadow, old, old_parts = self.shadows[index], self.shadows[index : index + 1].copy(), self._parts.get(index)
        self._parts[index] = self._start_afresh(shadow, shift, self._choose_codes(shadow) if in_codes else 0)
        group, groups = 0, int(old["groups"][0])
        while old_parts and group < groups:
            end = min(group + _GROUPS_AT_A_TIME, groups)
            group = _carry_over(address_of(old), address_of(self.shadows[index:]), group, end)
            _give_back_first(old_parts, old[0], group)
            if shadow["pooled"] > shadow["limit"]:
                self.make_room(index)

    def _choose_codes(self, shadow: np.void) -> int:
        """Returns their width."""
        geometry = self._execution.geometry
        widths = {
            "thread_bits": (32 * geometry.warps - 1).bit_length(),
            "block_bits": min((geometry.blocks - 1).bit_length(), _MAX_BLOCK_BITS),
            "op_bits": int(shadow["op_count"]).bit_length(),
            "clock_bits": int(shadow["last_clock"]).bit_length(),
        }
        for name, bits in widths.items():
            shadow[name] = bits
        shadow["read_cell"], shadow["write_cell"] = codes.read_cell.address, codes.write_cell.address
        note("coded", f"the shadow of {shadow['size']:,} bytes, in {sum(widths.values())} bits a stamp")
        return sum(widths.values())

    def _start_afresh(self, shadow: np.void, shift: int, code_bits: int) -> _Parts:
        """Little of this memory is ever touched."""
        size = int(shadow["size"])
        groups = -(-size // (GROUP << shift))
        limit = groups if self._execution.settings.is_plain else max(LEAST_LIMIT, size // _BYTES_PER_POOLED)
        shape_count = min(max(LEAST_SHAPES, 1 << (limit // 16).bit_length()), _MOST_SHAPES)
        words = {
            "pool": PLANES * GROUP * groups,
            "summaries": PLANES * groups,
            "owners": -(-groups // 2),
            "shape_numbers": -(-groups // 4),
            "shapes": shape_count * shadows.SHAPE_WORDS * (groups > limit),
            "codes": PLANES * groups * code_bits // 8 + 2,
        }
        memory, parts = sparse_zeros(sum(words.values()), np.int64), _Parts()
        start = address_of(memory)
        for name, count in words.items():
            shadow[name], parts[name], memory, start = start, memory[:count], memory[count:], start + 8 * count
        shadow["codes"] *= code_bits > 0
        shadow["groups"], shadow["shift"], shadow["pooled"], shadow["limit"] = groups, shift, 0, limit
        shadow["shape_count"], shadow["code_bits"] = shape_count, code_bits
        shadow["is_lean"] = shift == 0 and groups > limit
        return parts
