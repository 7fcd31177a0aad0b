"""A program's values as Python's, by the types in CUDA's own headers."""

import functools
import runpy
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

TYPES_FILE = "cuda_types.py"  # in the toolkit
Structure = SimpleNamespace


class HostBytes(Protocol):
    def read(self, address: int, size: int) -> np.ndarray: ...

    def write(self, address: int, data: np.ndarray) -> None: ...


class Name(str):
    """Of a value of an enum."""

    number: int


class Ref(int):
    """A pointer, or a handle."""

    values: "Values"
    kind: Any

    def to(self, c_type: str) -> "Ref":
        kind = self.values.ffi.typeof(f"{c_type} *")
        return self.values.plain(int(self), kind)

    def field(self, name: str) -> "Ref":
        found = dict(self.kind.item.fields)[name]
        return self.values.plain(self + found.offset, self.values.ffi.typeof(self.values.ffi.getctype(found.type, "*")))

    def raw(self, count: int = 1) -> np.ndarray:
        return self.values.memory.read(self, count * self.values.ffi.sizeof(self.kind.item)).copy()

    def all(self, count: int) -> list[Any]:
        items = self.values.ffi.from_buffer(self.kind, self.raw(count)) if count else []
        return [self.values.plain(items[index], self.kind.item) for index in range(count)]

    def get(self) -> Any:
        return self.all(1)[0]

    def set(self, *items: Any) -> None:
        """It and those after it. A structure is given as a dict, and the fields that it leaves out are zeros."""
        ffi, kind = self.values.ffi, self.kind.item
        data = ffi.new(ffi.getctype(kind, "[]"), [self.values.typed(item, kind) for item in items])
        self.values.memory.write(self, np.frombuffer(ffi.buffer(data), np.uint8))

    def set_if_given(self, *items: Any) -> None:
        if self:
            self.set(*items)


@functools.cache
def _types_in(toolkit: Path) -> Any:
    return runpy.run_path(str(toolkit / TYPES_FILE))["ffi"]


class Values:
    def __init__(self, toolkit: Path, memory: HostBytes) -> None:
        self.ffi, self.memory = _types_in(toolkit), memory

    def number(self, name: str) -> int:
        return self.ffi.integer_const(name)

    def arguments(self, call: str, data: bytes) -> list[Any]:
        arguments = self.ffi.from_buffer(f"struct {call}_call *", data)[0]
        return [
            value
            for name, value in vars(self.plain(arguments, self.ffi.typeof(arguments))).items()
            if name != "nothing"
        ]

    def plain(self, value: Any, kind: Any) -> Any:
        match kind.kind:
            case "pointer" | "function":
                pointer = Ref(self.ffi.cast("uintptr_t", value))
                pointer.values, pointer.kind = self, kind
                return pointer
            case "struct" | "union":
                return Structure(**{name: self.plain(getattr(value, name), field.type) for name, field in kind.fields})
            case "array":
                return [self.plain(item, kind.item) for item in value]
            case "enum":
                name = Name(kind.elements.get(value, value))
                name.number = value
                return name
        return value

    def typed(self, value: Any, kind: Any) -> Any:
        if kind.kind in ("pointer", "function"):
            return self.ffi.cast(kind, value)
        if kind.kind in ("struct", "union"):
            given = value if isinstance(value, Mapping) else vars(value)
            return {name: self.typed(given[name], field.type) for name, field in kind.fields if name in given}
        return kind.relements[value] if kind.kind == "enum" and isinstance(value, str) else value
