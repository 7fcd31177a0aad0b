"""Names inside a function. Braces nest, and inline assembly reuses the same names in each pair."""

from __future__ import annotations

import re
from collections.abc import Iterator

from warplab.ptx_reader.syntax import Register, Vector
from warplab.ptx_reader.types import Type

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
COMPONENTS = {name: index for names in ("xyzw", "rgba") for index, name in enumerate(names)}


class Scope:
    def __init__(self, suffix: str, parent: Scope | None = None) -> None:
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self._suffix = suffix
        self._registers: dict[str, Register | Vector] = {}
        self._ranges: dict[str, tuple[Type, int, int]] = {}  # %r<100> is not spelt out
        self._symbols: set[str] = set()

    def _chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def declare_register(self, name: str, type_: Type) -> Register:
        register = self._registers[name] = Register(name + self._suffix, type_)
        return register

    def declare_registers(self, name: str, type_: Type, length: int, count: int | None) -> None:
        """One register or vector, or `count` of them whose names end in their numbers."""
        if count is not None:
            self._ranges[name] = type_, length, count
        elif length > 1:
            items = (Register(f"{name}.{index}{self._suffix}", type_) for index in range(length))
            self._registers[name] = Vector(tuple(items))
        else:
            self.declare_register(name, type_)

    def declare_symbol(self, name: str) -> str | None:
        """The label's or variable's unique name, or None if this scope already has it."""
        if name in self._symbols:
            return None
        self._symbols.add(name)
        return name + self._suffix

    def symbol(self, name: str) -> str:
        return next((name + scope._suffix for scope in self._chain() if name in scope._symbols), name)

    def register(self, name: str) -> Register | Vector | None:
        stem, _, component = name.partition(".")
        for scope in self._chain():
            if stem not in scope._registers and (match := _NUMBERED.fullmatch(stem)) and match[1] in scope._ranges:
                type_, length, count = scope._ranges[match[1]]
                if int(match[2]) < count:
                    scope.declare_registers(stem, type_, length, None)
            if found := scope._registers.get(stem):
                return _component(found, component) if component else found
        return None


def _component(vector: Register | Vector, name: str) -> Register | None:
    if isinstance(vector, Vector) and COMPONENTS.get(name, 4) < len(vector.items):
        item = vector.items[COMPONENTS[name]]
        assert isinstance(item, Register)
        return item
    return None
