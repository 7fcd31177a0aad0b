"""What Mat means, in NumPy: once from a program's source, and once from its IR."""

from __future__ import annotations

import ast
import inspect
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from warplab.exercises.spec.exercise import Arrays, Sizes

if TYPE_CHECKING:
    from warplab.frontends.mlir.modules import Module

_MOST_OPERATIONS, _MOST_ELEMENTS = 500, 2**20
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "transpose": lambda x: x.T,
    "relu": lambda x: np.maximum(x, 0),
    "rowsum": lambda x: x.sum(1, keepdims=True),
    "beside": lambda left, right: np.hstack([left, right]),
}
_OPERATIONS = _FUNCTIONS | {"matmul": np.matmul, "add": np.add, "mul": np.multiply, "scale": np.multiply}


class Meaningless(Exception):
    pass


def function_of(source: str) -> Callable[..., np.ndarray]:
    """A program of Mat is also one of Python. These come from the catalog, never from a submission."""
    names: dict[str, Any] = dict(_FUNCTIONS)
    exec(compile(source, "<mat>", "exec", dont_inherit=True), names)
    return names[ast.parse(source).body[0].name]  # type: ignore[attr-defined]


def shapes_in(source: str) -> list[Sizes]:
    return [tuple(parameter.annotation) for parameter in inspect.signature(function_of(source)).parameters.values()]


def _factor(attribute: str) -> float:
    number = attribute.partition(" ")[0]
    return float(struct.unpack(">f", bytes.fromhex(number[2:]))[0] if number.startswith("0x") else number)


def _evaluate(module: Module, inputs: Arrays) -> np.ndarray:
    parameters, body = next((item.arguments for item in module._operations), ()), module._operations[1:]
    if [item.type.shape for item in parameters] != [array.shape for array in inputs]:
        raise Meaningless("The IR is not a function of the program's parameters.")
    values = {item.number: array for item, array in zip(parameters, inputs, strict=True)}
    for operation in body[:_MOST_OPERATIONS]:
        operands, name = [values.get(item.number) for item in operation.operands], operation.name.removeprefix("mat.")
        if operation.name == "func.return" and len(operands) == 1 and operands[0] is not None:
            return operands[0]
        if name not in _OPERATIONS or name == operation.name or len(operation.results) != 1:
            raise Meaningless(f"The IR holds {operation.name}, which is not an operation of this task.")
        try:
            factors = [_factor(operation.attributes["by"])] if name == "scale" else []
            if len(operands) + len(factors) != (2 if name in ("beside", *_OPERATIONS.keys() - _FUNCTIONS) else 1):
                raise TypeError
            value, (result,) = _OPERATIONS[name](*operands, *factors), operation.results
        except (ValueError, TypeError, KeyError, AttributeError, struct.error):
            raise Meaningless(f"A {operation.name} has operands that do not fit it.") from None
        if result.type.shape != value.shape or value.size > _MOST_ELEMENTS:
            given = " and ".join(str(item.type.shape) for item in operation.operands)
            raise Meaningless(
                f"A {operation.name} of {given} has the type {result.type.text}, and not the shape {value.shape}."
            )
        values[result.number] = value
    raise Meaningless("The IR does not return one matrix.")


def difference(module: Module, source: str, random: np.random.Generator) -> str | None:
    """Why the IR does not compute what the source says, if it does not."""
    for _ in range(3):
        inputs = [random.standard_normal(shape) for shape in shapes_in(source)]
        try:
            actual, expected = _evaluate(module, inputs), function_of(source)(*inputs)
        except Meaningless as error:
            return str(error)
        if actual.shape != expected.shape or not np.allclose(actual, expected, 1e-5, 1e-5 * abs(expected).max()):
            return "The IR gives other values than the program."
    return None


def multiply_adds(module: Module) -> int:
    products = (item for item in module._operations if item.name == "mat.matmul")
    return sum(item.operands[0].type.elements * (item.operands[1].type.shape[1] or 0) for item in products)
