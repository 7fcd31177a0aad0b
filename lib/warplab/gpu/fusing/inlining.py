"""Writes an instruction into a larger function, by the very formula that its own handler is made from."""

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

from llvmlite import ir

from warplab.gpu.codegen.handlers import Recipe
from warplab.gpu.codegen.lanes import Lanes, constant
from warplab.gpu.codegen.opcode import Opcode
from warplab.gpu.codegen.operation import Operation
from warplab.gpu.loading.program import Program
from warplab.ptx_reader.types import Type

# How an op joins a segment: by a call of its handler; for a group of lanes; or also for one lane that stands for all.
CALLED, IN_GROUPS, ANY_WIDTH = range(3)

# LLVM may work these out itself when it can, and a float64's NaN has a payload that its choices decide.
_LIBRARY = ("llvm.sin.", "llvm.cos.", "llvm.exp", "llvm.log")
_MOVES = ("mov", "selp", "setp")


class _NeedsAHandler(Exception):
    pass


class Inlined(Operation):
    def __init__(
        self,
        recipe: Recipe,
        builder: ir.IRBuilder,
        rows: Sequence[int],
        read: Callable[[int, Type], Lanes],
        write: Callable[[int, Lanes], None],
    ) -> None:
        Opcode.__init__(self, recipe.opcode, 0)
        self.shape, self.slot_types, self.builder = recipe.shape, {}, builder
        self._rows, self._read, self._write = rows, read, write

    def _read_slot(self, position: int, type_: Type) -> Lanes:
        return self._read(self._rows[position], type_)

    def _write_slot(self, position: int, value: Lanes) -> None:
        self._write(self._rows[position], value)

    def row(self, row: int, type_: Type) -> Lanes:
        return self._read(row, type_)

    def set_row(self, row: int, value: Lanes) -> None:
        self._write(row, value)

    def round(self, mode: str | None) -> None:
        if mode not in (None, "rn"):
            raise _NeedsAHandler

    def per_lane(self, type_: Type, values: Sequence[int]) -> NoReturn:
        raise _NeedsAHandler

    @property
    def running(self) -> NoReturn:
        raise _NeedsAHandler


@functools.cache
def _try_out(recipe: Recipe) -> int:
    module, own_rows = ir.Module(), list[int]()
    builder = ir.IRBuilder(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "trial").append_basic_block())

    def read(row: int, type_: Type) -> Lanes:
        own_rows.append(row)
        return constant(builder, type_, [0])

    operation = Inlined(recipe, builder, [0] * sum(map(len, recipe.shape)), read, lambda *_: None)
    if any(type_.name == "f64" for type_ in operation.types) and operation.name not in _MOVES:
        return CALLED
    try:
        recipe.write(operation)
    except _NeedsAHandler:
        return CALLED
    if any(name.startswith(_LIBRARY) for name in module.globals):
        return CALLED
    return IN_GROUPS if any(own_rows) else ANY_WIDTH  # a carry is no operand, and each lane has its own


def fusibility(program: Program, pc: int) -> int:
    recipe = program.recipes[pc]
    return _try_out(recipe) if recipe and program.is_lanewise[pc] else CALLED
