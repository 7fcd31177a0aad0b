"""Lays out an empty shadow, in each of its forms."""

import numpy as np

from warplab.debugging import note
from warplab.findings.ordering import codes, traces
from warplab.findings.ordering.shadows import CODED, GROUP, GROUPED, PLANES, SHAPE_WORDS, TRACED, count_planes
from warplab.gpu.core.native import address_of, sparse_zeros
from warplab.gpu.execution import Execution

LEAST_LIMIT = 2**13  # groups in the pool, or cells if it lists those
LEAST_SHAPES = 2**10
MOST_TRACES = 2**15
MAX_BLOCK_BITS = 30
_MOST_SHAPES = 2**14
_BYTES_PER_POOLED = 512  # of a large array. A group in the pool takes 64 for each plane

Parts = dict[str, np.ndarray]


def slots_for(limit: int) -> int:
    """A hash table has room for the event that takes it past its limit, and a small one is quicker if nearly empty."""
    return 3 * limit // 2 + 2**15


def _widths(shadow: np.void, execution: Execution) -> dict[str, int]:
    """Of the fields of its codes."""
    return {
        "thread_bits": (32 * execution.geometry.warps - 1).bit_length(),
        "block_bits": min((execution.geometry.blocks - 1).bit_length(), MAX_BLOCK_BITS),
        "op_bits": int(shadow["op_count"]).bit_length(),
        "clock_bits": int(shadow["last_clock"]).bit_length(),
    }


def bytes_if_coded(shadow: np.void, execution: Execution) -> int:
    """At most, since a plane may stay empty."""
    planes = count_planes(shadow["atomic_flags"], shadow["was_read"])
    return planes * int(shadow["groups"]) * sum(_widths(shadow, execution).values())


def _start_groups(shadow: np.void, execution: Execution) -> dict[str, int]:
    size, groups = int(shadow["size"]), int(shadow["groups"])
    limit = groups if execution.settings.is_plain else max(LEAST_LIMIT, size // _BYTES_PER_POOLED)
    shape_count = min(max(LEAST_SHAPES, 1 << (limit // 16).bit_length()), _MOST_SHAPES)
    shadow["limit"], shadow["shape_count"] = limit, shape_count
    shadow["is_lean"] = shadow["shift"] == 0 and groups > limit
    return {
        "summaries": PLANES * groups,
        "owners": -(-groups // 2),
        "shape_numbers": -(-groups // 4),
        "shapes": shape_count * SHAPE_WORDS * (groups > limit),
    }


def _start_codes(shadow: np.void, execution: Execution) -> dict[str, int]:
    for name, bits in (widths := _widths(shadow, execution)).items():
        shadow[name] = bits
    shadow["code_bits"] = bits = sum(widths.values())
    shadow["read_cell"], shadow["write_cell"] = codes.read_cell.address, codes.write_cell.address
    note("coded", f"the shadow of {shadow['size']:,} bytes, in {bits} bits a stamp")
    return {"codes": PLANES * int(shadow["groups"]) * bits // 8 + 2}


def _start_traces(shadow: np.void, execution: Execution) -> dict[str, int]:
    cells = GROUP * int(shadow["groups"])
    shadow["limit"], shadow["slot_count"] = LEAST_LIMIT, slots_for(LEAST_LIMIT)
    shadow["trace_count"], shadow["most_traces"] = 0, MOST_TRACES
    shadow["read_cell"], shadow["write_cell"] = traces.read_cell.address, traces.write_cell.address
    note("coded", f"the shadow of {shadow['size']:,} bytes, in traces")
    return {
        "listed": cells,
        "slots": slots_for(max(LEAST_LIMIT, 2 * cells)) // 2 + 1,
        "traces": MOST_TRACES,
        "trace_slots": MOST_TRACES,
        "trace_numbers": MOST_TRACES.bit_length() * (cells // 64 + 1),
    }


# Each returns how many words its parts need, beside the pool.
_STARTS = {GROUPED: _start_groups, CODED: _start_codes, TRACED: _start_traces}


def start_afresh(shadow: np.void, shift: int, form: int, execution: Execution) -> Parts:
    """Little of this memory is ever touched."""
    groups = -(-int(shadow["size"]) // (GROUP << shift))
    shadow["form"], shadow["groups"], shadow["shift"], shadow["pooled"] = form, groups, shift, 0
    words = {"pool": PLANES * GROUP * groups, **_STARTS[form](shadow, execution)}
    memory, parts = sparse_zeros(sum(words.values()), np.int64), Parts()
    start = address_of(memory)
    for name, count in words.items():
        shadow[name], parts[name], memory, start = start, memory[:count], memory[count:], start + 8 * count
    return parts
