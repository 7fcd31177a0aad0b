"""A stamp packs one access into 62 bits."""

from typing import NamedTuple

from warplab.findings.ordering.shadows import THREAD_BITS
from warplab.gpu.execution import Execution

_MAX_BLOCK_BITS = 30


class Access(NamedTuple):
    block: int
    clock: int
    thread: int
    pc: int


class Stamps(NamedTuple):
    """Where the fields start, in those of one launch."""

    thread_shift: int
    clock_shift: int
    block_shift: int

    def unpack(self, stamp: int) -> Access:
        block, rest = divmod(stamp, 1 << self.block_shift)
        clock, rest = divmod(rest, 1 << self.clock_shift)
        return Access(block, clock, *divmod(rest, 1 << self.thread_shift))


def stamps_of(execution: Execution) -> Stamps:
    op_bits, block_bits = execution.ops.size.bit_length(), min(execution.geometry.blocks.bit_length(), _MAX_BLOCK_BITS)
    return Stamps(op_bits, op_bits + THREAD_BITS, 62 - block_bits)
