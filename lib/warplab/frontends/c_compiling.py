"""From CUDA C++ to PTX: by NVRTC, which is quick and always there, or by nvcc where that will not do."""

from warplab.c_source import host_functions
from warplab.findings.finding import CELL_FILE
from warplab.frontends import nvrtc
from warplab.frontends.nvcc import building
from warplab.runtime.errors import CompileError

_FOR_NVCC = "open source file"  # NVRTC has none of the standard headers


def compile_to_ptx(source: str, target: int, expression: str = "") -> tuple[str, str]:
    """The PTX, and the symbol of `expression`: a kernel's name, with any template arguments."""
    try:
        return nvrtc.compile_to_ptx(source, CELL_FILE, target, expression=expression)
    except CompileError as error:
        if _FOR_NVCC not in str(error) and not host_functions(source):
            raise
    return building.compile_to_ptx(source, target, expression)
