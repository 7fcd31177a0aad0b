"""Gives the shadows of a launch their memory, and remakes one that has been outgrown."""

from typing import NamedTuple

import numpy as np

from warplab.findings.ordering import forms, shadows, traces
from warplab.findings.ordering.codes import close_cell, open_cell
from warplab.findings.ordering.forms import Parts, slots_for, start_afresh
from warplab.findings.ordering.second_run import can_run_again, copied_bytes
from warplab.findings.ordering.shadows import (
    CODED,
    GROUP,
    GROUPED,
    PLANES,
    TRACED,
    Shadow,
    drop_last_place,
    planes_in_use,
    shadow_at,
)
from warplab.gpu.core.layout import READS, WRITES
from warplab.gpu.core.native import address_of, entry, give_back, helper, longs_at
from warplab.gpu.execution import Execution

TRACED_SHARE = 1.5  # what traces and their copies take, against the arrays that the launch writes
_CELLS_PER_WAITING = 16  # to each that may be listed before any can be forgotten, beside those of one burst
_CELLS_PER_BURST = 2**17
_LISTED_BYTES = 42  # for each cell of one block: in the pool, and among the stamps that are put aside
_GROUPS_AT_A_TIME = 2**16  # that are carried over before their memory is given back


class Stamps(NamedTuple):
    """Some of a shadow's, as they were."""

    shift: int
    planes: list[tuple[np.ndarray, np.ndarray]]  # the cells that have a stamp there, and the stamps


@helper
def _is_unused(shadow: Shadow, group: int) -> bool:
    """As far as its summaries tell. The other forms have none."""
    if shadow.form != GROUPED:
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


def _give_back_first(parts: Parts, shadow: np.void, groups: int) -> None:
    """The memory of these groups, but for what is in the pool."""
    coded_bytes = GROUP * shadow["code_bits"] // 8
    for name, planes, size in (("summaries", PLANES, 8), ("shape_numbers", 1, 2), ("codes", PLANES, coded_bytes)):
        for plane in range(planes * (name in parts)):
            give_back(parts[name].view(np.uint8)[plane * shadow["groups"] * size :][: groups * size])


def _suits_traces(shadow: np.void, execution: Execution) -> bool:
    """Whether they can be had, and are smaller than codes, even with the copies that `recall` needs."""
    has_few_ops = np.count_nonzero(execution.ops["flags"] & (READS | WRITES)) <= traces.MOST_OPS
    if execution.has_fences or not can_run_again(execution) or not has_few_ops:
        return False
    listed = _LISTED_BYTES * GROUP * shadow["groups"] / execution.geometry.blocks
    return TRACED_SHARE * copied_bytes(execution) + listed < forms.bytes_if_coded(shadow, execution)


