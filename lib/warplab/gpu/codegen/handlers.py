"""Compiles handlers. Each takes a few milliseconds, so they are kept in memory only."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from warplab.gpu.codegen.operation import Operation, Shape
from warplab.ptx_reader.types import Type

Writer = Callable[[Operation], None]


@dataclass(frozen=True)
class Handler:
    address: int
    slot_types: dict[int, Type]  # how it reads each slot, which decides how a constant is laid out


_handlers: dict[Hashable, Handler] = {}


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@global_compiler_lock
def compile_handler(write: Writer, opcode: str, shape: Shape, line: int) -> Handler:
    key = write, opcode, shape
    if key not in _handlers:
        name = f"warplab_handler_{len(_handlers)}"
        operation = Operation(opcode, line, shape, name)
        write(operation)
        operation.close()
        engine = _engine()
        module = llvm.parse_assembly(str(operation.module))
        module.verify()
        engine.add_module(module)
        engine.finalize_object()
        _handlers[key] = Handler(engine.get_function_address(name), operation.slot_types)
    return _handlers[key]
