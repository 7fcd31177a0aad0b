"""Rounding to, and widening from, binary floating-point formats of any size."""

from dataclasses import dataclass

from warplab.gpu.codegen.lanes import Lanes
from warplab.ptx_reader.types import F32, F64, S32, U32, U64, Type, integer


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def nan(self) -> int:
        return 2 ** (self.bits - 1) - 1

    @property
    def largest(self) -> int:
        """The code of the largest finite number."""
        return self.nan - (2**self.fraction_bits if self.has_infinity else 1)


FORMATS = {
    "f32": Format(8, 23),
    "tf32": Format(8, 10),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}


def format_of(type_: Type) -> Format:
    return FORMATS[type_.name.removesuffix("x2")]


def widen(code: Lanes, format_: Format) -> Lanes:
    """The f32 with the same value."""
    code = code.bits.to(U32)
    magnitude = code & format_.nan
    moved = magnitude << 23 - format_.fraction_bits
    value = (moved.view(F32) * 2.0 ** (127 - format_.bias)).bits
    value = (magnitude > format_.largest).where(moved | 0x7F800000, value)
    return (value | code >> format_.bits - 1 << 31).view(F32)


def widen_all(packed: Lanes, format_: Format) -> list[Lanes]:
    """Each number in a register, lowest first."""
    return [widen(code, format_) for code in packed.split(integer(format_.bits))]


def narrow(value: Lanes, format_: Format, mode: str = "rn", finite: bool = False) -> Lanes:
    """The code of `value`, rounded once. With `finite`, overflow and infinity give the largest number."""
    value = value.to(F64)
    negative = (value.bits >> 63).ne(0)
    magnitude = value.is_nan.where(0, abs(value).minimum(2.0 ** (format_.bias + 2)))
    lowest_exponent = 1023 + 1 - format_.bias
    exponent = (magnitude.bits >> 52).maximum(lowest_exponent)
    # Scaled so that the last place is 1. The hidden bit and any carry then add to the exponent field.
    scaled = magnitude * (2 * 1023 + format_.fraction_bits - exponent << 52).view(F64)
    outwards = {"rm": negative, "rp": ~negative, "rz": negative & ~negative}.get(mode)
    if outwards is not None:
        rounded = outwards.where(scaled.call("ceil"), scaled.call("floor"))
    else:
        rounded = scaled.call("roundeven" if mode == "rn" else "round")
    code = ((exponent - lowest_exponent).to(U32) << format_.fraction_bits) + rounded.to(S32).bits
    overflow = code.like(format_.largest + (not finite))
    if outwards is not None:
        overflow = (outwards | abs(value).eq(float("inf"))).where(overflow, format_.largest)
    code = (code > format_.largest).where(overflow, code) | negative.to(U32) << format_.bits - 1
    return value.is_nan.where(format_.nan, code).to(integer(32 if format_.bits > 16 else format_.bits))


def sum_to_odd(a: Lanes, b: Lanes) -> Lanes:
    """a + b in f64, with a last bit of 1 if it is inexact: rounding that again is as good as rounding once."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    towards_zero = total.bits - ((error < 0) ^ (total < 0)).to(U64)
    return error.ne(0).where((towards_zero | 1).view(F64), total)
