"""Compiles CUDA C++ to PTX with NVRTC, which needs no driver."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from warplab.gpu.devices import architecture
from warplab.runtime.errors import CompileError


def _checked(result: Sequence[Any]) -> Any:
    if result[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"NVRTC failed with {result[0].name}.")
    return result[1] if len(result) == 2 else result[1:]


def version() -> tuple[int, int]:
    return tuple(_checked(nvrtc.nvrtcVersion()))


@functools.cache
def _toolkit_includes() -> tuple[str, ...]:
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl", "nvcc"))
    return tuple(folder for folder in found if folder)


def _text(program: Any, size_of: Any, get: Any) -> str:
    buffer = bytearray(_checked(size_of(program)))
    _checked(get(program, buffer))
    return buffer.decode(errors="replace").rstrip("\0")


@functools.lru_cache(maxsize=64)
def compile_to_ptx(
    source: str, file_name: str, target: int, options: tuple[str, ...] = (), expression: str = ""
) -> tuple[str, str]:
    """The PTX, and the symbol of `expression`: a kernel's name, with any template arguments."""
    flags = [f"--gpu-architecture=compute_{architecture(target)}", "--std=c++17", "--generate-line-info"]
    flags += "--device-int128", *options  # nvcc has that type unasked
    flags += [f"--include-path={folder}" for folder in _toolkit_includes()]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), file_name.encode(), 0, [], []))
    try:
        if expression:
            _checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            log = re.sub(rf"{re.escape(file_name)}\((\d+)\)", r"line \1", log)
            raise CompileError(f"The CUDA C++ does not compile.\n{log.strip()}")
        symbol = _checked(nvrtc.nvrtcGetLoweredName(program, expression.encode())).decode() if expression else ""
        return _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX), symbol
    finally:
        nvrtc.nvrtcDestroyProgram(program)
