"""How an unset value passes from an instruction's operands to its result."""

import functools
from collections.abc import Callable, Sequence

from warplab.gpu.codegen.lanes import Lanes
from warplab.gpu.codegen.operation import Operation

OriginRule = Callable[[Operation], None]


def any_origin(origins: Sequence[Lanes]) -> Lanes:
    return functools.reduce(Lanes.maximum, origins)


def unset_if_any_operand_is(op: Operation) -> None:
    origins = [origin for operand in range(1, len(op.shape)) for origin in op.origins(operand)]
    combined = any_origin(origins) if origins else op.origins(0)[0].like(0)
    op.set_origins(0, [combined] * len(op.shape[0]))
