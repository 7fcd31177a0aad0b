"""Finds a module's variable by its name, and asks the compiler for its shape and type."""

import re

import numpy as np

from warplab.frontends.c_compiling import compile_to_ptx
from warplab.ptx_reader.names import demangle
from warplab.runtime.errors import CompileError

_DECLARATION = re.compile(r"^\s*(?:\.\w+\s+)*?\.(?:global|const)\s[^=;\[]*?([\w$]+)\s*[=;\[]", re.MULTILINE)
_PROBE = "\ntemplate <class T> __global__ void warplab_probe() {}"
# As the Itanium C++ ABI spells a type in a symbol: the length of each axis, any qualifiers, and then a code.
_MANGLED = re.compile(r"warplab_probeI((?:A\d+_)*)[VK]*(\w+?)Ev?v")
_TYPES = (
    {"b": "?", "c": "i1", "6__half": "f2", "f": "f4", "d": "f8"}
    | {"a": "i1", "s": "i2", "i": "i4", "l": "i8", "x": "i8"}
    | {"h": "u1", "t": "u2", "j": "u4", "m": "u8", "y": "u8"}
)

Layout = tuple[tuple[int, ...], np.dtype]


def full_name(symbol: str) -> str:
    """With its namespaces."""
    parts, rest = [], symbol.removeprefix("_ZN")
    while symbol.startswith("_ZN") and (length := re.match(r"\d+", rest)):
        parts.append(rest[length.end() :][: int(length[0])])
        rest = rest[length.end() + int(length[0]) :]
    return "::".join(parts) or demangle(symbol)


def symbol_of(name: str, ptx: str) -> str:
    """By a pattern, since a real GPU may be given PTX that the virtual one cannot read."""
    own = [symbol for symbol in _DECLARATION.findall(ptx) if not symbol.startswith(("$", "__"))]
    matching = [symbol for symbol in own if name in (symbol, full_name(symbol))]
    if len(matching) != 1:
        problem, names = "several variables" if matching else "no variable", ", ".join(map(full_name, own))
        raise KeyError(f"The module has {problem} named {name!r}. It has: {names or 'none'}.")
    return matching[0]


def declared_type(source: str, name: str, target: int) -> Layout:
    try:
        symbol = compile_to_ptx(source + _PROBE, target, f"warplab_probe<decltype({name})>")[1]
    except CompileError:  # as for one that is local to a function
        symbol = ""
    if not (found := _MANGLED.search(symbol)) or found[2] not in _TYPES:
        raise TypeError(
            f'`{name}` is no plain number, or array of them. Give NumPy\'s type for it: variable("{name}", dtype).'
        )
    return tuple(map(int, re.findall(r"\d+", found[1]))) or (1,), np.dtype(_TYPES[found[2]])


def row_of(dtype: np.dtype, size: int, name: str) -> Layout:
    if not dtype.itemsize or size % dtype.itemsize:
        raise TypeError(f"`{name}` has {size:,} bytes, which is no whole number of {dtype}, at {dtype.itemsize} each.")
    return (size // dtype.itemsize,), dtype
