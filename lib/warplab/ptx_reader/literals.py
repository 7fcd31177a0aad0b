"""Turns a number into the bits of a type."""

import numpy as np

from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.syntax import FloatBits, Number
from warplab.ptx_reader.types import Type

_FLOAT_DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "b32": "f4", "b64": "f8"}


def literal_bits(literal: Number | FloatBits, type_: Type, line: int) -> int:
    """The bits that a literal stands for when it is used as `type_`."""
    if isinstance(literal, FloatBits):
        if literal.width == type_.bits:
            return literal.bits
        size = literal.width // 8
        value = float(np.array(literal.bits, f"u{size}").view(f"f{size}"))
    elif isinstance(literal.value, int) and type_.kind != "float":
        return int(literal.value != 0) if type_.kind == "predicate" else literal.value % 2**type_.bits
    else:
        value = float(literal.value)
    if type_.name not in _FLOAT_DTYPES:
        raise PtxError(f"a floating-point number cannot be used as .{type_.name}", line)
    with np.errstate(over="ignore"):
        return int(np.array(value).astype(_FLOAT_DTYPES[type_.name]).view(f"u{type_.size}"))
