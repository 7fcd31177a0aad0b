"""Constant expressions: C's operators on 64-bit integers and on doubles."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.syntax import FloatBits, Number
from warplab.ptx_reader.tokens import Tokens

_MAX_NESTING = 64
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_OCTAL = re.compile(r"0[0-7]+")


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        with np.errstate(all="ignore"):
            return float(np.divide(a, b))
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


# From the loosest to the tightest.
_LEVELS: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": operator.mod},
)
_BINARY = {mark: (level, apply) for level, marks in enumerate(_LEVELS) for mark, apply in marks.items()}
_FOR_INTEGERS = ("||", "&&", "|", "^", "&", "<<", ">>", "%", "!", "~", ".s64", ".u64")


class _Constant(NamedTuple):
    value: Any  # an int or a float
    unsigned: bool = False


def _typed(value: float, unsigned: bool) -> _Constant:
    if isinstance(value, float):
        return _Constant(value)
    return _Constant(value % 2**64 if unsigned else (value + 2**63) % 2**64 - 2**63, unsigned)


_UNARY: dict[str, Callable[[_Constant], _Constant]] = {
    "+": lambda a: a,
    "-": lambda a: _typed(-a.value, a.unsigned),
    "!": lambda a: _Constant(int(not a.value)),
    "~": lambda a: _typed(~a.value, True),
    ".s64": lambda a: _typed(a.value, False),
    ".u64": lambda a: _typed(a.value, True),
}


def _read_literal(tokens: Tokens) -> _Constant:
    if tokens.accept("WARP_SZ"):
        return _Constant(32)
    line, text = tokens.peek().line, tokens.take("number")
    if _FLOAT_BITS.fullmatch(text):
        return _Constant(float(np.frombuffer(bytes.fromhex(text[2:]), f">f{len(text) // 2 - 1}")[0]))
    try:
        if "." in text or re.fullmatch(r"\d+[eE][-+]?\d+", text):
            return _Constant(float(text))
        digits = text.removesuffix("U")
        value = int(digits, 8 if _OCTAL.fullmatch(digits) else 0)
    except ValueError:
        raise PtxError(f"`{text[:60]}` is not a number", line) from None
    if value >= 2**64:
        raise PtxError(f"`{text[:60]}` does not fit in 64 bits", line)
    return _Constant(value, text != digits or value >= 2**63)


def _check_types(tokens: Tokens, mark: str, *operands: _Constant) -> None:
    floats = [isinstance(item.value, float) for item in operands]
    if any(floats) and (mark in _FOR_INTEGERS or not all(floats)):
        raise tokens.error(f"`{mark}` cannot take these floating-point numbers")


def _read_unary(tokens: Tokens, depth: int) -> _Constant:
    if depth > _MAX_NESTING:
        raise tokens.error(f"an expression is nested more than {_MAX_NESTING} deep")
    if tokens.accept("("):
        if tokens.peek().text not in (".s64", ".u64"):
            inner = _read_expression(tokens, depth + 1)
            tokens.expect(")")
            return inner
        mark = tokens.take()
        tokens.expect(")")
    elif tokens.peek().text in _UNARY:
        mark = tokens.take()
    else:
        return _read_literal(tokens)
    _check_types(tokens, mark, operand := _read_unary(tokens, depth + 1))
    return _UNARY[mark](operand)


def _combined(tokens: Tokens, mark: str, a: _Constant, b: _Constant) -> _Constant:
    _check_types(tokens, mark, a, b)
    unsigned = a.unsigned or (b.unsigned and mark not in ("<<", ">>")) or mark == "%"
    try:
        result = _BINARY[mark][1](_typed(a.value, unsigned).value, _typed(b.value, unsigned).value)
    except ZeroDivisionError:
        raise tokens.error("a constant is divided by zero") from None
    return _typed(result, unsigned and not isinstance(result, bool))


def _read_binary(tokens: Tokens, depth: int, loosest: int) -> _Constant:
    left = _read_unary(tokens, depth)
    while (mark := tokens.peek().text) in _BINARY and _BINARY[mark][0] >= loosest:
        tokens.take()
        left = _combined(tokens, mark, left, _read_binary(tokens, depth + 1, _BINARY[mark][0] + 1))
    return left


def _read_expression(tokens: Tokens, depth: int) -> _Constant:
    condition = _read_binary(tokens, depth, 0)
    if not tokens.accept("?"):
        return condition
    chosen = _read_expression(tokens, depth + 1)
    tokens.expect(":")
    otherwise = _read_expression(tokens, depth + 1)
    return chosen if condition.value else otherwise  # the manual converts them to one type, and ptxas does not


def read_number(tokens: Tokens) -> Number | FloatBits:
    negative = tokens.peek().text == "-"
    text = tokens.peek(negative).text
    if _FLOAT_BITS.fullmatch(text) and tokens.peek(negative + 1).text not in _BINARY:
        tokens.skip_past(text)
        width = 4 * (len(text) - 2)
        return FloatBits(int(text[2:], 16) ^ (negative << width - 1), width)
    return Number(_read_expression(tokens, 0).value)


def _whole(tokens: Tokens, constant: _Constant) -> int:
    if isinstance(constant.value, float):
        raise tokens.error("expected a whole number")
    return _typed(constant.value, False).value


def read_integer(tokens: Tokens) -> int:
    return _whole(tokens, _read_expression(tokens, 0))


def read_offset(tokens: Tokens) -> int:
    """The optional `+8` or `-8` after a name."""
    return read_integer(tokens) if tokens.peek().text in ("+", "-") else 0


def read_count(tokens: Tokens) -> int | None:
    """The optional `<8>` that makes eight names of one."""
    if not tokens.accept("<"):
        return None
    count = _whole(tokens, _read_literal(tokens))
    tokens.expect(">")
    return count
