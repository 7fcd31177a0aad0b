"""The two ways to define an instruction: as a formula over lanes, or as a decoder that adds ops itself."""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from warplab.gpu.codegen.lanes import Lanes
from warplab.gpu.codegen.opcode import Opcode
from warplab.gpu.codegen.operation import Operation
from warplab.ptx.syntax import Instruction
from warplab.ptx.types import Type

if TYPE_CHECKING:
    from warplab.gpu.loading.encoder import Encoder

Decoder = Callable[["Encoder", Instruction, Opcode], None]
OriginRule = Callable[[Operation], None]
_Formula = TypeVar("_Formula", bound=Callable[..., Lanes | Sequence[Lanes]])

SIGNED = ("s16", "s32", "s64")
INTEGERS = (*SIGNED, "u16", "u32", "u64")
BITS = ("b16", "b32", "b64")
FLOATS = ("f32", "f64")
HALVES = ("f16", "bf16", "f16x2", "bf16x2")

_decoders: dict[str, list[tuple[Collection[str] | None, Decoder]]] = defaultdict(list)


def find_decoder(opcode: Opcode) -> Decoder:
    for types, decode in _decoders.get(opcode.name, ()):
        if types is None or opcode.type.name in types:
            return decode
    raise opcode.unsupported()


def decoder(names: str, types: Collection[str] | None = None) -> Callable[[Decoder], Decoder]:
    """Registers a decoder for each of the space-separated `names`, when the last type is among `types`."""

    def register(decode: Decoder) -> Decoder:
        for name in names.split():
            _decoders[name].append((types, decode))
        return decode

    return register


def any_origin(origins: Sequence[Lanes]) -> Lanes:
    return functools.reduce(Lanes.maximum, origins)


def unset_if_any_operand_is(op: Operation) -> None:
    origins = [origin for operand in range(1, len(op.shape)) for origin in op.origins(operand)]
    combined = any_origin(origins) if origins else op.origins(0)[0].like(0)
    op.set_origins(0, [combined] * len(op.shape[0]))


def formula(
    names: str,
    types: Collection[str] | None,
    operands: Callable[[Operation], Sequence[Type]] | None = None,
    origins: OriginRule = unset_if_any_operand_is,
) -> Callable[[_Formula], _Formula]:
    """Registers `f(op, a, b, ...)`, which returns the result, or a list of them for `d|p` and `{d, e}`.

    The operands have the instruction's type, unless `operands` gives theirs. Parameters with a default
    are optional operands. `origins` says which results are unset when an operand is.
    """

    def register(function: _Formula) -> _Formula:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        required = sum(parameter.default is parameter.empty for parameter in parameters)

        def write(op: Operation) -> None:
            count = len(op.shape) - 1
            if not required <= count <= len(parameters):
                raise op.bad_operands()
            read_as = operands(op)[:count] if operands else [op.type] * count
            result: Any = function(op, *(op.read(index, type_) for index, type_ in enumerate(read_as, 1)))
            op.finish()
            op.write(0, [result] if isinstance(result, Lanes) else result)

        decoder(names, types)(lambda encoder, instruction, _: encoder.compute(instruction, write, origins))
        return function

    return register
