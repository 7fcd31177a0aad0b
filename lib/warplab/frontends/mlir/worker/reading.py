"""Parses IR, and reports facts about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from warplab.frontends.mlir.messages import PAYLOAD, SCHEDULE, Operation, Problem, Signature, Type, Value

MAX_OPERATIONS, MAX_DEPTH = 50_000, 100
DTYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "index": "int64",
}
_ATTRIBUTE_CHARACTERS = 1000


class Refused(Exception):
    def __init__(self, message: str, operation: Any = None) -> None:
        self.problem = Problem(message, *place_of(operation.location)) if operation is not None else Problem(message)

    @classmethod
    def because(cls, problem: Problem) -> "Refused":
        refused = cls(problem.message)
        refused.problem = problem
        return refused


def place_of(location: Any) -> tuple[str, int, int]:
    """The file, line and column. After inlining, those of the callee."""
    if location.is_a_file():
        return location.filename, location.start_line, location.start_col
    if location.is_a_callsite():
        inner = [location.callee, location.caller]
    else:
        inner = location.locations if location.is_a_fused() else [location.child_loc] if location.is_a_name() else []
    return next((place for place in map(place_of, inner) if place[0] in (PAYLOAD, SCHEDULE)), ("", 0, 0))


def problem_of(diagnostic: Any) -> Problem:
    return Problem(str(diagnostic.message), *place_of(diagnostic.location), tuple(map(problem_of, diagnostic.notes)))


def problem_in(error: Any) -> Problem:
    return problem_of(error.error_diagnostics[0]) if error.error_diagnostics else Problem(error.message)


@contextmanager
def complaints() -> Iterator[None]:
    """For the calls that would print their diagnostics, and raise an error without them."""
    heard: list[Problem] = []

    def hear(diagnostic: Any) -> bool:
        if is_error := diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            heard.append(problem_of(diagnostic))
        return bool(is_error)

    with ir.Context.current.attach_diagnostic_handler(hear):
        try:
            yield
        except (ValueError, RuntimeError, ir.MLIRError) as error:
            raise Refused.because(heard[0] if heard else Problem(str(error))) from None


def parse(text: str) -> Any:
    """As a module, whether or not the text says so."""
    return ir.Module.parse(text).operation.opview


def inside(operation: Any, depth: int = 0) -> Iterator[Any]:
    """Every operation in it, in the order of the text."""
    if depth > MAX_DEPTH:
        raise Refused(f"its regions are nested more than {MAX_DEPTH} deep", operation)
    for region in operation.regions:
        for block in region:
            for child in list(block):
                yield child
                yield from inside(child, depth + 1)


def named(operation: Any, *names: str) -> list[Any]:
    return [child for child in inside(operation) if child.operation.name in names]


def around(operation: Any) -> Iterator[Any]:
    while (operation := operation.operation.parent) is not None:
        yield operation


def functions(module: Any) -> dict[str, Any]:
    own = (item for item in module.regions[0].blocks[0] if isinstance(item, func.FuncOp) and not item.is_external)
    return {item.sym_name.value: item for item in own}


def run(module: Any, pipeline: str) -> None:
    PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def describe_type(type_: Any) -> Type:
    if not isinstance(type_, ir.MemRefType | ir.RankedTensorType):
        return Type(str(type_), "number" if str(type_) in DTYPES else "other", DTYPES.get(str(type_), ""))
    shape = tuple(None if type_.is_dynamic_dim(axis) else size for axis, size in enumerate(type_.shape))
    kind = ir.MemRefType if isinstance(type_, ir.MemRefType) else ir.RankedTensorType
    is_plain = type_ == kind.get(type_.shape, type_.element_type)
    dtype = DTYPES.get(str(type_.element_type), "") * is_plain
    return Type(str(type_), "memref" if kind is ir.MemRefType else "tensor", dtype, shape)


def signatures(text: str) -> dict[str, Signature]:
    module = parse(text)
    return {
        name: Signature(
            place_of(function.location)[1],
            tuple(map(describe_type, function.type.inputs)),
            tuple(map(describe_type, function.type.results)),
        )
        for name, function in functions(module).items()
    }


def operations(text: str) -> list[Operation]:
    module, numbers = parse(text), dict[Any, int]()

    def values(items: Any) -> tuple[Value, ...]:
        return tuple(Value(numbers.setdefault(item, len(numbers)), describe_type(item.type)) for item in items)

    if len(every := list(inside(module))) > MAX_OPERATIONS:
        raise Refused(f"it has {len(every):,} operations, and the limit is {MAX_OPERATIONS:,}")
    return [
        Operation(
            item.operation.name,
            place_of(item.location)[1],
            tuple(outer.name for outer in around(item))[-2::-1],
            values(item.operation.operands),
            values(item.operation.results),
            values(next((block.arguments for region in item.regions for block in region), ())),
            {name: str(item.attributes[name])[:_ATTRIBUTE_CHARACTERS] for name in item.attributes},
        )
        for item in every
    ]


def generic_form(text: str) -> str:
    return str(parse(text).get_asm(print_generic_op_form=True))
