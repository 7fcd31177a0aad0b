"""Loads and stores that move several lanes' data at once, where their addresses allow."""

import functools
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager

from llvmlite import ir

from warplab.gpu.codegen.handlers import QUICKER
from warplab.gpu.codegen.lanes import I32, I64, Lanes, constant, end_to_end, splat
from warplab.gpu.codegen.operation import GROUP, Operation
from warplab.gpu.core.layout import SET
from warplab.gpu.instructions.memory import write_load, write_packed, write_packed_load, write_store
from warplab.ptx_reader.types import U32, U64, integer


class _Access:
    def __init__(self, op: Operation) -> None:
        self.op, self.builder, self.type, self.count = op, op.builder, integer(op.type.bits), len(op.shape[0])
        self.data, self.offsets, self.map = op.arguments[:3]
        self.all_set = int.from_bytes(bytes([SET] * op.type.size))

    def pointer(self, base: ir.Value, offset: ir.Value, elements: int) -> ir.Value:
        return self.op.pointer(base, offset, ir.VectorType(ir.IntType(self.type.bits), elements))

    def load(self, base: ir.Value, offset: ir.Value, elements: int) -> Lanes:
        return Lanes(self.builder, self.builder.load(self.pointer(base, offset, elements), align=1), self.type)

    def offset(self, lane: int) -> ir.Value:
        """Of a lane among those that values have."""
        offsets = self.op.load_lanes(self.offsets, I32(4 * lane), U32, width=1)
        return self.builder.extract_element(offsets.value, I32(0))

    def are_spaced(self, size: int) -> ir.Value:
        """Whether each lane's offset is that of the one before, plus this."""
        offsets, lanes = self.op.load_lanes(self.offsets, I32(0), U32), range(self.op.width)
        firsts = offsets.shuffled(lane // GROUP * GROUP for lane in lanes)
        spaced = firsts + constant(self.builder, U32, [size * (lane % GROUP) for lane in lanes])
        return self.builder.icmp_unsigned("==", offsets.ne(spaced).as_mask(), I64(0))

    def gather(self, base: ir.Value, first: int = 0) -> Lanes:
        """The elements of a group of lanes, lane after lane."""
        return end_to_end([self.load(base, self.offset(first + lane), self.count) for lane in range(GROUP)])

    def if_any_is_unset(self, states: list[Lanes]) -> AbstractContextManager[object]:
        differences = functools.reduce(operator.or_, (part ^ self.all_set for part in states))
        return self.builder.if_then(self.builder.icmp_unsigned("!=", differences.ne(0).as_mask(), I64(0)), likely=False)

    def if_mapped(self) -> AbstractContextManager[object]:
        return self.builder.if_then(self.builder.icmp_unsigned("!=", self.map, I64(0)))


def _load_widely(op: Operation) -> None:
    """A lane that does not run has the offset 0, which is inside the array too."""
    access, builder = _Access(op), op.builder

    def load(fetch: Callable[[ir.Value], Lanes]) -> None:
        def elements(base: ir.Value) -> list[Lanes]:
            values = fetch(base)
            return [values.shuffled(range(at, GROUP * access.count, access.count)) for at in range(access.count)]

        op.write(0, [value.view(op.type) for value in elements(access.data)])
        with access.if_mapped(), access.if_any_is_unset([fetch(access.map)]):
            for state in elements(access.map):
                op.report(state.ne(access.all_set), shift=32)

    with op.each_group(), builder.if_else(access.are_spaced(access.count * op.type.size)) as (in_a_row, otherwise):
        with in_a_row:
            load(lambda base: access.load(base, access.offset(0), GROUP * access.count))
        with otherwise, builder.if_else(access.are_spaced(0)) as (at_one_place, scattered):
            with at_one_place:
                load(
                    lambda base: access.load(base, access.offset(0), access.count).shuffled(
                        [*range(access.count)] * GROUP
                    )
                )
            with scattered:
                load(access.gather)


def _store_widely(op: Operation) -> None:
    access, builder = _Access(op), op.builder

    def store(values: Lanes) -> Lanes:
        """From the first lane's offset on. Returns which elements change."""
        offset, count = access.offset(0), values.value.type.count
        changes = access.load(access.data, offset, count).ne(values)
        builder.store(values.value, access.pointer(access.data, offset, count), align=1)
        with access.if_mapped():
            builder.store(values.like(access.all_set).value, access.pointer(access.map, offset, count), align=1)
        return changes

    def lane_by_lane() -> None:
        with op.each_lane():
            changes = store(end_to_end([value.bits for value in op.read_vector(0, op.type)]))
            op.report(splat(builder, changes.as_mask(), U64, 1).ne(0))

    if access.count > 1:
        lane_by_lane()
        return
    with builder.if_else(builder.and_(op.are_all_running, access.are_spaced(op.type.size))) as (in_rows, otherwise):
        with in_rows, op.each_group():
            op.report(store(op.read(0, op.type).bits))
        with otherwise:
            lane_by_lane()


def _load_quickly(op: Operation) -> None:
    op.twice(lambda: _load_widely(op))


def _load_packed(op: Operation) -> None:
    access, firsts = _Access(op), range(0, 32, GROUP)
    op.twice(lambda: write_packed(op, [access.gather(access.data, first) for first in firsts]))
    with access.if_mapped(), access.if_any_is_unset([access.gather(access.map, at) for at in firsts]), op.each_lane():
        states = access.load(access.map, access.offset(0), access.count)
        op.report(splat(op.builder, states.ne(access.all_set).as_mask(), U64, 1).ne(0), shift=32)


QUICKER.update({write_load: _load_quickly, write_packed_load: _load_packed, write_store: _store_widely})
