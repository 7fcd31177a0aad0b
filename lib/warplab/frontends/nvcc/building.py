"""Builds one file."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from warplab.frontends.nvcc.command import nvcc_command
from warplab.runtime.errors import CompileError

_USES_CUBLAS = re.compile(rb"#\s*include\s*[<\"]cublas")
_NEEDS_LINKING = re.compile(r"requires separate compilation|Unresolved extern function")
_NEEDS_AMPERE = re.compile(r"sm_80|sm_8\d or higher|incomplete type.*(?:bfloat16|tf32)")


def nvcc(arguments: Sequence[str | Path], folder: Path | None = None) -> str:
    """Its warnings."""
    command = nvcc_command(map(str, arguments))
    done = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        hint = "\nTry: the virtual A100, which has what sm_80 added." * bool(_NEEDS_AMPERE.search(done.stdout))
        raise CompileError(f"The CUDA C++ does not compile.\n{done.stdout.strip()}{hint}")
    return done.stdout


def build_program(source: Path, program: Path, target: int, flags: Sequence[str] = ()) -> str:
    """With the flags that a file most often needs and cannot state. It returns the compiler's warnings."""
    arguments: list[str | Path] = [
        f"-arch=sm_{target}",
        "--extended-lambda",
        "--expt-relaxed-constexpr",
        "-x",
        "cu",
        source,
        "-o",
        program,
        *flags,
    ]
    arguments += ["-lcublas"] * bool(_USES_CUBLAS.search(source.read_bytes()))
    try:
        return nvcc(arguments)
    except CompileError as error:
        if not _NEEDS_LINKING.search(str(error)):
            raise
    return nvcc([*arguments, "-rdc=true"])