class ShadowKeeper:
    def __init__(self, execution: Execution, count: int) -> None:
        geometry = execution.geometry
        self.thread_shift = execution.ops.size.bit_length()
        self.block_shift = 62 - min(geometry.blocks.bit_length(), forms.MAX_BLOCK_BITS)
        self.shadows = np.zeros(count, Shadow.dtype)
        self.waiting: set[int] = set()  # those in traces that may not forget yet
        self._forgetting: set[int] = set()
        self._execution = execution
        self._parts: dict[int, Parts] = {}
        self._op_tables: dict[int, np.ndarray] = {}

    def refine(self, index: int, size: int, shift: int) -> None:
        """For an array of `size` bytes, in cells of `1 << shift`."""
        shadow = self.shadows[index]
        if index not in self._op_tables:
            self._op_tables[index] = tables = np.zeros((2, self._execution.ops.size + 1), np.uint32)
            shadow["op_numbers"] = start = address_of(tables)
            shadow["numbered_ops"], shadow["size"] = start + tables.nbytes // 2, size
            shadow["thread_shift"], shadow["block_shift"] = self.thread_shift, self.block_shift
        self._remake(index, shift, int(shadow["form"]))

    def make_room(self, index: int) -> None:
        shadow, execution = self.shadows[index], self._execution
        shift, most_waiting = int(shadow["shift"]), GROUP * shadow["groups"] // _CELLS_PER_WAITING + _CELLS_PER_BURST
        if shadow["form"] == GROUPED:
            shadows.pack(address_of(self.shadows[index:]))
            may_trace = 8 * shadow["pooled"] > shadow["limit"] and index < execution.regions.size  # sooner is smaller
            if may_trace and _suits_traces(shadow, execution):
                self.waiting.add(index)
                self._remake(index, shift, TRACED)
            elif 2 * shadow["pooled"] > shadow["limit"]:
                self._remake(index, shift, CODED)
        elif shadow["form"] == CODED or (index in self.waiting and shadow["pooled"] > most_waiting):
            self.waiting.discard(index)
            self._remake(index, shift, CODED)
        else:
            if index in self._forgetting:
                traces.forget_before(address_of(self.shadows[index:]), int(shadow["last_block"]))
            self._set_limit(index, int(shadow["limit"]))

    def start_forgetting(self, index: int) -> Stamps:
        """Between two blocks. Returns all that it has until now."""
        shadow, parts = self.shadows[index], self._parts[index]
        pool = parts["pool"].reshape(PLANES, -1)
        cells = parts["listed"][: shadow["pooled"]].view("<u4")[::2]
        past = Stamps(int(shadow["shift"]), [(cells[plane != 0], plane[plane != 0]) for plane in pool[:, : cells.size]])
        self.waiting.remove(index)
        self._forgetting.add(index)
        traces.forget_before(address_of(self.shadows[index:]), self._execution.blocks_done)
        self._set_limit(index, forms.LEAST_LIMIT)
        for spare in (*pool[:, shadow["pooled"] :], parts["listed"][shadow["pooled"] :]):
            give_back(spare)
        give_back(parts["slots"].view(np.uint32)[shadow["slot_count"] :])
        return past

    def go_back(self, index: int, past: Stamps, offsets: np.ndarray) -> None:
        """Keeps just the cells that start at these offsets, as they were, and forgets no more."""
        shadow = self.shadows[index]
        self._forgetting.remove(index)
        self._parts[index] = parts = start_afresh(shadow, int(shadow["shift"]), TRACED, self._execution)
        parts["listed"][: offsets.size] = offsets >> shadow["shift"]
        for plane, (cells, stamps) in zip(parts["pool"].reshape(PLANES, -1), past.planes, strict=True):
            plane[: offsets.size] = [stamps[cells == offset >> past.shift].sum() for offset in offsets.tolist()]
        shadow["pooled"] = offsets.size
        traces.forget_before(address_of(self.shadows[index:]), 0)  # which only makes their hash table

    def _set_limit(self, index: int, least: int) -> None:
        """Of the cells that may be listed. Their hash table is made afresh if its size changes."""
        shadow = self.shadows[index]
        shadow["limit"] = limit = max(least, 4 * int(shadow["pooled"]) // 3)
        if shadow["slot_count"] != slots_for(limit):
            shadow["slot_count"] = slots_for(limit)
            traces.forget_before(address_of(self.shadows[index:]), 0)

    def _remake(self, index: int, shift: int, form: int) -> None:
        shadow, old, old_parts = self.shadows[index], self.shadows[index : index + 1].copy(), self._parts.get(index)
        self._parts[index] = start_afresh(shadow, shift, form, self._execution)
        group, groups = 0, int(old["groups"][0])
        while old_parts and group < groups:
            end = min(group + _GROUPS_AT_A_TIME, groups)
            group = _carry_over(address_of(old), address_of(self.shadows[index:]), group, end)
            _give_back_first(old_parts, old[0], group)
            if shadow["pooled"] > shadow["limit"]:
                self.make_room(index)
