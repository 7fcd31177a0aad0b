"""Writes a segment as one function.

What all lanes agree on is worked out once. The rest runs in a loop over groups of lanes, and stays in the processor's
registers until a step or a handler has to be called. After any step the function may hand back to the interpreter, so
all that is still needed must then be in memory.
"""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
from llvmlite import ir

from warplab.gpu.codegen import machine_code
from warplab.gpu.codegen.lanes import I32, I64, Lanes, constant
from warplab.gpu.codegen.operation import GROUP, Operation
from warplab.gpu.core import layout
from warplab.gpu.core.layout import ALL_LANES, OUTCOMES, Block, Machine, Op, Warp
from warplab.gpu.core.records import Record
from warplab.gpu.fusing.inlining import ANY_WIDTH, CALLED, Inlined, fusibility
from warplab.gpu.fusing.segments import Segments
from warplab.ptx_reader.types import PRED, Type

_numbers = itertools.count()
_CALLEE = ir.FunctionType(I64, [I64] * 5).as_pointer()


class SegmentWriter(Operation):
    """Its function takes a step's arguments, and returns OUTCOMES times the ops that it has done, plus an outcome."""

    def __init__(self, segments: Segments, ops: range, needs_all_lanes: bool, speculates: bool) -> None:
        """If it `speculates` on `segments.uniform` and is wrong, the function does no ops."""
        self._segments, self._program, self._ops = segments, segments.program, ops
        self._uniform = segments.uniform | segments.invariant if speculates else segments.invariant
        self._name, self.module, self._lane, self.width = f"warplab_segment_{next(_numbers)}", ir.Module(), None, 32
        function = ir.Function(self.module, _CALLEE.pointee, self._name)
        self._machine, self._block, warp, self._first_op, lanes = function.args
        self._warp, self._mask = warp, I64(ALL_LANES) if needs_all_lanes else lanes
        self.builder = self._entry = ir.IRBuilder(function.append_basic_block())
        self._registers = self._field(warp, Warp, "registers")
        self._leader = I64(0) if needs_all_lanes else self._entry.cttz(lanes, ir.IntType(1)(1))
        self._doubts: list[ir.Value] = []
        self._start = function.append_basic_block()
        self.builder = ir.IRBuilder(self._start)
        self._scalars: dict[int, Lanes] = {}  # by row
        self._vectors: dict[int, Lanes] = {}  # of the group in hand
        self._written: set[int] = set()
        self._unsaved: set[int] = set()
        self._exits: dict[frozenset[tuple[int, int]], ir.PhiInstr] = {}
        self._loop: ExitStack | None = None
        self._before_loop = self.builder

    # Records

    def _place(self, record: ir.Value, kind: type[Record], name: str, index: int = 0) -> ir.Value:
        return self.pointer(record, I32(index * kind.dtype.itemsize + kind.offset_of(name)), I64)

    def _field(self, record: ir.Value, kind: type[Record], name: str, index: int = 0) -> ir.Value:
        return self.builder.load(self._place(record, kind, name, index))

    # Registers

    def _is_scalar(self, row: int) -> bool:
        return row in self._scalars or (row in self._uniform and row not in self._written)

    def _first_value(self, row: int, type_: Type) -> Lanes:
        """As the leading lane has it at the function's start."""
        entry, state = self._entry, (self.builder, self._lane, self.width)
        if self._segments.flow.is_constant(row):
            value = self._program.registers[row : row + 8].view(np.uint64)[0]
            return constant(entry, type_, [int(value)])
        self.builder, self._lane, self.width = entry, self._leader, 1
        value = self.load_lanes(self._registers, I32(row), type_)
        if row not in self._segments.invariant:
            self._lane, self.width = None, 32
            self._doubts.append(
                self.load_lanes(self._registers, I32(row), type_).ne(value.shuffled([0] * 32)).as_mask()
            )
        self.builder, self._lane, self.width = state
        return value

    def _scalar(self, row: int, type_: Type) -> Lanes:
        if row not in self._scalars or self._scalars[row].type.bits != type_.bits:
            self._scalars[row] = self._first_value(row, type_)
        return Lanes(self._before_loop if self._loop else self.builder, self._scalars[row].value, type_)

    def _vector(self, row: int, type_: Type) -> Lanes:
        if row in self._vectors:
            return Lanes(self.builder, self._vectors[row].value, type_)
        if row in self._scalars or (row in self._segments.invariant and row not in self._written):
            spread = self._scalar(row, type_).shuffled([0] * GROUP)
            self._vectors[row] = Lanes(self.builder, spread.value, type_)
        else:
            self._vectors[row] = self.load_lanes(self._registers, I32(row), type_)
        return self._vectors[row]

    def _enter_loop(self) -> None:
        """Scalars go on being written before it."""
        if not self._loop:
            self._before_loop, self._loop = ir.IRBuilder(self.builder.block), ExitStack()
            self._loop.enter_context(self.each_group())
            self._before_loop.position_before(self._before_loop.block.terminator)

    def _save(self, rows: Iterable[int]) -> None:
        """Ends the loop too, and so forgets all other vectors."""
        for row in sorted(self._unsaved.intersection(rows)):
            self._enter_loop()
            value = self._vectors.get(row) or self._vector(row, self._scalars[row].type)
            self._store_lanes(self._registers, I32(row), value)
            self._unsaved.remove(row)
        if self._loop:
            self._loop.close()
        self._unsaved.intersection_update(self._scalars)
        self._loop, self._vectors = None, {}

    def _needed_after(self, pc: int) -> set[int]:
        """Of the rows that are not yet in memory."""
        undecided, needed = set(self._unsaved), set[int]()
        for later in range(pc + 1, self._ops.stop):
            needed.update(undecided.intersection(self._segments.reads(later)))
            undecided.difference_update(needed, self._segments.flow.results[later])
            if not undecided:
                break
        fixed = {row for row in self._unsaved if row < layout.FIRST_FREE_ROW}  # the core reads those unannounced
        return needed | fixed | undecided & self._segments.lasting

    # Ops

    def _inline(self, pc: int, is_scalar: bool) -> None:
        op, results = self._program.ops[pc], list[tuple[int, Lanes]]()
        if not is_scalar:
            self._enter_loop()
        read = self._scalar if is_scalar else self._vector
        builder = self._before_loop if is_scalar and self._loop else self.builder
        recipe = self._program.recipes[pc]
        assert recipe
        recipe.write(Inlined(recipe, builder, op["operands"].tolist(), read, lambda *result: results.append(result)))
        if guard := int(op["guard"]):
            self._count_lanes(pc, passes := ~read(guard, PRED) if op["flip"] else read(guard, PRED))
            results = [(row, passes.where(value, read(row, value.type))) for row, value in results]
        for row, value in results:
            self._forget(row)
            (self._scalars if is_scalar else self._vectors)[row] = value
            self._unsaved.add(row)

    def _forget(self, row: int) -> None:
        self._scalars.pop(row, None), self._vectors.pop(row, None)
        self._unsaved.discard(row)
        self._written.add(row)

    def _count_lanes(self, pc: int, passing: Lanes) -> None:
        outer, self.builder = self.builder, passing.builder
        if passing.value.type.count == 1:
            lanes = self.builder.mul(passing.as_mask(), self._mask)
        else:
            lanes = (passing & self.running).as_mask()
        self._add_lanes(pc, lanes)
        self.builder = outer

    def _add_lanes(self, pc: int, lanes: ir.Value) -> None:
        count = self._place(self._first_op, Op, "lanes", pc - self._ops.start)
        self.builder.store(self.builder.add(self.builder.load(count), self.builder.ctpop(lanes)), count)

    def _exit(self, pc: int) -> ir.PhiInstr:
        """A block that saves the scalars, and returns its phi."""
        rows = self._needed_after(pc)
        if (key := frozenset((row, id(self._scalars[row].value)) for row in rows)) not in self._exits:
            state = self.builder, set(self._unsaved)
            self.builder = ir.IRBuilder(self.builder.append_basic_block())
            self._exits[key] = self.builder.phi(I64)
            self._save(rows)
            self.builder.ret(self._exits[key])
            self.builder, self._unsaved = state
        return self._exits[key]

    def _call(self, pc: int) -> None:
        op, index, is_step = self._program.ops[pc], pc - self._ops.start, self._program.ops["kind"][pc] == layout.STEP
        results, needed = self._segments.flow.results[pc], self._needed_after(pc)
        fixed = {row for row in needed if is_step and row < layout.FIRST_FREE_ROW}
        self._save({*self._segments.reads(pc), *fixed, *needed.difference(self._scalars, results)})
        for row in results:
            self._forget(row)
        builder, lanes = self.builder, self._mask
        own = builder.add(self._first_op, I64(index * Op.dtype.itemsize))
        if op["guard"]:
            word = builder.load(self.pointer(self._registers, I32(int(op["guard"])), I32))
            lanes = builder.and_(lanes, builder.zext(builder.xor(word, I32(int(op["flip"]))), I64))
            self._add_lanes(pc, lanes)
        if not is_step:
            handler = builder.inttoptr(self._field(own, Op, "handler"), _CALLEE)
            builder.call(handler, [self._registers, builder.add(own, I64(layout.OPERANDS)), lanes, I64(0), I64(0)])
            return
        following, exit_ = builder.append_basic_block(), self._exit(pc)
        if op["guard"]:
            builder.cbranch(builder.icmp_unsigned("!=", lanes, I64(0)), some := builder.append_basic_block(), following)
            builder.position_at_end(some)
        step = builder.inttoptr(self._field(own, Op, "step"), _CALLEE)
        outcome = builder.call(step, [self._machine, self._block, self._warp, own, lanes])
        events, limit = (self._field(self._machine, Machine, name) for name in ("event_count", "event_limit"))
        goes_on = builder.icmp_unsigned("==", builder.or_(outcome, self._field(self._block, Block, "tainted")), I64(0))
        exit_.add_incoming(builder.add(outcome, I64((index + 1) * OUTCOMES)), builder.block)
        goes_on = builder.and_(goes_on, builder.icmp_signed("<", events, limit))
        builder.cbranch(goes_on, following, exit_.parent).set_weights([1000, 1])
        builder.position_at_end(following)

    def _has_met(self, pc: int) -> bool:
        """Whether this is a meeting with nothing to do but gather a whole warp, which is here already."""
        op, flow = self._program.ops[pc], self._segments.flow
        if not op["meeting"] or op["handler"] or op["guard"] or op["flags"] & layout.ORDERS or pc == self._ops.start:
            return False
        return isinstance(self._mask, ir.Constant) and flow.constant(flow.sources[pc - 1][0]) == ALL_LANES

    def compile(self, library: machine_code.Library) -> int:
        """The function's address."""
        for pc in self._ops:
            if (way := fusibility(self._program, pc)) != CALLED:
                self._inline(pc, way == ANY_WIDTH and all(map(self._is_scalar, self._segments.reads(pc))))
            elif not self._has_met(pc):
                self._call(pc)
        self._save(self._needed_after(self._ops[-1]))
        self.builder.ret(I64(len(self._ops) * OUTCOMES))
        entry, differing = self._entry, I64(0)
        for doubt in self._doubts:
            differing = entry.or_(differing, doubt)
        with entry.if_then(entry.icmp_unsigned("!=", entry.and_(differing, self._mask), I64(0)), likely=False):
            entry.ret(I64(0))
        entry.branch(self._start)
        return library.load(self._name, machine_code.compiled(self.module))
