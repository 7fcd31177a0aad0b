"""What is known of the registers at one op, in every thread that comes to it."""

from dataclasses import dataclass
from typing import NamedTuple

_MOST_BOUNDS = 64


@dataclass(eq=False, slots=True)
class Unknown:
    """One number in each thread."""

    low: int
    high: int


class Term(NamedTuple):
    """So what a branch shows about `i` also holds for an `i + 1` that was worked out before it."""

    unknown: Unknown
    offset: int


class Less(NamedTuple):
    """Of two terms as signed numbers, or as the unsigned ones with the same bits."""

    left: Term
    right: Term
    is_unsigned: bool


class Equal(NamedTuple):
    left: Term
    right: Term


class Both(NamedTuple):
    one: "Condition"
    other: "Condition"
    depth: int


class Not(NamedTuple):
    inner: "Condition"


Condition = Less | Equal | Both | Not | bool | None  # None may be either
_NOTHING = Unknown(0, 0)
_DEEPEST = 6


def between(low: int, high: int) -> Term:
    return Term(_NOTHING, low) if low == high else Term(Unknown(low, high), 0)


def negated(condition: Condition) -> Condition:
    if isinstance(condition, Not):
        return condition.inner
    return condition if condition is None else not condition if isinstance(condition, bool) else Not(condition)


def both(one: Condition, other: Condition) -> Condition:
    """Deep ones are forgotten, since trying one takes twice as long for each level."""
    parts = (part.inner if isinstance(part, Not) else part for part in (one, other))
    depth = 1 + max(part.depth if isinstance(part, Both) else 0 for part in parts)
    return Both(one, other, depth) if depth <= _DEEPEST else None


class Bounds(dict[Unknown, tuple[int, int]]):
    """Those that branches have narrowed. Forgetting one is always safe."""

    def of(self, term: Term) -> tuple[int, int]:
        unknown, offset = term
        low, high = self.get(unknown) or (unknown.low, unknown.high)
        return low + offset, high + offset

    def within(self, term: Term, low: int, high: int) -> "Bounds | None":
        """None, here and below, means that no thread can come this way."""
        own = self.of(term)
        if (narrower := (max(low, own[0]), min(high, own[1]))) == own:
            return self
        if narrower[0] > narrower[1]:
            return None
        bounds = Bounds(self if len(self) < _MOST_BOUNDS else list(self.items())[-_MOST_BOUNDS // 2 :])
        bounds[term.unknown] = narrower[0] - term.offset, narrower[1] - term.offset
        return bounds

    def _ordered(self, left: Term, right: Term, gap: int) -> "Bounds | None":
        """Given that left + gap <= right."""
        if left.unknown is right.unknown:
            return self if left.offset + gap <= right.offset else None
        (low, _), (_, high) = self.of(left), self.of(right)
        bounds = self.within(left, low, high - gap)
        return None if bounds is None else bounds.within(right, low + gap, high)

    def _ordered_unsigned(self, left: Term, right: Term, gap: int) -> "Bounds | None":
        """Among numbers of one sign the order is the same, and the negative ones come last."""
        ways = []
        for left_is_negative, right_is_negative in ((False, False), (False, True), (True, True)):
            bounds: Bounds | None = self
            for term, is_negative in ((left, left_is_negative), (right, right_is_negative)):
                bounds = (
                    None if bounds is None else bounds.within(term, *((-(2**64), -1) if is_negative else (0, 2**64)))
                )
            if bounds is not None:
                ways.append(bounds._ordered(left, right, gap) if left_is_negative == right_is_negative else bounds)
        return either(*ways)

    def given(self, condition: Condition, holds: bool) -> "Bounds | None":
        match condition:
            case bool():
                return self if condition == holds else None
            case Not(inner):
                return self.given(inner, not holds)
            case Less(left, right, is_unsigned):
                ordered = self._ordered_unsigned if is_unsigned else self._ordered
                return ordered(left, right, 1) if holds else ordered(right, left, 0)
            case Equal(left, right) if holds:
                bounds = self._ordered(left, right, 0)
                return None if bounds is None else bounds._ordered(right, left, 0)
            case Equal(left, right):
                return either(self._ordered(left, right, 1), self._ordered(right, left, 1))
            case Both(one, other) if holds:
                bounds = self.given(one, True)
                return None if bounds is None else bounds.given(other, True)
            case Both(one, other):
                return either(self.given(one, False), self.given(other, False))
        return self


def either(*ways: Bounds | None) -> Bounds | None:
    possible = [way for way in ways if way is not None]
    if len(possible) < 2:
        return possible[0] if possible else None
    shared = (unknown for unknown in possible[0] if all(unknown in way for way in possible))
    return Bounds({key: (min(way[key][0] for way in possible), max(way[key][1] for way in possible)) for key in shared})


def one_of(one: Term, one_way: Bounds, other: Term, other_way: Bounds) -> Term:
    if one == other:
        return one
    (low, high), (other_low, other_high) = one_way.of(one), other_way.of(other)
    return between(min(low, other_low), max(high, other_high))


class State(NamedTuple):
    """A register that is left out may hold anything. A term is right only as far as its register's bits go."""

    terms: dict[int, Term]
    conditions: dict[int, Condition]
    bounds: Bounds

    def copy(self, bounds: Bounds) -> "State":
        return State(dict(self.terms), dict(self.conditions), bounds)

    def joined(self, other: "State") -> "State":
        shared = ((row, term) for row, term in self.terms.items() if row in other.terms)
        terms = {row: one_of(term, self.bounds, other.terms[row], other.bounds) for row, term in shared}
        conditions = {row: known for row, known in self.conditions.items() if known is other.conditions.get(row)}
        return State(terms, conditions, either(self.bounds, other.bounds) or Bounds())
