"""Where the PTX ISA lets a GPU's result differ from ours. Everywhere else, only the same bits will do."""

import math
import re

import numpy as np

from evidence import harness
from exact import FORMATS, decode

_DECODED = FORMATS | {"e5m2": (5, 2)}

# The most relative and absolute error: the ISA's bound, and the half of a last place by which ours is rounded.
_APPROXIMATE = {
    r"(sin|cos)\.approx": (0, 2**-20.3),
    r"lg2\.approx": (2**-21.6, 2**-21.6),
    r"tanh\.approx\.f32": (2**-10.99, 0),
    r"tanh\.approx\.f16": (0, 2**-10.4),
    r"ex2\.approx\.f16": (2**-9.3, 2**-24),
    r"(rcp|rsqrt)\.approx\.ftz\.f64": (2**-19, 0),  # they have 20 bits, and no stated bound
    r"rsqrt\.approx\.f64": (2**-50, 0),
    r"\w+\.(approx|full)(\.ftz)?\.f32": (2.5 * 2**-23, 2**-148),
}
# Of the sum of its terms' sizes. The ISA leaves the order and rounding open, and 8-bit floats are summed in fewer bits.
_SUMS = {r".*\.e\dm\d\.": 2**-10, r".*\.f16$": 2**-8, r".*\.f32$": 2**-19, r".*\.f64$": 2**-50}


def _first(table, opcode):
    return next((value for pattern, value in table.items() if re.match(pattern, opcode)), None)


def is_float_sum(form):
    return form.startswith("mma.") and ".s32" not in form


def without_signs(form, table):
    """An mma's operands, with which it adds up the sizes of its terms."""
    *_, a, _, _ = form.partition(" ")[0].split(".")
    table = table.copy()
    for cells, slot in zip(table, harness.operands_of(form), strict=True):
        size = 1 if a.startswith("e") and slot.type.name == "b32" else slot.size // (1 + slot.type.name.endswith("x2"))
        cells[:, size - 1 :: size] &= 0x7F
    return table


def _numbers(cell, type_):
    """None unless it holds floats."""
    name = type_.name.removesuffix("x2").replace("tf32", "f32")
    if name == "e4m3":
        return [math.nan if code & 0x7F == 0x7F else float(code) for code in cell.tolist()]
    if name not in _DECODED:
        return None
    size = (1 + sum(_DECODED[name])) // 8
    codes = cell.view(f"u{size}").tolist()
    return [decode(code << 8, "f16") if name == "e5m2" else decode(code, name) for code in codes]


def _is_unspecified(opcode, operands):
    words = operands[:, :8].copy().view(np.uint64)[:, 0]
    if re.match(r"(div|rem)\.[su]", opcode):
        return words[1] == 0
    return opcode.startswith("fns") and words[1] > 31


def _bounds(opcode, operands):
    bounds = _first(_APPROXIMATE, opcode) or (0, 0)
    if opcode.startswith(("sin", "cos")):
        angle = abs(operands[0, :4].copy().view(np.float32)[0])
        return (0, math.inf) if angle > 100 * math.pi else (0, 2**-14.6) if angle > 2 * math.pi else bounds
    return bounds


def may_differ(form, operands, slot, ours, theirs, sizes=None):
    """For one row of one result, whose bytes are not the same. `sizes` is what an mma makes of `without_signs`."""
    opcode = form.partition(" ")[0]
    if _is_unspecified(opcode, operands):
        return True
    if (mine := _numbers(ours, slot.type)) is None:
        return False
    relative, absolute = _bounds(opcode, operands)
    totals = [None] * len(mine) if sizes is None else _numbers(sizes, slot.type)
    for one, other, total in zip(mine, _numbers(theirs, slot.type), totals, strict=True):
        if repr(one) == repr(other):  # any NaN will do for another
            continue
        if total is not None:
            tiny = 2**-14 if slot.type.name == "f16x2" else 2**-120
            if math.isfinite(total) and not abs(one - other) <= _first(_SUMS, opcode) * total + tiny:
                return False
        elif not (relative or absolute) or not math.isclose(one, other, rel_tol=relative, abs_tol=absolute):
            return False
    return True
