"""A function of the IR, and the three places where it can run."""

import functools
import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cuda_paths import get_cuda_paths

from warplab.driver.current import current_device, driver_in_use
from warplab.frontends.arguments import geometry_of, module_numbers
from warplab.frontends.mlir.diagnostics import MlirError, explained
from warplab.frontends.mlir.messages import ALIGNMENT, PAYLOAD, Buffer, Call, GpuProgram, Signature, Type
from warplab.frontends.mlir.origins import with_origins_as_files
from warplab.frontends.mlir.process import ask
from warplab.frontends.numba import session
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.gpu.loading.program import NEWEST_TARGET, link

_TARGETS = ("cpu", "ptx", "riscv")


@dataclass(frozen=True)
class RiscvRun:
    result: Any  # as from a call on the CPU
    instructions: int  # that the emulator executed
    executable: bytes = field(repr=False)


@functools.lru_cache(maxsize=64)
def _gpu_program(call: Call, target: int, is_aligned: bool = True) -> tuple[GpuProgram, int]:
    libdevice = get_cuda_paths()["libdevice"].info
    with explained(f"@{call.name} cannot be compiled for a GPU", call.text):
        program = ask("gpu:compile_for_gpu", GpuProgram, call, target, libdevice, is_aligned)
    return program, next(module_numbers)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__cuda_array_interface__")


def _argument(name: str, wanted: Type, value: Any) -> Buffer | int | float:
    if not wanted.dtype:
        raise MlirError(f"`{name}` has the type {wanted.text}. Only numbers, and plain arrays of them, can be passed.")
    if wanted.kind == "number":
        is_float = np.dtype(wanted.dtype).kind == "f"
        if not isinstance(value, numbers.Real if is_float else numbers.Integral):
            raise MlirError(f"`{name}` must be a number of the type {wanted.text}, not {type(value).__name__}.")
        return float(value) if is_float else int(value)  # type: ignore[call-overload]
    if not _is_array(value):
        raise MlirError(f"`{name}` must be an array for {wanted.text}, not {type(value).__name__}.")
    fits = len(value.shape) == len(wanted.shape) and all(
        size in (None, given) for size, given in zip(wanted.shape, value.shape, strict=True)
    )
    if not fits or value.dtype != wanted.dtype:
        raise MlirError(f"`{name}` is {wanted.text}, and was given {value.dtype} of the shape {value.shape}.")
    return Buffer(tuple(value.shape), wanted.dtype)


