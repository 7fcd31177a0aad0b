"""The range of an integer instruction's result, from those of its operands. What is not here may give anything."""

import itertools
import operator
from collections.abc import Callable

Range = tuple[int, int]
Rule = Callable[..., Range | None]  # of the type's bits, and then each operand's range


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    values = list(itertools.starmap(function, itertools.product(a, b)))
    return min(values), max(values)


def _shift(function: Callable[[int, int], int]) -> Rule:
    return lambda bits, a, count: _corners(function, a, count) if 0 <= count[0] <= count[1] < bits else None


def _and(bits: int, a: Range, b: Range) -> Range | None:
    for value, (mask, highest_mask) in ((a, b), (b, a)):
        if mask == highest_mask and (value[0] == value[1] or (mask < 0 and mask & -mask == -mask)):
            return value[0] & mask, value[1] & mask
    limits = [high for low, high in (a, b) if low >= 0]
    return (0, min(limits)) if limits else None


def _or_and_xor(function: Callable[[int, int], int]) -> Rule:
    def rule(bits: int, a: Range, b: Range) -> Range | None:
        if a[0] == a[1] and b[0] == b[1]:
            return _corners(function, a, b)
        if a[0] < 0 or b[0] < 0:
            return None
        lowest = max(a[0], b[0]) if function is operator.or_ else 0
        return lowest, min(a[1] + b[1], 2 ** max(a[1], b[1]).bit_length() - 1)

    return rule


def _remainder(bits: int, a: Range, b: Range) -> Range | None:
    if a[0] < 0 or b[0] <= 0:
        return None
    is_in_one_period = b[0] == b[1] and a[0] // b[0] == a[1] // b[0]
    return (a[0] % b[0], a[1] % b[0]) if is_in_one_period else (0, min(a[1], b[1] - 1))


RULES: dict[str, Rule] = {
    "add": lambda bits, a, b: _corners(operator.add, a, b),
    "sub": lambda bits, a, b: _corners(operator.sub, a, b),
    "mul.lo": lambda bits, a, b: _corners(operator.mul, a, b),
    "mul.wide": lambda bits, a, b: _corners(operator.mul, a, b),
    "mul.hi": lambda bits, a, b: _corners(lambda x, y: x * y >> bits, a, b),
    "mad.lo": lambda bits, a, b, c: _corners(operator.add, _corners(operator.mul, a, b), c),
    "neg": lambda bits, a: (-a[1], -a[0]),
    "not": lambda bits, a: (~a[1], ~a[0]),
    "abs": lambda bits, a: (max(a[0], -a[1], 0), max(-a[0], a[1])),
    "min": lambda bits, a, b: _corners(min, a, b),
    "max": lambda bits, a, b: _corners(max, a, b),
    "shl": _shift(operator.lshift),
    "shr": _shift(operator.rshift),
    "and": _and,
    "or": _or_and_xor(operator.or_),
    "xor": _or_and_xor(operator.xor),
    "div": lambda bits, a, b: _corners(operator.floordiv, a, b) if a[0] >= 0 and b[0] > 0 else None,
    "rem": _remainder,
}
