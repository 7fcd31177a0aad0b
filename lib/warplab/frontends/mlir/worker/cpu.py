"""Compiles a call to LLVM's dialect, and runs it in this process."""

import ctypes
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import llvm
from mlir.execution_engine import ExecutionEngine

from warplab.frontends.mlir.messages import Call
from warplab.frontends.mlir.worker import reading
from warplab.frontends.mlir.worker.entry import ENTRY, TO_SCALARS, VECTORS_TO_LLVM, specialised
from warplab.frontends.mlir.worker.programs import instructions_in, run_program

_TO_LLVM = (
    f"{TO_SCALARS}, convert-scf-to-cf, {VECTORS_TO_LLVM}, convert-math-to-llvm, convert-math-to-libm, "
    "finalize-memref-to-llvm, convert-func-to-llvm{use-bare-ptr-memref-call-conv=1}, convert-to-llvm, "
    "reconcile-unrealized-casts"
)


def lowered(call: Call, checks_bounds: bool = False) -> Any:
    """Its ENTRY takes a plain pointer for each buffer."""
    module = specialised(call)
    for launch in reading.named(module, "gpu.launch"):
        raise reading.Refused("a CPU cannot run a gpu.launch. Call .launch(...) to run it on the GPU", launch)
    reading.run(module, "generate-runtime-verification, " * checks_bounds + _TO_LLVM)
    return module


def llvm_ir(call: Call) -> str:
    with reading.complaints():
        return str(llvm.translate_module_to_llvmir(lowered(call).operation))


def run(call: Call, data: list[bytes]) -> list[bytes]:
    module = ir.Module.parse(str(lowered(call, checks_bounds=True)))
    with reading.complaints():
        engine = ExecutionEngine(module, opt_level=2)
    arrays = [np.frombuffer(item, np.uint8).copy() for item in data]
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    packed = (ctypes.c_void_p * len(pointers))(*map(ctypes.addressof, pointers))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(ENTRY))(packed)
    return [array.tobytes() for array in arrays]


def assembly(call: Call) -> str:
    return instructions_in(run_program("llc", "-O2", text=llvm_ir(call)))
