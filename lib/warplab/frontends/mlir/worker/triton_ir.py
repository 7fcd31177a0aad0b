"""Lowers Triton IR with blocks of one axis to upstream dialects. The programs become a loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import arith, func, memref, scf, tensor

from warplab.frontends.mlir.worker.reading import Refused, inside, named, parse


@dataclass(frozen=True)
class Pointers:
    """A pointer, or a block of them."""

    array: Any
    offsets: Any  # in elements, as i64


def _index(value: Any) -> Any:
    kind = ir.IndexType.get()
    return arith.constant(kind, value) if isinstance(value, int) else arith.index_cast(kind, value)


def _is_block(value: Any) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _element(value: Any, at: Any) -> Any:
    return tensor.extract(value, [at]) if _is_block(value) else value


def _like(value: Any, element: Any) -> Any:
    return ir.RankedTensorType.get(value.type.shape, element) if _is_block(value) else element


@contextmanager
def _loop(stop: Any) -> Iterator[Any]:
    loop = scf.ForOp(_index(0), _index(stop), _index(1))
    with ir.InsertionPoint(loop.body):
        yield loop.induction_variable
        scf.yield_([])


def _generated(type_: Any, element_at: Callable[[Any], Any]) -> Any:
    if not isinstance(type_, ir.RankedTensorType):
        return element_at(None)
    generate = tensor.GenerateOp(type_, [])
    with ir.InsertionPoint(block := generate.regions[0].blocks.append(ir.IndexType.get())):
        tensor.YieldOp(element_at(block.arguments[0]))
    return generate.result


def _copied(operation: Any, values: dict[Any, Any]) -> Any:
    copy = operation.operation.clone()
    for position, operand in enumerate(operation.operation.operands):
        copy.operation.operands[position] = values[operand]
    return copy.result


def _make_range(operation: Any) -> Any:
    type_, start = operation.result.type, operation.attributes["start"]
    first = arith.ConstantOp(type_.element_type, start).result
    return _generated(type_, lambda at: arith.addi(first, arith.index_cast(type_.element_type, at)))


def _splat(operation: Any, value: Any) -> Any:
    if isinstance(value, Pointers):
        return Pointers(value.array, _splat(operation, value.offsets))
    return tensor.splat(_like(operation.result, value.type), value, [])


def _addptr(_: Any, pointers: Pointers, step: Any) -> Pointers:
    wide = step if step.type == pointers.offsets.type else arith.extsi(pointers.offsets.type, step)
    return Pointers(pointers.array, arith.addi(pointers.offsets, wide))


def _load(operation: Any, pointers: Pointers, mask: Any = None, other: Any = None) -> Any:
    kind = pointers.array.type.element_type

    def fetch(at: Any) -> Any:
        return memref.load(pointers.array, [_index(_element(pointers.offsets, at))])

    def fetch_if_allowed(at: Any) -> Any:
        branch = scf.IfOp(_element(mask, at), [kind], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.yield_([fetch(at)])
        with ir.InsertionPoint(branch.else_block):
            junk = math.nan if isinstance(kind, ir.FloatType) else -1  # Triton promises nothing, so let it show
            scf.yield_([arith.constant(kind, junk) if other is None else _element(other, at)])
        return branch.result

    return _generated(operation.result.type, fetch if mask is None else fetch_if_allowed)


def _store(_: Any, pointers: Pointers, values: Any, mask: Any = None) -> None:
    with _loop(values.type.shape[0] if _is_block(values) else 1) as at:
        allowed = arith.constant(ir.IntegerType.get_signless(1), 1) if mask is None else _element(mask, at)
        with ir.InsertionPoint(scf.IfOp(allowed).then_block):
            memref.store(_element(values, at), pointers.array, [_index(_element(pointers.offsets, at))])
            scf.yield_([])


def _reduce(operation: Any, block: Any, *others: Any) -> Any:
    if others:
        raise Refused("it takes a tt.reduce of one block only, which rules out argmax", operation)
    combiner = operation.regions[0].blocks[0]
    loop = scf.ForOp(_index(1), _index(block.type.shape[0]), _index(1), [_element(block, _index(0))])
    with ir.InsertionPoint(loop.body):
        values = dict(
            zip(combiner.arguments, [*loop.inner_iter_args, _element(block, loop.induction_variable)], strict=True)
        )
        *steps, end = combiner
        for step in steps:
            if not set(step.operation.operands) <= set(values):
                raise Refused("it takes a tt.reduce only if that combines its two values and nothing else", operation)
            values[step.result] = _copied(step, values)
        scf.yield_([values[end.operands[0]]])
    return loop.result


_RULES: dict[str, Callable[..., Any]] = {
    "tt.make_range": _make_range,
    "tt.splat": _splat,
    "tt.addptr": _addptr,
    "tt.load": _load,
    "tt.store": _store,
    "tt.reduce": _reduce,
    "tt.reshape": lambda _, block: block,  # with one axis there is no other shape
}
_KNOWN = (*_RULES, "tt.get_program_id", "tt.get_num_programs", "tt.reduce.return", "tt.return")


def _refuse_the_rest(kernel: Any) -> None:
    names = {item.operation.name: item for item in reversed(list(inside(kernel)))}
    if unknown := sorted(name for name in names if name not in _KNOWN and not name.startswith(("arith.", "math."))):
        raise Refused(
            f"it has no rule for {', '.join(unknown)}. It knows arith, math and {', '.join(_KNOWN[:-2])}",
            names[unknown[0]],
        )
    for item in inside(kernel):
        if any(_is_block(result) and result.type.rank != 1 for result in item.operation.results):
            raise Refused(f"{item.operation.name} gives a block with several axes, and it takes only one", item)
        if item.operation.name.startswith("tt.get_") and item.attributes["axis"].value:
            raise Refused(f"it takes {item.operation.name} on axis 0 only", item)


def _parameter(type_: Any) -> Any:
    if not str(type_).startswith("!tt.ptr<"):
        return type_
    return ir.Type.parse(f"memref<?x{str(type_).removeprefix('!tt.ptr<')}")


def _lower_kernel(kernel: Any) -> None:
    _refuse_the_rest(kernel)
    body, count = kernel.regions[0].blocks[0], ir.IntegerType.get_signless(32)
    function = func.FuncOp(
        kernel.attributes["sym_name"].value, ([*(_parameter(item.type) for item in body.arguments), count], [])
    )
    with ir.InsertionPoint(function.add_entry_block()):
        *arguments, programs = function.arguments
        zero = arith.constant(ir.IntegerType.get_signless(64), 0)
        values = {
            old: Pointers(new, zero) if isinstance(new.type, ir.MemRefType) else new
            for old, new in zip(body.arguments, arguments, strict=True)
        }
        with _loop(programs) as program:
            given = {"tt.get_program_id": arith.index_cast(count, program), "tt.get_num_programs": programs}
            for item in list(body)[:-1]:
                name, operands = item.operation.name, [values[operand] for operand in item.operation.operands]
                if name in _RULES:
                    result = _RULES[name](item, *operands)
                elif any(isinstance(operand, Pointers) for operand in operands):
                    raise Refused(f"it cannot follow a pointer through {name}", item)
                else:
                    result = given[name] if name in given else _copied(item, values)
                values.update(dict.fromkeys(item.operation.results, result))
        func.ReturnOp([])


def lower(text: str) -> str:
    source, lowered = parse(text), ir.Module.create()
    if not (kernels := named(source, "tt.func")):
        raise Refused("it holds no tt.func, so it is not Triton IR")
    with ir.InsertionPoint(lowered.body):
        for kernel in kernels:
            _lower_kernel(kernel)
    lowered.operation.verify()
    return str(lowered)
