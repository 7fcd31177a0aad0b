"""Pieces of LLVM's vector code that the core and the handlers both need."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir

_I32 = ir.IntType(32)


class _VolatileStore(ir.StoreInstr):
    def descr(self, text: list[str]) -> None:
        value, pointer = self.operands
        text.append(f"store volatile {value.type} {value.get_reference()}, {pointer.type} {pointer.get_reference()}")
        text.append(", align 4\n")


def order(lanes: Iterable[int]) -> Any:
    return ir.VectorType(_I32, len(items := list(map(_I32, lanes))))(items)


def spread(builder: Any, scalar: Any, count: int = 32) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, count)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_I32, count)(None))


def store_lanes(builder: Any, pointer: Any, values: Any, mask: Any) -> None:
    """Those in the low bits of a 64-bit mask.

    Left to itself, LLVM spreads the mask bit by bit, and then makes a masked store, which is very slow on AMD's cores.
    """
    count, unit = values.type.count, max(_I32, values.type.element, key=lambda type_: type_.width)
    bits = ir.VectorType(unit, count)([unit(1 << lane) for lane in range(count)])
    chosen = builder.icmp_unsigned("==", builder.and_(spread(builder, builder.trunc(mask, unit), count), bits), bits)
    blended = builder.select(chosen, values, builder.load(pointer, align=4))
    builder._insert(_VolatileStore(builder.block, blended, pointer))
