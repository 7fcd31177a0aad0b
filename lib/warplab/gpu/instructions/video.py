"""Video instructions: arithmetic on bytes and half-words. `ptx.operands` has turned their selectors into modifiers."""

import itertools
import operator
from collections.abc import Callable, Iterator

from warplab.gpu.codegen.lanes import Lanes, join
from warplab.gpu.codegen.operation import Operation
from warplab.gpu.instructions.integer import WORDS, clamp
from warplab.gpu.loading.registry import formula
from warplab.ptx_reader.types import S64, U32, Type, integer

_Binary = Callable[[Lanes, Lanes], Lanes]
_SECOND_STEPS: dict[str, _Binary] = {"add": operator.add, "min": Lanes.minimum, "max": Lanes.maximum}
_STEPS: dict[str, _Binary] = _SECOND_STEPS | {
    "sub": operator.sub,
    "absdiff": lambda a, b: abs(a - b),
    "avrg": lambda a, b: (a + b + (a + b >= 0).to(S64)) >> 1,
    "shl": lambda a, b: a << b << 30 >> 30,  # a result has 34 bits
    "shr": operator.rshift,
}
_COMPARISONS: dict[str, _Binary] = {"eq": Lanes.eq, "ne": Lanes.ne}
_COMPARISONS |= {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_PARTS = ("b0", "b1", "b2", "b3", "h0", "h1")
_SCALAR = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset")
_SIMD = tuple(f"v{name}{count}" for name in ("add", "sub", "avrg", "absdiff", "min", "max", "set") for count in (2, 4))


def _types(op: Operation) -> tuple[Type, ...]:
    """Of a, b and c. The result has the type of c."""
    result, *operands = [U32, *op.types] if op.name.startswith("vset") else op.types
    if len(operands) != 2 or any(type_.name not in WORDS for type_ in op.types):
        raise op.unsupported()
    return *operands, result


def _take_part(op: Operation, role: str) -> tuple[int, int]:
    """The width and the position of the part that an operand selects."""
    part = op.take(*(f"{role}::{part}" for part in _PARTS))
    return ({"b": 8, "h": 16}[part[-2]], int(part[-1])) if part else (32, 0)


def _selected(op: Operation, role: str, value: Lanes) -> Lanes:
    bits, position = _take_part(op, role)
    return value.split(integer(bits, value.type.signed))[position].to(S64)


def _first_step(op: Operation) -> _Binary:
    name = op.name[1:].rstrip("24")
    if name == "set":
        compare = _COMPARISONS[op.require(*_COMPARISONS)]
        return lambda a, b: compare(a, b).to(S64)
    if name in ("shl", "shr"):
        wraps = op.require("clamp", "wrap") == "wrap"
        return lambda a, b: _STEPS[name](a, b & 31 if wraps else b.minimum(32))
    return _STEPS[name]


def _opcodes(name: str) -> Iterator[str]:
    if name.startswith("vset"):
        yield from (f"{name}.{types}.{test}" for types in ("s32.u32", "s32.s32") for test in _COMPARISONS)
        return
    modes = (".clamp", ".wrap") if name in ("vshl", "vshr") else ("",)
    for types, mode in itertools.product(("u32.u32.u32", "s32.s32.u32", "u32.s32.s32", "s32.s32.s32"), modes):
        yield from (f"{name}.{types}{mode}", f"{name}.{types}.sat{mode}")


def _scalar_forms() -> Iterator[str]:
    for opcode in itertools.chain(*map(_opcodes, _SCALAR)):
        yield from (f"{opcode} >b32, <b32, <b32", f"{opcode} >b32.b2, <b32.h1, <b32.b0, <b32")
        yield from (f"{opcode}.{second} >b32, <b32, <b32, <b32" for second in _SECOND_STEPS)


@formula(" ".join(_SCALAR), WORDS, _types, only_forms=_scalar_forms)
def scalar(op: Operation, a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
    result, (bits, position) = _first_step(op)(_selected(op, "a", a), _selected(op, "b", b)), _take_part(op, "d")
    if op.take("sat"):
        result = clamp(result, integer(bits, _types(op)[2].signed)).to(S64)
    if c is None:
        return result.to(U32)
    if second := op.take(*_SECOND_STEPS):
        result = _SECOND_STEPS[second](result, c.to(S64))
    parts = c.split(integer(bits))
    parts[position] = result.to(integer(bits))
    return join(parts)


def _multiply_add_forms() -> Iterator[str]:
    for opcode, scale in itertools.product(_opcodes("vmad"), ("", ".shr7", ".shr15")):
        for operands in ("<b32, <b32, <b32", "-<b32.h1, <b32.b0, <b32", "<b32, <b32, -<b32"):
            yield f"{opcode}{scale} >b32, {operands}"
    yield "vmad.u32.u32.u32.po >b32, <b32, <b32, <b32"


@formula("vmad", WORDS, _types, only_forms=_multiply_add_forms)
def multiply_add(op: Operation, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    minus_a, minus_b, minus_c = (bool(op.take(f"{role}::neg")) for role in "abc")
    is_signed = a.type.signed or b.type.signed or minus_a != minus_b or minus_c
    product = _selected(op, "a", a).widened() * _selected(op, "b", b).widened()
    addend = c.view(integer(32, is_signed)).to(product.type)
    total = (-product if minus_a != minus_b else product) + (-addend if minus_c else addend) + bool(op.take("po"))
    total >>= int((op.take("shr7", "shr15") or "shr0")[3:])
    return clamp(total, integer(32, is_signed)) if op.take("sat") else total.to(U32)


def _take_positions(op: Operation, role: str, default: range, limit: int) -> list[int]:
    """Lowest first."""
    selector = next((modifier for modifier in op.modifiers if modifier.startswith(f"{role}::")), None)
    if selector is None:
        return list(default)
    digits = op.require(selector)[:3:-1]
    if not digits.isdigit() or int(max(digits)) >= limit or (role != "d" and len(digits) != len(default)):
        raise op.bad_operands()
    return list(map(int, digits))


def _simd_forms() -> Iterator[str]:
    selectors = {"2": (".h1", ".h03", ".h21"), "4": (".b20", ".b7140", ".b2635")}
    for name in _SIMD:
        choices = ("", "", ""), selectors[name[-1]]
        for opcode, ending, (d, a, b) in itertools.product(_opcodes(name), ("", ".add"), choices):
            yield f"{opcode}{ending} >b32{d}, <b32{a}, <b32{b}, <b32"


@formula(" ".join(_SIMD), WORDS, _types, only_forms=_simd_forms)
def simd(op: Operation, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    count, step = int(op.name[-1]), _first_step(op)
    part, sources = integer(32 // count), []
    for role, operand, default in (("a", a, range(count)), ("b", b, range(count, 2 * count))):
        pool = join([a, b]).split(integer(part.bits, operand.type.signed))
        sources.append([pool[position].to(S64) for position in _take_positions(op, role, default, 2 * count)])
    results, written = list(map(step, *sources)), _take_positions(op, "d", range(count), count)
    if op.take("sat"):
        results = [clamp(result, integer(part.bits, c.type.signed)) for result in results]
    if op.take("add"):
        return sum((results[position].to(U32) for position in set(written)), c.bits)
    return join([results[at].to(part) if at in written else kept for at, kept in enumerate(c.split(part))])
