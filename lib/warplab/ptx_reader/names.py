"""From a symbol back to the name that its author wrote."""

import re

_LENGTH = re.compile(r"\d{1,4}")


def plain_name(name: str) -> str:
    """Without the suffix that the parser adds to keep scopes apart."""
    return name.partition("@")[0]


def own_symbol(symbol: str) -> str:
    """Without what -rdc puts before a static one, to tell the files apart."""
    prefix = re.match(r"__nv_static_(\d{1,4})_", symbol)
    return symbol[prefix.end() + int(prefix[1]) + 1 :] if prefix else symbol


def demangle(symbol: str) -> str:
    """The last part of a C++ name: `_Z5scalePf` is `scale`, and its variable `_ZZ5scalePfE4tile` is `tile`."""
    if not (symbol := own_symbol(symbol)).startswith("_Z"):
        return symbol
    if symbol.startswith("_ZZ"):
        tails = re.finditer(r"E(\d{1,4})(?=(\w+)$)", symbol)
        names = (tail[2][: int(tail[1])] for tail in tails if re.fullmatch(r"(_+\d+_?)?", tail[2][int(tail[1]) :]))
        return next(names, symbol)
    name, position = symbol, 3 if symbol[2:3] in ("N", "L") else 2
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        name = symbol[length.end() : position]
        if not symbol.startswith("_ZN"):
            break
    return name
