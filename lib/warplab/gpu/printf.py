"""Formats a kernel's printf."""

import re
import struct
from collections.abc import Callable

MAX_STRING_BYTES = 4096
_MAX_FIELD = 1024
_SPECIFIER = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t)?([diuoxXcsfFeEgGaAp%])")

Reader = Callable[[int, int], bytes]  # (address, size): fewer bytes than asked for where the array ends


def read_string(read: Reader, address: int) -> str:
    return read(address, MAX_STRING_BYTES).partition(b"\0")[0].decode(errors="replace")


def format_printf(read: Reader, format_address: int, arguments: int) -> str:
    """`arguments` points at the values, each aligned to its own size, with floats widened to doubles."""
    position = 0

    def take(code: str) -> int | float:
        nonlocal position
        size = struct.calcsize(code)
        start = position + -position % size
        position = start + size
        return struct.unpack(code, read(arguments + start, size).ljust(size, b"\0"))[0]

    def field(text: str) -> int:
        return max(-_MAX_FIELD, min(_MAX_FIELD, int(take("i") if text == "*" else text or 0)))

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        prefix = f"%{flags}{field(width) or ''}" + ("" if precision is None else f".{max(0, field(precision))}")
        if kind in "aA":
            return (prefix + "s") % float(take("d")).hex()
        if kind in "fFeEgG":
            return (prefix + kind) % take("d")
        if kind in "sp":
            pointer = int(take("Q"))
            return (prefix + "s") % (read_string(read, pointer) if kind == "s" else hex(pointer))
        value = int(take("i" if length in (None, "h", "hh") else "q"))
        if kind == "c":
            return (prefix + "c") % (value % 256)
        bits = {None: 32, "h": 16, "hh": 8}.get(length, 64)
        lowest = -(2 ** (bits - 1)) if kind in "di" else 0
        return (prefix + kind) % ((value - lowest) % 2**bits + lowest)

    return _SPECIFIER.sub(convert, read_string(read, format_address))
