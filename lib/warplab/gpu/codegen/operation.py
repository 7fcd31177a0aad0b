"""One handler while it is being written: its operands, and the lanes it runs for."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from warplab.gpu.codegen.lanes import I32, I64, Lanes, constant, element_type, splat
from warplab.gpu.codegen.opcode import Opcode
from warplab.gpu.core.layout import ALL_LANES
from warplab.gpu.core.vectors import store_lanes
from warplab.ptx_reader.types import PRED, U32, U64, Type, integer

# The arguments of fesetround in glibc's <fenv.h>.
_ROUNDING_MODES = {
    "x86_64": {"rm": 0x400, "rp": 0x800, "rz": 0xC00},
    "aarch64": {"rm": 0x800000, "rp": 0x400000, "rz": 0xC00000},
}
GROUP = 8  # lanes, whose words fill one of the processor's vector registers
_ARGUMENTS = 7  # registers, operands and lanes, then whatever the handler's step passes


class Slot(NamedTuple):
    """What a handler must know of a scalar operand."""

    bits: int  # of the register; 0 for a constant, or for a result that is thrown away
    negated: bool = False


Shape = tuple[tuple[Slot, ...], ...]  # the slots of each operand: several for a vector


class Operation(Opcode):
    def __init__(self, opcode: str, line: int, shape: Shape, name: str) -> None:
        super().__init__(opcode, line)
        self.shape = shape
        self.slot_types: dict[int, Type] = {}
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(I64, [I64] * _ARGUMENTS), name)
        self._prologue = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._registers, self._operands, self._mask, *self.arguments = function.args
        self._lane: ir.Value | None = None  # the first of those that values have, if that is not all 32
        self.width = 32
        self._rounds = False
        self._result = self._prologue.alloca(I64)
        self._prologue.store(I64(0), self._result)

    def close(self) -> None:
        self._prologue.branch(self._prologue.function.blocks[1])
        if self._rounds:
            self._set_rounding(self.builder, 0)
        self.builder.ret(self.builder.load(self._result))

    def round(self, mode: str | None) -> None:
        """Makes the processor round all of this handler's arithmetic in one of PTX's modes."""
        if mode not in (None, "rn"):
            if platform.machine() not in _ROUNDING_MODES:
                raise self.unsupported()
            self._set_rounding(self._prologue, _ROUNDING_MODES[platform.machine()][mode])
            self._rounds = True

    def _set_rounding(self, builder: ir.IRBuilder, mode: int) -> None:
        known = self.module.globals.get("fesetround")
        builder.call(known or ir.Function(self.module, ir.FunctionType(I32, [I32]), "fesetround"), [I32(mode)])

    def pointer(self, base: ir.Value, offset: ir.Value, pointee: ir.Type) -> ir.Value:
        address = self.builder.add(base, self.builder.zext(offset, I64))
        return self.builder.inttoptr(address, pointee.as_pointer())

    def per_lane(self, type_: Type, values: Sequence[int]) -> Lanes:
        return constant(self.builder, type_, values)

    @property
    def lane_numbers(self) -> Lanes:
        return self.per_lane(U32, range(32))

    @property
    def running(self) -> Lanes:
        return self._flags(self.builder.trunc(self._mask, I32))

    @property
    def are_all_running(self) -> ir.Value:
        return self.builder.icmp_unsigned("==", self._mask, I64(ALL_LANES))

    def _flags(self, word: ir.Value) -> Lanes:
        builder = self.builder
        if self._lane is not None:
            word = builder.trunc(builder.lshr(word, builder.trunc(self._lane, I32)), ir.IntType(self.width))
        return Lanes(builder, builder.bitcast(word, ir.VectorType(ir.IntType(1), self.width)), PRED)

    def argument(self, position: int) -> Lanes:
        return splat(self.builder, self.arguments[position], U64, self.width)

    def report(self, lanes: Lanes, shift: int = 0) -> None:
        """Adds the lanes where a predicate holds to the mask that the handler returns."""
        builder = self.builder
        mask = lanes.as_mask()
        mask = builder.and_(mask if self._lane is None else builder.shl(mask, self._lane), self._mask)
        builder.store(builder.or_(builder.load(self._result), builder.shl(mask, I64(shift))), self._result)

    @contextmanager
    def all_lanes(self) -> Iterator[None]:
        """Inside, every lane counts as running."""
        mask, self._mask = self._mask, I64(ALL_LANES)
        yield
        self._mask = mask

    def twice(self, write: Callable[[], None]) -> None:
        """Writes code for a whole warp, which needs no masks, and the same again for a part of one."""
        with self.builder.if_else(self.are_all_running) as (whole, partial):
            with whole, self.all_lanes():
                write()
            with partial:
                write()

    @contextmanager
    def each_lane(self) -> Iterator[None]:
        """Inside, values have one lane, and the code runs for each running lane in turn."""
        builder, before = self.builder, self.builder.block
        loop, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        remaining = builder.phi(I64)
        self._lane, self.width = builder.cttz(remaining, ir.IntType(1)(0)), 1
        yield
        self._lane, self.width = None, 32
        rest = builder.and_(remaining, builder.sub(remaining, I64(1)))
        remaining.add_incoming(self._mask, before)
        remaining.add_incoming(rest, builder.block)
        builder.cbranch(builder.icmp_unsigned("==", rest, I64(0)), after, loop)
        builder.position_at_end(after)

    @contextmanager
    def each_group(self) -> Iterator[None]:
        """Inside, values have GROUP lanes, and the code runs for each group that has a running lane."""
        builder, before = self.builder, self.builder.block
        loop, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        self._lane = first = builder.phi(I64)
        self.width = GROUP
        if isinstance(self._mask, ir.Constant):
            yield
        else:
            with builder.if_then(builder.icmp_unsigned("!=", self.running.as_mask(), I64(0))):
                yield
        self._lane, self.width, following = None, 32, builder.add(first, I64(GROUP))
        first.add_incoming(I64(0), before)
        first.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_unsigned("==", following, I64(32)), after, loop)
        builder.position_at_end(after)

    @contextmanager
    def repeating(self, count: int, carried: list[Lanes]) -> Iterator[ir.Value]:
        """A loop, which gives its counter. What the body leaves in `carried` is there for the next turn."""
        builder, before = self.builder, self.builder.block
        loop, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        starts = [I32(0), *(item.value for item in carried)]
        counter, *values = phis = [builder.phi(start.type) for start in starts]
        carried[:] = (Lanes(builder, value, item.type) for value, item in zip(values, carried, strict=True))
        yield counter
        ends = [builder.add(counter, I32(1)), *(item.value for item in carried)]
        for phi, start, end in zip(phis, starts, ends, strict=True):
            phi.add_incoming(start, before)
            phi.add_incoming(end, builder.block)
        builder.cbranch(builder.icmp_unsigned("==", ends[0], I32(count)), after, loop)
        builder.position_at_end(after)

    def in_memory(self, value: Lanes) -> ir.Value:
        """The address of a copy."""
        place = self._prologue.alloca(value.value.type)
        place.align = 32
        self.builder.store(value.value, place, align=32)
        return self.builder.ptrtoint(place, I64)

    def _lanes_pointer(self, base: ir.Value, offset: ir.Value, type_: Type, width: int = 0) -> ir.Value:
        if self._lane is not None:
            base = self.builder.add(base, self.builder.mul(self._lane, I64(type_.size)))
        return self.pointer(base, offset, ir.VectorType(element_type(type_), width or self.width))

    def load_lanes(self, base: ir.Value, offset: ir.Value, type_: Type, width: int = 0) -> Lanes:
        if type_ == PRED:
            return self._flags(self.builder.load(self.pointer(base, offset, I32)))
        return Lanes(self.builder, self.builder.load(self._lanes_pointer(base, offset, type_, width), align=4), type_)

    def word_pointers(self, row: ir.Value) -> list[ir.Value]:
        """To each lane's word of a row, or only to the current lane's inside `each_lane`."""
        lanes = map(I64, range(32)) if self._lane is None else [self._lane]
        return [self.pointer(row, self.builder.mul(lane, I64(4)), I32) for lane in lanes]

    def _store_lanes(self, base: ir.Value, offset: ir.Value, value: Lanes) -> None:
        builder = self.builder
        if value.type == PRED:
            word, lane = self.pointer(base, offset, I32), self._lane or I64(0)
            changing = builder.and_(self._mask, builder.shl(I64(2**self.width - 1), lane))
            old = builder.zext(builder.load(word), I64)
            flips = builder.and_(builder.xor(old, builder.shl(value.as_mask(), lane)), changing)
            builder.store(builder.trunc(builder.xor(old, flips), I32), word)
            return
        if self.width == 1 or isinstance(self._mask, ir.Constant):
            builder.store(value.value, self._lanes_pointer(base, offset, value.type), align=4)
        else:
            pointer = self._lanes_pointer(base, offset, value.bits.type)
            store_lanes(builder, pointer, value.bits.value, builder.lshr(self._mask, self._lane or I64(0)))

    def row(self, row: int, type_: Type) -> Lanes:
        return self.load_lanes(self._registers, I32(row), type_)

    def set_row(self, row: int, value: Lanes) -> None:
        self._store_lanes(self._registers, I32(row), value)

    def _slots(self, operand: int, count: int | None = None) -> list[tuple[int, Slot]]:
        if operand >= len(self.shape) or count not in (None, len(self.shape[operand])):
            raise self.bad_operands()
        return list(enumerate(self.shape[operand], sum(map(len, self.shape[:operand]))))

    def _row_of(self, position: int) -> ir.Value:
        return self.builder.load(self.pointer(self._operands, I32(4 * position), I32))

    def _read_slot(self, position: int, type_: Type) -> Lanes:
        return self.load_lanes(self._registers, self._row_of(position), type_)

    def _write_slot(self, position: int, value: Lanes) -> None:
        self._store_lanes(self._registers, self._row_of(position), value)

    def _storage(self, slot: Slot, type_: Type) -> Type:
        """Registers narrower than 32 bits are kept in 32. A register may be wider than the type."""
        bits = slot.bits or type_.bits
        if bits < type_.bits or (bits == 1) != (type_ == PRED):
            raise self.bad_operands()
        return PRED if type_ == PRED else integer(max(32, bits))

    def read_vector(self, operand: int, type_: Type, count: int | None = None) -> list[Lanes]:
        values = []
        for position, slot in self._slots(operand, count):
            self.slot_types[position] = type_
            value = self._read_slot(position, self._storage(slot, type_))
            if type_ != PRED:
                value = value.to(integer(type_.bits)).view(type_)
            values.append(~value if slot.negated else value)
        return values

    def read(self, operand: int, type_: Type) -> Lanes:
        return self.read_vector(operand, type_, 1)[0]

    def write(self, operand: int, values: Sequence[Lanes]) -> None:
        for (position, slot), value in zip(self._slots(operand, len(values)), values, strict=True):
            storage = self._storage(slot, value.type)
            if storage != PRED:
                value = (value if value.type.signed else value.bits).to(storage)
            self._write_slot(position, value)

    def origins(self, operand: int) -> list[Lanes]:
        """For a handler that carries unset values: 0 in the lanes that hold a real one."""
        rows = (self.builder.shl(self._row_of(position), I32(1)) for position, _ in self._slots(operand))
        return [self.load_lanes(self.arguments[0], row, U64) for row in rows]

    def set_origins(self, operand: int, origins: Sequence[Lanes]) -> None:
        for (position, _), origin in zip(self._slots(operand, len(origins)), origins, strict=True):
            self._store_lanes(self.arguments[0], self.builder.shl(self._row_of(position), I32(1)), origin)
