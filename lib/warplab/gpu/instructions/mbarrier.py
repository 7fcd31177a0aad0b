"""The barriers in shared memory that sm_80 added, as atomics on one word. PTX leaves its layout open."""

from dataclasses import replace

from warplab.gpu.codegen.opcode import Opcode
from warplab.gpu.codegen.operation import Operation
from warplab.gpu.core.layout import BLOCK_SCOPE, READS, STRONG, WRITES
from warplab.gpu.instructions.memory import Cells, add_access
from warplab.gpu.instructions.move import take_space
from warplab.gpu.loading.encoder import Encoder
from warplab.gpu.loading.registry import decoder, no_forms
from warplab.ptx_reader.syntax import Instruction, Number, Operand, Symbol
from warplab.ptx_reader.types import S32, S64, U32, U64

# From the lowest bit: the arrivals that are pending, those that each phase expects, and the number of the phase.
_BITS = 21
_COUNT, _PHASE = 2**_BITS - 1, 2 * _BITS


def _write_arrival(op: Operation) -> None:
    with op.each_lane():
        cells, count = Cells(op), op.read(1, S32).to(S64).view(U64)
        old = cells.read()
        new = old - count - (count << _BITS if op.take("drop") else 0)
        cells.write(old, (new & _COUNT).eq(0).where(new + (1 << _PHASE) + (new >> _BITS & _COUNT), new))
        cells.report_unset()
        op.write(0, [old])


def _arrive(encoder: Encoder, instruction: Instruction, space: str, operands: list[Operand], kind: str = "") -> None:
    state, address, count = operands
    encoder.encode(instruction.helper("fence.release.cta"))
    opcode, flags = Opcode(f"atom{space}.u64", instruction.line), READS | WRITES | STRONG | BLOCK_SCOPE
    add_access(encoder, instruction, opcode, address, [state, count], _write_arrival, f"atom{kind}.u64", flags)


def _space(opcode: Opcode) -> str:
    space = ".shared" if take_space(opcode) == "shared" else ""
    opcode.finish()
    return space


def arrive_when_copied(encoder: Encoder, instruction: Instruction, opcode: Opcode) -> None:
    """The thread's copies land here. So others must wait for the barrier, and a thread that does not goes unnoticed."""
    opcode.require("arrive")
    counts, space = (1,) if opcode.take("noinc") else (-1, 1), _space(opcode)
    if len(instruction.operands) != 1:
        raise opcode.bad_operands()
    encoder.encode(instruction.helper("cp.async.wait_all"))
    for count in counts:
        like = replace(instruction, synthetic=count < 0)
        _arrive(encoder, like, space, [Symbol("_"), instruction.operands[0], Number(count)])


@decoder("mbarrier", ("b64",), forms=no_forms)
def barrier(encoder: Encoder, instruction: Instruction, opcode: Opcode) -> None:
    def add(name: str, *operands: Operand, is_counted: bool = False) -> None:
        encoder.encode(replace(instruction.helper(name, *operands), synthetic=not is_counted))

    action = opcode.require("init", "inval", "arrive", "arrive_drop", "test_wait", "pending_count")
    opcode.ignore("noComplete", "release", "acquire", "cta")
    by_parity, space, word = opcode.take("parity"), _space(opcode), encoder.temporary(U64)
    match action, instruction.operands:
        case "init", (address, count):
            add("mul.wide.u32", word, count, Number(1 + (1 << _BITS)))
            add(f"st{space}.u64", address, word, is_counted=True)
        case "inval", (address,):
            add(f"st{space}.u64", address, Number(0), is_counted=True)
        case "arrive" | "arrive_drop", (state, address, *counts) if len(counts) < 2:
            _arrive(
                encoder, instruction, space, [state, address, *(counts or [Number(1)])], ".drop" * ("drop" in action)
            )
        case "test_wait", (is_over, address, state):
            add(f"ld.acquire.cta{space}.u64", word, address, is_counted=True)
            if by_parity:
                add("mul.wide.u32", phase := encoder.temporary(U64), state, Number(1 << _BITS))
                add("shl.b64", state := phase, phase, Number(_BITS))
            add("xor.b64", word, word, state)
            add("and.b64", word, word, Number(1 << _PHASE))
            add("setp.ne.u64", is_over, word, Number(0))
        case "pending_count", (count, state):
            add("cvt.u32.u64", low := encoder.temporary(U32), state)
            add("and.b32", count, low, Number(_COUNT), is_counted=True)
        case _:
            raise opcode.bad_operands()
