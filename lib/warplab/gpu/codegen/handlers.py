"""Compiles handlers. Each takes some milliseconds, so they are kept on disk."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from warplab.gpu.codegen import machine_code
from warplab.gpu.codegen.operation import Operation, Shape
from warplab.ptx_reader.types import Type

Writer = Callable[[Operation], None]


class Recipe(NamedTuple):
    """All that a handler is made from."""

    write: Writer
    opcode: str
    shape: Shape


@dataclass(frozen=True)
class Handler:
    address: int
    slot_types: dict[int, Type]  # how it reads each slot, which decides how a constant is laid out


# Writers of handlers that give the very same results sooner, and take longer to compile. Hot ops get them.
QUICKER: dict[Writer, Writer] = {}
_handlers: dict[Recipe, Handler] = {}
_library = machine_code.Library()


def compile_handler(recipe: Recipe, line: int) -> Handler:
    if recipe not in _handlers:
        key = f"{recipe.write.__module__}.{recipe.write.__qualname__} {recipe.opcode} {recipe.shape}"
        name = f"warplab_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        if not (stored := machine_code.stored(name)):
            recipe.write(operation := Operation(recipe.opcode, line, recipe.shape, name))
            operation.close()
            stored = machine_code.compiled(operation.module), operation.slot_types
            machine_code.store(name, *stored)
        _handlers[recipe] = Handler(_library.load(name, stored[0]), stored[1])
    return _handlers[recipe]
