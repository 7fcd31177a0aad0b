"""cvt: every pairing of integers and floats, in every rounding mode."""

from warplab.gpu.codegen.lanes import Lanes, join
from warplab.gpu.codegen.operation import Operation
from warplab.gpu.instructions.float_formats import format_of, narrow, widen_all
from warplab.gpu.instructions.floating import ROUNDING, canonical, flush, saturate
from warplab.gpu.instructions.integer import clamp
from warplab.gpu.loading.registry import formula
from warplab.ptx_reader.types import F32, F64, S32, U32, Type

_TO_INTEGRAL = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _is_integer(type_: Type) -> bool:
    return type_.kind in ("signed", "unsigned")


def _operand_types(op: Operation) -> tuple[Type, ...]:
    if "pack" in op.modifiers and op.types[1:2] == [S32] and _is_integer(op.types[0]):
        return S32, S32, U32
    if len(op.types) != 2 or any(type_.kind in ("bits", "predicate") for type_ in op.types):
        raise op.unsupported()
    return op.type, op.type, op.type


def _as_double(value: Lanes) -> Lanes:
    """An integer as f64. Bits that do not fit leave a sticky one, so that rounding again is still right."""
    if value.type.bits == 64:
        sticky = (value & ~0x7FF) | (value & 0x7FF).ne(0).to(value.type) << 11
        value = (abs(value).bits >= 2**53).where(sticky, value)
    return value.to(F64)


def _to_integer(value: Lanes, result: Type) -> Lanes:
    """Saturates. NaN gives 0, or the lowest bit pattern with a sign if either side has 64 bits."""
    low = -(2 ** (result.bits - 1)) if result.signed else 0
    end = low + 2**result.bits
    inside = ((value >= low) & (value < end)).where(value, 0).to(result)
    converted = (value >= end).where(end - 1, (value < low).where(low, inside))
    return value.is_nan.where(2 ** (result.bits - 1) if 64 in (value.type.bits, result.bits) else 0, converted)


def _to_floats(op: Operation, values: list[Lanes], result: Type, mode: str) -> Lanes:
    if op.take("sat"):
        values = [saturate(value) for value in values]
    if op.take("relu"):
        values = [(value <= 0).where(0, value) for value in values]
    finite = op.take("satfinite") is not None
    if result == F64:
        return values[0].to(F64)
    if result == F32 and (mode == "rn" or values[0].type == F32):
        return canonical(values[0].to(F32))
    codes = join([narrow(value, format_of(result), mode, finite) for value in values])
    return codes << 13 if result.name == "tf32" else codes.view(result)


def _byte_packs() -> list[str]:
    return [f"cvt.pack.sat.{byte}.s32.b32 >b32, <s32, <s32, <b32" for byte in ("u8", "s8")]


@formula("cvt", None, _operand_types, more_forms=_byte_packs)
def convert(op: Operation, a: Lanes, b: Lanes | None = None, c: Lanes | None = None) -> Lanes:
    result = op.types[0]
    if op.take("pack") and op.require("sat") and b is not None:
        pair = join([clamp(b, result), clamp(a, result)]).to(U32)
        return pair if c is None else pair | c << 16
    if _is_integer(a.type) and _is_integer(result):
        return clamp(a, result) if op.take("sat") else a.to(result)
    mode, flushes = op.take(*ROUNDING, "rna") or "rn", op.take("ftz")
    if _is_integer(a.type) and result == F64 and mode != "rna":
        op.round(mode)
        values = [a.eq(0).where(0, a.to(F64))]  # the host's conversion of 0 gives -0 when it rounds down
    elif _is_integer(a.type):
        values = [a.to(F32) if result == F32 and mode == "rn" else _as_double(a)]
    elif a.is_float:
        values = [a] if b is None else [b, a]
        values = [flush(value) if flushes and value.type == F32 else value for value in values]
    elif a.type.name != "tf32":
        values = widen_all(a, format_of(a.type))
    else:
        raise op.unsupported()
    if c is not None or len(values) != 1 + result.name.endswith("x2"):
        raise op.bad_operands()
    if integral := (op.require if _is_integer(result) else op.take)(*_TO_INTEGRAL):
        values = [value.call(_TO_INTEGRAL[integral]) for value in values]
    if _is_integer(result):
        op.take("sat")
        return _to_integer(values[0], result)
    converted = _to_floats(op, values, result, mode)
    return flush(converted) if flushes and result == F32 else converted
