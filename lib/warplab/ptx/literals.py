"""Numbers: reading them from tokens, and turning them into the bits of a type."""

import re

import numpy as np

from warplab.ptx.errors import PtxError
from warplab.ptx.syntax import FloatBits, Number
from warplab.ptx.tokens import Tokens
from warplab.ptx.types import Type

_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_OCTAL = re.compile(r"0[0-7]+")
_FLOAT_DTYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "b32": "f4", "b64": "f8"}


def _read_term(tokens: Tokens) -> Number | FloatBits:
    negative = tokens.accept("-")
    line, text = tokens.peek().line, tokens.take("number")
    if _FLOAT_BITS.fullmatch(text):
        width = 4 * (len(text) - 2)
        return FloatBits(int(text[2:], 16) ^ (negative << width - 1), width)
    value: int | float
    try:
        if "." in text or re.fullmatch(r"\d+[eE][-+]?\d+", text):
            value = float(text)
        else:
            digits = text.removesuffix("U")
            value = int(digits, 8 if _OCTAL.fullmatch(digits) else 0)
    except ValueError:
        raise PtxError(f"`{text[:60]}` is not a number", line) from None
    if isinstance(value, int) and value >= 2**64:
        raise PtxError(f"`{text[:60]}` does not fit in 64 bits", line)
    return Number(-value if negative else value)


def _as_integer(tokens: Tokens, number: Number | FloatBits) -> int:
    if not isinstance(number, Number) or not isinstance(number.value, int):
        raise tokens.error("expected a whole number")
    return number.value


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def read_number(tokens: Tokens) -> Number | FloatBits:
    """A literal, or sums and products of whole numbers."""
    first = _read_term(tokens)
    if tokens.peek().text not in ("+", "-", "*"):
        return first
    total, product = 0, _as_integer(tokens, first)
    while tokens.peek().text in ("+", "-", "*"):
        operator, term = tokens.take(), _as_integer(tokens, _read_term(tokens))
        if operator == "*":
            product = _wrap(product * term)
        else:
            total, product = total + product, term if operator == "+" else -term
    return Number(total + product)


def read_integer(tokens: Tokens) -> int:
    return _wrap(_as_integer(tokens, read_number(tokens)))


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