class Function:
    """Calling it runs it on the CPU. It is compiled for the shapes and the numbers that it is given."""

    def __init__(self, text: str, name: str, signature: Signature) -> None:
        self._text, self.__name__, self._signature = text, name, signature

    def __repr__(self) -> str:
        return f"<function @{self.__name__}({', '.join(self._names())})>"

    def _names(self) -> list[str]:
        """MLIR forgets them as it parses."""
        head = "\n".join(self._text.split("\n")[max(0, self._signature.line - 1) :][:20])
        names = re.findall(r"%([\w$.-]+)\s*:", head)
        return [(names[n] if n < len(names) else f"arg{n}")[:100] for n in range(len(self._signature.parameters))]

    def _outputs(self) -> list[Buffer]:
        for result in self._signature.results:
            if result.kind == "memref" or not result.dtype or None in result.shape:
                raise MlirError(
                    f"@{self.__name__} returns {result.text}. A caller can take only numbers, and tensors of fixed "
                    "shape.\nTry: take a memref as an argument, and store the result there."
                )
        return [Buffer(result.shape, result.dtype) for result in self._signature.results]  # type: ignore[arg-type]

    def _call(self, values: Sequence[Any]) -> Call:
        names, parameters = self._names(), self._signature.parameters
        if len(values) != len(names):
            raise MlirError(f"@{self.__name__} takes {len(names)} arguments, and was given {len(values)}.")
        return Call(self._text, self.__name__, tuple(map(_argument, names, parameters, values)))

    def _run(self, values: Sequence[Any], execute: Callable[[Call, list[bytes]], list[bytes]]) -> Any:
        """It works on copies. Those of memrefs come back, if they have changed."""
        call, results = self._call(values), [np.zeros(item.shape, item.dtype) for item in self._outputs()]
        kinds = [item.kind for item in self._signature.parameters if item.kind != "number"]
        arrays = [*filter(_is_array, values), *results]
        if not all(isinstance(array, np.ndarray) for array in arrays):
            raise MlirError("A CPU needs NumPy's arrays. For device arrays, use .launch(...).")
        with explained(f"@{self.__name__} failed", self._text):
            after = execute(call, before := [array.tobytes() for array in arrays])
        for kind, array, old, data in zip([*kinds, *["result"] * len(results)], arrays, before, after, strict=True):
            if kind != "tensor" and data != old:
                array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)
        return (tuple(item[()] for item in results) if len(results) > 1 else results[0][()]) if results else None

    def __call__(self, *values: Any) -> Any:
        return self._run(values, lambda call, data: ask("cpu:run", list[bytes], call, data))

    def riscv(self, *values: Any) -> RiscvRun:
        """Links a RISC-V executable, and runs it in an emulator."""
        made: list[Any] = []

        def execute(call: Call, data: list[bytes]) -> list[bytes]:
            executable = ask("riscv:build", bytes, call, [*call.buffers, *self._outputs()])
            after, instructions = ask("emulator:run", tuple[list[bytes], int], executable, data)
            made.extend([instructions, executable])
            return after

        return RiscvRun(self._run(values, execute), *made)

    def assembly(self, target: str, *values: Any) -> str:
        """What it becomes for "cpu", "ptx" or "riscv", given the arguments of a call."""
        if target not in _TARGETS:
            raise ValueError(f"The targets are {', '.join(_TARGETS)}, not {target!r}.")
        call, _ = self._call(values), self._outputs()
        if target == "ptx":
            program, _ = _gpu_program(call, current_device().target)
            text = "\n".join(dict.fromkeys(launch.ptx for launch in program.launches))
            return re.sub(r"(?m)^\s*(\.loc|\.file|\$L__(tmp|func_)).*\n", "", text)
        with explained(f"@{self.__name__} cannot be compiled", self._text):
            return ask(f"{target}:assembly", str, call)

    def _code(self, entry: str, ptx: str) -> Code:
        lines = dict(enumerate(self._text.split("\n"), 1))
        ptx, patterns = with_origins_as_files(ptx, PAYLOAD, lines)
        places = {at for item in link((ptx,)).functions[entry].instructions() for at in item.origin}
        used = [line for file, line in places if file.endswith(PAYLOAD) and line in lines]
        listing = {line: lines[line][:400] for line in range(min(used, default=1), max(used, default=0) + 1)}
        sources = {file: listing for file, _ in places if file.endswith(PAYLOAD)}
        return Code(self.__name__[:200], entry, "mlir", (ptx,), sources=sources | patterns)

    def launch(self, *values: Any) -> None:
        """Runs each gpu.launch with the grid that it states; a function with none runs as a single thread.

        An array for each result follows the arguments.
        """
        driver, outputs, names = driver_in_use(), self._outputs(), self._names()
        if len(values) != len(names) + len(outputs):
            wanted = f"{len(names)} arguments" + f", and then {len(outputs)} for its results" * bool(outputs)
            raise MlirError(f"@{self.__name__} takes {wanted}. It was given {len(values)}.")
        for output, result, value in zip(outputs, self._signature.results, values[len(names) :], strict=True):
            _argument("out", Type(result.text, "tensor", output.dtype, output.shape or (1,)), value)
        call, copies_back = self._call(values[: len(names)]), list[Callable[[], Any]]()
        named = [pair for pair in zip([*names, *["out"] * len(outputs)], values, strict=True) if _is_array(pair[1])]
        views = [(name, session.array_argument(array, 0, copies_back)) for name, array in named]
        is_aligned = not any((view.ptr or 0) % ALIGNMENT for _, view in views)
        program, module = _gpu_program(call, min(driver.device.target, NEWEST_TARGET), is_aligned)
        scratch = [
            (f"line {at}'s buffer", cuda.device_array(item.shape or 1, item.dtype)) for item, at in program.scratch
        ]
        views += [(name, session.array_argument(array, 0, copies_back)) for name, array in scratch]
        pointers = [_pointer(name, view) for name, view in views]
        for launch in program.launches:
            geometry, arguments = geometry_of(launch.grid, launch.block, 0), [pointers[n] for n in launch.buffers]
            driver.launch(Launch(self._code(launch.entry, launch.ptx), module, geometry, tuple(arguments)), 0)
        for copy_back in copies_back:
            copy_back()


def _pointer(name: str, view: Any) -> Pointer:
    if not view._layout.is_contiguous_c:
        raise MlirError(f"`{name}` must be contiguous, in C order.")
    return session.pointer_to(name, view)
