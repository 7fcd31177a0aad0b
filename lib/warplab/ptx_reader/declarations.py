"""Reads the declarations of variables and parameters."""

import math
from collections.abc import Iterator
from dataclasses import replace

from warplab.ptx_reader.errors import PtxError, UnsupportedPtx
from warplab.ptx_reader.expressions import read_count, read_integer, read_number, read_offset
from warplab.ptx_reader.syntax import AddressByte, FloatBits, Number, Symbol, Variable
from warplab.ptx_reader.tokens import Tokens
from warplab.ptx_reader.types import HALF_OF_128, TYPES, Type

SPACES = (".global", ".const", ".shared", ".local", ".param")
MAX_VARIABLE_BYTES = 2**28
_MAX_ALIGNMENT = 2**16
_MAX_DIMENSIONS = 8
_OPAQUE_TYPES = (".texref", ".surfref", ".samplerref")
_MAX_NUMBERED = 4096
_BYTE_MASKS = {Number(0xFF << shift): shift for shift in range(0, 64, 8)}

_Value = Number | FloatBits | Symbol


def read_type(tokens: Tokens) -> tuple[Type, int, int]:
    """The directives between a state space and a name: (type, vector length, alignment)."""
    type_, length, align, pointer = None, 1, 0, False
    while tokens.peek().kind == "directive":
        line, directive = tokens.peek().line, tokens.take()
        if directive[1:] in TYPES:
            type_ = TYPES[directive[1:]]
        elif directive == ".b128":
            type_, length = HALF_OF_128, 2
        elif directive in (".v2", ".v4"):
            length = int(directive[2])
        elif directive == ".align":
            value = read_integer(tokens)
            if not 0 < value <= _MAX_ALIGNMENT or value & (value - 1):
                raise PtxError(f"alignment {value} is not a power of two up to {_MAX_ALIGNMENT}", line)
            align = align if pointer else value  # after .ptr it describes what is pointed to
        elif directive == ".ptr" or (pointer and directive in SPACES):
            pointer = True
        elif directive == ".attribute":
            tokens.skip_past(")")
        elif directive in _OPAQUE_TYPES:
            raise UnsupportedPtx(f"the type `{directive}`", line)
        else:
            raise PtxError(f"`{directive}` is not a type", line)
    if type_ is None:
        raise tokens.unexpected("a type")
    return type_, length, align or type_.size * length


def _read_address(tokens: Tokens) -> Symbol:
    generic = tokens.peek(1).text == "(" and tokens.accept("generic") and tokens.accept("(")
    name = tokens.take("word")
    if generic:
        tokens.expect(")")
    return Symbol(name, read_offset(tokens))


def _read_value(tokens: Tokens) -> _Value:
    if tokens.at_name:
        return _read_address(tokens)
    number = read_number(tokens)
    if not isinstance(number, Number) or number not in _BYTE_MASKS or not tokens.accept("("):
        return number
    whole, shift = _read_address(tokens) if tokens.at_name else read_integer(tokens), _BYTE_MASKS[number]
    tokens.expect(")")
    return AddressByte(whole.name, whole.offset, shift) if isinstance(whole, Symbol) else Number(whole >> shift & 0xFF)


def _read_values(tokens: Tokens, shape: list[int], start: int) -> Iterator[tuple[int, _Value]]:
    """Each value with its position in the flattened array; a short row leaves a gap."""
    if not shape:
        yield start, _read_value(tokens)
        return
    tokens.expect("{")
    row, stride = 0, math.prod(shape[1:])
    while not tokens.accept("}"):
        if row:
            tokens.expect(",")
        if row >= shape[0] > 0 or (start + row * stride) > MAX_VARIABLE_BYTES // 8:
            raise tokens.error("too many values in an initializer")
        yield from _read_values(tokens, shape[1:], start + row * stride)
        row += 1


def _read_declarator(tokens: Tokens, like: Variable) -> list[Variable]:
    name, shape = tokens.take("word"), list[int]()
    if (count := read_count(tokens)) is not None:
        if not 0 < count <= _MAX_NUMBERED:
            raise tokens.error(f"`{name}` must stand for 1 to {_MAX_NUMBERED:,} variables")
        return [replace(like, name=f"{name}{number}") for number in range(count)]
    while tokens.accept("["):
        shape.append(0 if tokens.peek().text == "]" else read_integer(tokens))
        tokens.expect("]")
        if shape[-1] < 0 or len(shape) > _MAX_DIMENSIONS:
            raise tokens.error(f"`{name}` has an impossible shape")
    if like.count > 1:
        shape.append(like.count)
    given = dict(_read_values(tokens, shape, 0)) if tokens.accept("=") else {}
    filled = max(given, default=-1) + 1
    variable = replace(like, name=name, count=max(math.prod(shape), filled))
    if variable.size > MAX_VARIABLE_BYTES:
        raise PtxError(f"`{name}` is larger than the limit of {MAX_VARIABLE_BYTES // 2**20} MiB", like.line)
    return [replace(variable, values=tuple(given.get(position, Number(0)) for position in range(filled)))]


def read_variables(tokens: Tokens, linkage: str = "", several: bool = True) -> list[Variable]:
    """`.shared .align 4 .b8 tile[1024], other[16]`, without the closing semicolon."""
    line, space = tokens.peek().line, tokens.take()
    type_, length, align = read_type(tokens)
    like = Variable("", space[1:], type_, length, align, line, linkage=linkage, vector_length=length)
    variables = _read_declarator(tokens, like)
    while several and tokens.accept(","):
        variables += _read_declarator(tokens, like)
    return variables
