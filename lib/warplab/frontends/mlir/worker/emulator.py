"""Runs a RISC-V executable in Unicorn, with three system calls: read, write and exit."""

import io
import struct
from typing import Any

import unicorn
from unicorn import riscv_const as registers

from warplab.frontends.mlir.worker.reading import Refused

MAX_INSTRUCTIONS, MAX_BYTES = 20_000_000, 2**28

_PAGE, _STACK_TOP, _STACK_BYTES = 2**12, 2**31, 2**23
_TRANSLATED_BYTES = 2**24  # for its own machine code. Unasked, it reserves a gigabyte
_FLOATS_ON = 0x6000  # in mstatus
_LOADABLE, _READ, _WRITE = 1, 63, 64
_ARGUMENTS = [getattr(registers, f"UC_RISCV_REG_A{number}") for number in (7, 0, 1, 2)]


def _load(machine: Any, executable: bytes) -> int:
    """Returns the entry point."""
    entry, table = struct.unpack_from("<QQ", executable, 24)
    row_size, rows = struct.unpack_from("<HH", executable, 54)
    headers = [struct.unpack_from("<IIQQQQQ", executable, table + row * row_size) for row in range(rows)]
    segments = [
        (at, executable[start : start + stored], size)
        for kind, _, start, at, _, stored, size in headers
        if kind == _LOADABLE
    ]
    low, high = min(at for at, _, _ in segments) // _PAGE, -(-max(at + size for at, _, size in segments) // _PAGE)
    if (high - low) * _PAGE > MAX_BYTES:
        raise Refused(f"it needs more than the emulator's {MAX_BYTES >> 20} MiB")
    machine.mem_map(low * _PAGE, (high - low) * _PAGE)
    for at, data, _ in segments:
        machine.mem_write(at, data)
    return int(entry)


class _Process:
    def __init__(self, given: bytes) -> None:
        self.given, self.written, self.instructions, self.status = io.BytesIO(given), io.BytesIO(), 0, -1

    def count(self, machine: Any, address: int, size: int, _: Any) -> None:
        self.instructions += size // 4
        if self.instructions > MAX_INSTRUCTIONS:
            machine.emu_stop()

    def system_call(self, machine: Any, *_: Any) -> None:
        number, first, address, size = map(machine.reg_read, _ARGUMENTS)
        if number == _READ:
            machine.mem_write(address, data := self.given.read(size))
            machine.reg_write(_ARGUMENTS[1], len(data))
        elif number == _WRITE:
            machine.reg_write(_ARGUMENTS[1], self.written.write(machine.mem_read(address, min(size, MAX_BYTES))))
        else:
            self.status = first
            machine.emu_stop()


def run(executable: bytes, data: list[bytes]) -> tuple[list[bytes], int]:
    """The buffers afterwards, and the instructions that it took."""
    machine, process = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64), _Process(b"".join(data))
    machine.ctl_set_tcg_buffer_size(_TRANSLATED_BYTES)
    entry = _load(machine, executable)
    machine.mem_map(_STACK_TOP - _STACK_BYTES, _STACK_BYTES)
    machine.reg_write(registers.UC_RISCV_REG_SP, _STACK_TOP)
    machine.reg_write(registers.UC_RISCV_REG_MSTATUS, _FLOATS_ON)
    machine.hook_add(unicorn.UC_HOOK_BLOCK, process.count)
    machine.hook_add(unicorn.UC_HOOK_INTR, process.system_call)
    try:
        machine.emu_start(entry, 0)
    except unicorn.UcError as error:
        raise Refused(f"the emulator stopped it: {error}. Run it on the CPU, which checks every index") from None
    if process.instructions > MAX_INSTRUCTIONS:
        raise Refused(f"it did not finish within {MAX_INSTRUCTIONS:,} instructions. Give it smaller arrays")
    if process.status:
        raise Refused("it ran out of its 16 MiB of heap" if process.status == 2 else "it did not exit cleanly")
    process.written.seek(0)
    return [process.written.read(len(item)) for item in data], process.instructions
