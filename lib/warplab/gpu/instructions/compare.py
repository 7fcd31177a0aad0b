"""Comparisons and selection."""

import operator
from collections.abc import Callable

from warplab.gpu.codegen.lanes import Lanes, join
from warplab.gpu.codegen.operation import Operation
from warplab.gpu.instructions.float_formats import format_of, narrow, widen_all
from warplab.gpu.instructions.floating import flush
from warplab.gpu.loading.registry import BITS, FLOATS, HALVES, INTEGERS, formula
from warplab.ptx_reader.types import F32, PRED, integer

_Test = Callable[[Lanes, Lanes], Lanes]
_ORDERED: dict[str, _Test] = {
    "eq": Lanes.eq,
    "ne": Lanes.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_UNORDERED = {f"{name}u": name for name in _ORDERED}
_COMBINE: dict[str, _Test] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

SCALARS = (*BITS, *INTEGERS, *FLOATS)


def _test(name: str, a: Lanes, b: Lanes) -> Lanes:
    if name in _UNSIGNED:
        return _ORDERED[_UNSIGNED[name]](a.bits, b.bits)
    if name in _ORDERED:
        return _ORDERED[name](a, b)
    unordered = a.is_nan | b.is_nan
    if name in _UNORDERED:
        return unordered | _ORDERED[_UNORDERED[name]](a, b)
    return unordered if name == "nan" else ~unordered


def _compare(op: Operation, a: Lanes, b: Lanes) -> list[Lanes]:
    """One outcome, or two for a pair of halves."""
    name = op.require(*_ORDERED, *_UNSIGNED, *_UNORDERED, "nan", "num")
    left, right, smallest_normal = [a], [b], None
    if a.type.name in HALVES:
        format_ = format_of(a.type)
        left, right, smallest_normal = widen_all(a, format_), widen_all(b, format_), format_.smallest_normal
    if left[0].is_float and op.take("ftz"):
        left, right = ([flush(value, smallest_normal) for value in side] for side in (left, right))
    return [_test(name, x, y) for x, y in zip(left, right, strict=True)]


def _combined(op: Operation, outcomes: list[Lanes], c: Lanes | None) -> list[Lanes]:
    if c is None:
        return outcomes
    combine = _COMBINE[op.require(*_COMBINE)]
    return [combine(outcome, c) for outcome in outcomes]


@formula("setp", (*SCALARS, *HALVES), lambda op: (op.type, op.type, PRED))
def set_predicate(op: Operation, a: Lanes, b: Lanes, c: Lanes | None = None) -> list[Lanes]:
    outcomes = _compare(op, a, b)
    return _combined(op, [*outcomes, ~outcomes[0]][: len(op.shape[0])], c)


@formula("set", (*SCALARS, *HALVES), lambda op: (op.type, op.type, PRED))
def set_value(op: Operation, a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
    outcomes, result = _combined(op, _compare(op, a, b), c), op.types[0]
    if result.name in ("f32", *HALVES):
        return join([narrow(outcome.to(F32), format_of(result)) for outcome in outcomes])
    if result.name not in INTEGERS:
        raise op.unsupported()
    return join([-outcome.to(integer(result.bits // len(outcomes))) for outcome in outcomes])


def _unset_if_chosen_is(op: Operation) -> None:
    (first,), (second,), (choice,) = op.origins(1), op.origins(2), op.origins(3)
    op.set_origins(0, [op.read(3, PRED).where(first, second).maximum(choice)])


@formula("selp", SCALARS, lambda op: (op.type, op.type, PRED), _unset_if_chosen_is)
def select(op: Operation, a: Lanes, b: Lanes, choice: Lanes) -> Lanes:
    return choice.where(a, b)


@formula("slct", ("s32", "f32"), lambda op: (op.types[0], op.types[0], op.type))
def select_by_sign(op: Operation, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return ((flush(c) if c.is_float and op.take("ftz") else c) >= 0).where(a, b)
