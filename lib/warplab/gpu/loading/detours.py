"""Finds the branches that only choose between values, as those inside sin or log do.

Taking one on an unset value does no harm yet. `core.unset` marks what either way computes as unset.
"""

import numpy as np

from warplab.gpu.addresses import LOCAL
from warplab.gpu.core.layout import ALWAYS, BRANCH, COMPUTE, POLLS, READS, WRITES
from warplab.ptx_reader.syntax import Instruction, Symbol

_MAX_DETOUR = 1024  # ops
_LIBDEVICE = ("__internal_", "__nv_")  # its functions touch nothing but their arguments


def _calls_libdevice(instruction: Instruction) -> bool:
    target = instruction.operands[0] if instruction.name == "bra" else None
    return isinstance(target, Symbol) and target.name.startswith(_LIBDEVICE)


def mark_detours(ops: np.ndarray, instructions: list[Instruction]) -> None:
    """Sets `rejoin` on each guarded op from which both ways lead to one op, with no effect in between."""
    access = ops["flags"] & (READS | WRITES)
    calls = np.array([_calls_libdevice(instruction) for instruction in instructions])
    branches = (ops["kind"] == BRANCH) & (ops["flags"] & POLLS == 0)
    harmless = (branches | (ops["kind"] == COMPUTE) | (access == READS) | (ops["space"] == LOCAL)).tolist()
    targets = np.where(branches & ~calls, ops["target"], ops["pc"] + 1).tolist()
    for start in np.flatnonzero(ops["guard"] != ALWAYS).tolist():
        pc, end = start, start + 1
        while pc < end <= start + _MAX_DETOUR and harmless[pc] and targets[pc] > start:
            pc, end = pc + 1, max(end, targets[pc])
        if pc == end:
            ops["rejoin"][start] = end
