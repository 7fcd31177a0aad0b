"""Links a call into an executable for RISC-V Linux.

It reads the bytes of all its buffers from its standard input, and then writes them to its standard output.
"""

import itertools
import re
import tempfile
from pathlib import Path

from warplab.frontends.mlir.messages import Buffer, Call
from warplab.frontends.mlir.worker.cpu import llvm_ir
from warplab.frontends.mlir.worker.entry import ENTRY
from warplab.frontends.mlir.worker.programs import instructions_in, run_program
from warplab.frontends.mlir.worker.reading import Refused

_TARGET = """
target triple = "riscv64-unknown-linux-gnu"
target datalayout = "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128"
"""
_ABI = '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"target-abi", !"lp64d"}'
# With no compressed instructions, each takes four bytes. Loops stay as the IR has them, and call no memset.
_OPTIONS = (
    "-mattr=+m,+a,+f,+d",
    "-unroll-threshold=0",
    "-unroll-max-count=1",
    "-unroll-full-max-count=0",
    "-disable-loop-idiom-all",
)
_READ, _WRITE = 63, 64


def _function(call: Call) -> str:
    """The buffers never overlap. The linker would find that out, and so make other code than the listing shows."""
    return re.sub(rf"@{ENTRY}\(.*", lambda head: head[0].replace("ptr %", "ptr noalias %"), llvm_ir(call))


def _start(buffers: list[Buffer]) -> str:
    """The program's first instructions, as LLVM IR."""

    def transfers(call: int, file: int) -> list[str]:
        return [f"call void @transfer(i64 {call}, i64 {file}, ptr @b{n}, i64 {size})" for n, size in sizes]

    sizes = list(enumerate(buffer.nbytes for buffer in buffers))
    lines = [
        *(f"@b{n} = internal global [{size} x i8] zeroinitializer, align 64" for n, size in sizes),
        "declare void @transfer(i64, i64, ptr, i64)",
        "declare void @leave(i64)",
        f"declare void @{ENTRY}({', '.join(['ptr'] * len(sizes))})",
        "define void @_start() {",
        *transfers(_READ, 0),
        f"call void @{ENTRY}({', '.join(f'ptr @b{n}' for n, _ in sizes)}) noinline",
        *transfers(_WRITE, 1),
        "call void @leave(i64 0)",
        "unreachable }",
    ]
    return "\n".join(lines)


def _linked(texts: list[str], start: str, product: str, *options: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{number}.ll" for number in range(len(texts) + 1)]
        for name, text in zip(names, [*texts, _ABI], strict=True):
            Path(folder, name).write_text(_TARGET + text, encoding="utf-8")
        run_program("llvm-link", *names, "-o", "all.bc", folder=folder)
        tuning = itertools.chain.from_iterable(("-mllvm", option) for option in _OPTIONS)
        command = (
            "-flavor",
            "gnu",
            "-static",
            "--threads=1",
            "--no-relax",
            "--lto-newpm-passes=default<O2>",
            "-e",
            start,
            "all.bc",
            "-o",
            "out",
        )
        try:
            run_program("lld", *command, *tuning, *options, folder=folder)
        except Refused as refused:
            if missing := re.match(r"undefined symbol: (\w+)", refused.problem.message):
                raise Refused(f"it needs {missing[1]} from a C library, and of those there is only expf") from None
            raise
        return Path(folder, product).read_bytes()


def build(call: Call, buffers: list[Buffer]) -> bytes:
    runtime = Path(__file__).with_name("runtime.ll").read_text(encoding="utf-8")
    return _linked([_function(call), _start(buffers), runtime], "_start", "out")


def assembly(call: Call) -> str:
    return instructions_in(_linked([_function(call)], ENTRY, "out.lto.s", "--lto-emit-asm").decode())
