"""Turns Python values into the arguments of a kernel written in CUDA C++ or PTX."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warplab.ptx_reader.names import plain_name
from warplab.ptx_reader.syntax import Function, Variable
from warplab.ptx_reader.types import U64, integer

_C_TYPES = {
    "float": "f4",
    "double": "f8",
    "half": "f2",
    "__half": "f2",
    "short": "i2",
    "int": "i4",
    "": "i4",  # a bare `unsigned`
    "long": "i8",
    "long long": "i8",
    "size_t": "i8",
    **{f"{sign}int{bits}_t": f"i{bits // 8}" for sign in ("", "u") for bits in (16, 32, 64)},
}
_QUALIFIERS = re.compile(r"\b(?:const|volatile|unsigned|signed|__restrict__|__restrict|__grid_constant__)\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DECLARATOR = re.compile(r"([\w\s:]*?)\s*(\**)\s*\b(\w+)\s*(\[\s*\w*\s*\])?")


class Misfit(ValueError):
    pass


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: Variable
    is_pointer: bool | None = None  # None where the source does not say
    dtype: np.dtype | None = None  # of the value, or of what it points to; signedness is not kept

    def check_array(self, dtype: np.dtype) -> None:
        if self.is_pointer is False or self.variable.size != 8 or self.variable.type.kind == "float":
            raise Misfit(f"`{self.name}` is a number, and was given an array.")
        if self.dtype and (dtype.kind.replace("u", "i"), dtype.itemsize) != (
            self.dtype.kind,
            self.dtype.itemsize,
        ):
            raise Misfit(f"`{self.name}` points to {self.dtype} and was given {dtype}. A GPU would misread its bytes.")

    def pack(self, value: Any) -> bytes:
        size, type_ = self.variable.size, self.variable.type
        if isinstance(value, np.void):  # a struct
            if value.nbytes != size:
                raise Misfit(
                    f"`{self.name}` takes {size} bytes, and was given a structure of {value.nbytes}. "
                    "NumPy pads one as C++ does only with np.dtype(..., align=True)."
                )
            return value.tobytes()
        if value is None and size == 8 and self.is_pointer is not False:
            return bytes(size)
        if self.is_pointer or not isinstance(value, int | float | np.integer | np.floating | np.bool_):
            wanted = "an array" if self.is_pointer else "an array or a number" if size == 8 else "a number"
            raise Misfit(f"`{self.name}` must be {wanted}, and was given {type(value).__name__}.")
        is_float = isinstance(value, float | np.floating)
        if self.dtype.kind == "f" if self.dtype else type_.kind == "float" or (is_float and type_.kind == "bits"):
            if size not in (2, 4, 8):
                raise Misfit(f"`{self.name}` takes {size} bytes, so it cannot be given a number.")
            return np.array(value, f"f{size}").tobytes()
        if is_float or not -(2 ** (8 * size - 1)) <= int(value) < 2 ** (8 * size):
            raise Misfit(f"`{self.name}` is a {8 * size}-bit integer, and was given {value!r}.")
        return (int(value) % 2 ** (8 * size)).to_bytes(size, "little")


def _declared(text: str, variable: Variable, position: int) -> Parameter:
    match = _DECLARATOR.fullmatch(_QUALIFIERS.sub("", text).strip())
    if match is None:
        return Parameter(f"argument_{position}", variable)
    base, depth = " ".join(match[1].split()), len(match[2]) + bool(match[4])
    dtype = np.dtype(_C_TYPES[base]) if base in _C_TYPES and depth <= 1 else None
    return Parameter(match[3], variable, True if depth else False if dtype else None, dtype)


def host_parameters(text: str) -> list[Parameter]:
    """Of a host function, which only its source describes."""
    parameters = []
    for position, part in enumerate(text.split(",") if text.strip() not in ("", "void") else (), 1):
        found = _declared(part, Variable("", "param", U64, 1, 8, 0), position)
        if found.is_pointer is None:
            raise Misfit(
                f"Python can pass only pointers and plain numbers, such as int or float, not `{part.strip()}`."
            )
        size = 8 if found.is_pointer or not found.dtype else found.dtype.itemsize
        parameters.append(replace(found, variable=replace(found.variable, type=integer(8 * size))))
    return parameters


def parameters_of(kernel: Function, name: str, c_source: str | None) -> list[Parameter]:
    """PTX keeps neither names nor what a pointer points to, so those come from a plain C signature."""
    variables = [item for item in kernel.parameters if isinstance(item, Variable)]
    if c_source is None:
        return [Parameter(plain_name(variable.name)[-200:], variable) for variable in variables]
    pattern = rf"__global__[^;{{}}]*?\b{re.escape(name.partition('<')[0])}\s*\(([^()]*)\)\s*\{{"
    signatures = re.findall(pattern, _COMMENT.sub("", c_source))
    texts = signatures[0].split(",") if len(signatures) == 1 else []
    if len(texts) != len(variables):
        texts = [""] * len(variables)
    return [
        _declared(text, variable, position)
        for position, (text, variable) in enumerate(zip(texts, variables, strict=True), 1)
    ]
