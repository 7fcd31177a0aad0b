"""Finds where float64 first arises in a kernel, from the types that Numba has inferred."""

import collections
from collections.abc import Iterator
from typing import Any

from warplab.gpu.launch import Widening

_ARITHMETIC = ("binop", "inplace_binop")


def _kind(value: Any) -> str:
    return getattr(value, "op", None) or type(value).__name__


class _Function:
    def __init__(self, lower: Any) -> None:
        self._types, self._definitions = lower.fndesc.typemap, lower.func_ir._definitions
        statements = (statement for block in lower.blocks.values() for statement in block.body)
        self._assignments = [item for item in statements if type(item).__name__ == "Assign"]
        self._users = collections.defaultdict(list)
        for item in self._assignments:
            for variable in self._operands(item):
                self._users[variable.name].append(item)

    def _type(self, variable: Any) -> str:
        return str(self._types.get(variable.name))

    def _is_integer(self, variable: Any) -> bool:
        return self._type(variable).lower().startswith(("int", "uint", "literal[int]", "bool"))

    def _operands(self, assignment: Any) -> list[Any]:
        value = assignment.value
        return [value] if _kind(value) == "Var" else value.list_vars() if hasattr(value, "list_vars") else []

    def _is_computed_with(self, name: str, seen: set[str]) -> bool:
        """As opposed to being converted or stored at once."""
        seen.add(name)
        for user in self._users[name]:
            if _kind(user.value) in ("Var", "unary", "cast"):
                if user.target.name not in seen and self._is_computed_with(user.target.name, seen):
                    return True
            elif _kind(user.value) == "call":
                if self._type(user.target) == "float64":
                    return True
            elif _kind(user.value) in _ARITHMETIC and (
                not self._is_constant(user) or self._is_computed_with(user.target.name, seen)
            ):
                return True
        return False

    def _source(self, variable: Any) -> Any:
        """What defines it, through any copies."""
        value = variable
        while _kind(value) == "Var" and len(found := self._definitions.get(value.name, ())) == 1:
            value = found[0]
        return value

    def _is_constant(self, assignment: Any) -> bool:
        return all(_kind(self._source(item)) in ("Const", "Global", "FreeVar") for item in self._operands(assignment))

    def _cause(self, assignment: Any) -> tuple[Widening, Any] | None:
        value, operands = assignment.value, self._operands(assignment)
        if self._type(assignment.target) != "float64" or "float64" in map(self._type, operands):
            return None
        kind, place = _kind(value), assignment.loc
        if kind in _ARITHMETIC and not self._is_constant(assignment):
            return "integers" if all(map(self._is_integer, operands)) else "mixed", place
        if not self._is_computed_with(assignment.target.name, set()):
            return None
        if kind == "Var":  # one of the values that a variable can take
            return ("integer choice", self._source(value).loc) if self._is_integer(value) else None
        if kind in ("Const", "Global", "FreeVar"):
            return "integer choice" if isinstance(value.value, int) else "constant", place
        causes: dict[str, Widening] = {"Arg": "argument", "getattr": "constant", "binop": "constant", "call": "call"}
        return (causes[kind], place) if kind in causes else None

    def origins(self) -> Iterator[tuple[Widening, Any]]:
        return filter(None, map(self._cause, self._assignments))


def float64_origins(lower: Any) -> Iterator[tuple[Widening, Any]]:
    """Each with its place in the source."""
    return _Function(lower).origins()
