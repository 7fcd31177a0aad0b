"""A typed value in every lane of a warp. Its operators write LLVM vector code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir

from warplab.gpu.core.vectors import order, spread
from warplab.ptx_reader.types import PRED, U32, Type, integer

I32, I64 = ir.IntType(32), ir.IntType(64)


def element_type(type_: Type) -> ir.Type:
    if type_.kind == "float":
        return ir.FloatType() if type_.bits == 32 else ir.DoubleType()
    return ir.IntType(type_.bits)


def constant(builder: ir.IRBuilder, type_: Type, values: Sequence[float]) -> Lanes:
    element = element_type(type_)
    items = [element(float(v) if type_.kind == "float" else int(v) % 2**type_.bits) for v in values]
    return Lanes(builder, ir.VectorType(element, len(values))(items), type_)


def _arithmetic(integer_name: str, float_name: str = "", reverse: bool = False) -> Any:
    def apply(self: Lanes, other: Lanes | float) -> Lanes:
        operands = (self.value, self.like(other).value)
        name = float_name if self.is_float else integer_name
        return self._same(getattr(self.builder, name)(*(reversed(operands) if reverse else operands)))

    return apply


def _comparison(symbol: str) -> Any:
    def apply(self: Lanes, other: Lanes | float) -> Lanes:
        builder = self.builder
        compare = builder.icmp_signed if self.type.signed else builder.icmp_unsigned
        compare = builder.fcmp_ordered if self.is_float else compare
        return Lanes(builder, compare(symbol, self.value, self.like(other).value), PRED)

    return apply


class Lanes:
    """Integer arithmetic wraps. Comparisons with NaN are false. Shift counts must be below the width."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, type_: Type) -> None:
        self.builder, self.value, self.type = builder, value, type_

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reverse=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reverse=True)
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rlshift__ = _arithmetic("shl"), _arithmetic("shl", reverse=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    eq, ne = _comparison("=="), _comparison("!=")

    def __rshift__(self, count: Lanes | int) -> Lanes:
        return _arithmetic("ashr" if self.type.signed else "lshr")(self, count)

    def __floordiv__(self, divisor: Lanes | int) -> Lanes:
        """Rounds towards zero, as PTX does."""
        return _arithmetic("sdiv" if self.type.signed else "udiv")(self, divisor)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __neg__(self) -> Lanes:
        return self._same(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Lanes:
        return self.call("fabs") if self.is_float else (self < 0).where(-self, self)

    @property
    def is_float(self) -> bool:
        return self.type.kind == "float"

    @property
    def is_nan(self) -> Lanes:
        return ~self.eq(self)

    @property
    def bits(self) -> Lanes:
        return self.view(integer(self.type.bits))

    def _same(self, value: ir.Value) -> Lanes:
        return Lanes(self.builder, value, self.type)

    def _vector_of(self, type_: Type) -> ir.VectorType:
        return ir.VectorType(element_type(type_), self.value.type.count)

    def like(self, value: Lanes | float) -> Lanes:
        """`value` in every lane, with this type."""
        if isinstance(value, Lanes):
            return value
        return constant(self.builder, self.type, [value] * self.value.type.count)

    def where(self, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
        """For a predicate: `chosen` where it holds. At least one choice must be Lanes."""
        model = chosen if isinstance(chosen, Lanes) else otherwise
        assert isinstance(model, Lanes)
        return model._same(self.builder.select(self.value, model.like(chosen).value, model.like(otherwise).value))

    def minimum(self, other: Lanes | float) -> Lanes:
        return (self > other).where(self.like(other), self)

    def maximum(self, other: Lanes | float) -> Lanes:
        return (self < other).where(self.like(other), self)

    def view(self, type_: Type) -> Lanes:
        """The same bits as another type of the same width."""
        return Lanes(self.builder, self.builder.bitcast(self.value, self._vector_of(type_)), type_)

    def to(self, type_: Type) -> Lanes:
        """The same number as another type. A float that becomes an integer must fit in it."""
        if self.is_float and type_.kind == "float":
            cast = "fpext" if type_.bits > self.type.bits else "fptrunc"
        elif self.is_float:
            cast = "fptosi" if type_.signed else "fptoui"
        elif type_.kind == "float":
            cast = "sitofp" if self.type.signed else "uitofp"
        else:
            cast = "trunc" if type_.bits < self.type.bits else "sext" if self.type.signed else "zext"
        return Lanes(self.builder, getattr(self.builder, cast)(self.value, self._vector_of(type_)), type_)

    def widened(self) -> Lanes:
        return self.to(integer(2 * self.type.bits, self.type.signed))

    def split(self, type_: Type) -> list[Lanes]:
        """Equal parts, lowest first."""
        starts = range(0, self.type.bits, type_.bits)
        return [(self.bits >> start).to(integer(type_.bits)).view(type_) for start in starts]

    def call(self, intrinsic: str, *others: Lanes | ir.Value) -> Lanes:
        """An LLVM intrinsic that returns the type of its first operand."""
        values = [self.value, *(other.value if isinstance(other, Lanes) else other for other in others)]
        name = f"llvm.{intrinsic}.v{self.value.type.count}{'f' if self.is_float else 'i'}{self.type.bits}"
        module = self.builder.module
        signature = ir.FunctionType(self.value.type, [value.type for value in values])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self._same(self.builder.call(function, values))

    def leading_zeros(self) -> Lanes:
        return self.call("ctlz", ir.IntType(1)(0))

    def shuffled(self, sources: Iterable[int]) -> Lanes:
        """Lane i gets the value of lane sources[i]."""
        order = constant(self.builder, U32, list(sources))
        return self._same(self.builder.shuffle_vector(self.value, self.value, order.value))

    def gathered(self, sources: Lanes) -> Lanes:
        """`shuffled`, by lane numbers that are only known at run time."""
        builder, result, sources = self.builder, self.value, sources & 31
        for lane in map(I32, range(32)):
            value = builder.extract_element(self.value, builder.extract_element(sources.value, lane))
            result = builder.insert_element(result, value, lane)
        return self._same(result)

    def as_mask(self) -> ir.Value:
        """For a predicate: a bit for each lane, in one 64-bit number."""
        return self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.value.type.count)), I64)

    def ballot(self) -> Lanes:
        """For a predicate: the mask of the lanes where it holds, in every lane."""
        return splat(self.builder, self.builder.bitcast(self.value, I32), U32)


def splat(builder: ir.IRBuilder, scalar: ir.Value, type_: Type, count: int = 32) -> Lanes:
    return Lanes(builder, spread(builder, scalar, count), type_)


def end_to_end(parts: list[Lanes]) -> Lanes:
    """A power of two of them, as one long vector."""
    while len(parts) > 1:
        builder, lanes = parts[0].builder, order(range(2 * parts[0].value.type.count))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [Lanes(builder, builder.shuffle_vector(a.value, b.value, lanes), a.type) for a, b in pairs]
    return parts[0]


def join(parts: Sequence[Lanes]) -> Lanes:
    """The opposite of `split`."""
    width = parts[0].type.bits
    result, *higher = (part.bits.to(integer(width * len(parts))) for part in parts)
    for position, part in enumerate(higher, 1):
        result |= part << width * position
    return result
