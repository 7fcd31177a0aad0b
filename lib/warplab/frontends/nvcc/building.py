"""Builds one file, or one cell's text."""

import functools
import itertools
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from warplab.findings.finding import CELL_FILE
from warplab.forecast import working
from warplab.frontends.nvcc.command import nvcc_command
from warplab.gpu.devices import architecture
from warplab.runtime.errors import CompileError

_USUAL_FLAGS = "--extended-lambda", "--expt-relaxed-constexpr"  # which a file often needs, and cannot state
_FLAG_FOR_HEADER = {
    b"cublas_v2.h": "-lcublas",
    b"cuda.h": "-lcuda",
    b"warplab/hopper.h": "-lcuda",
    b"omp.h": "-Xcompiler=-fopenmp",
}
_HEADER = re.compile(rb"#\s*include\s*[<\"]([\w./]+)")
_NEEDS_LINKING = re.compile(r"requires separate compilation|Unresolved extern function")
_PLACE_IN_PTX = re.compile(r"ptxas \S+, line \d+; ")
_NEEDS = {
    (90, "H100, which has what sm_90 added"): r"sm_90|wgmma|cluster|cp_async_bulk|barrier_arrive_tx",
    (80, "A100, which has what sm_80 added"): r"sm_80|incomplete type.*(?:bfloat16|tf32)",
}


def _nvcc(source: Path, output: Path, target: int, flags: Sequence[str]) -> str:
    """Its warnings."""
    language = ["-x", "cu"] * (source.suffix != ".cu")
    command = nvcc_command(
        [f"-arch=sm_{architecture(target)}", *_USUAL_FLAGS, *language, str(source), "-o", str(output), *flags]
    )
    with working("Compiling"):
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    log = re.sub(rf"(?m)^.*{re.escape(CELL_FILE)}[(:](\d+)\)?", r"line \1", done.stdout)
    if done.returncode:
        newer = (name for (least, name), sign in _NEEDS.items() if target < least and re.search(sign, log))
        hint = "".join(f"\nTry: the virtual {name}." for name in itertools.islice(newer, 1))
        lines = dict.fromkeys(_PLACE_IN_PTX.sub("ptxas ", line) for line in log.strip().splitlines())
        text = "\n".join(lines) if _PLACE_IN_PTX.search(log) else log.strip()  # ptxas repeats itself at each use
        raise CompileError(f"The CUDA C++ does not compile.\n{text}{hint}")
    return log


def build_program(source: Path, program: Path, target: int, flags: Sequence[str] = ()) -> str:
    """It returns the compiler's warnings."""
    flags = [*flags, *filter(None, map(_FLAG_FOR_HEADER.get, _HEADER.findall(source.read_bytes())))]
    try:
        return _nvcc(source, program, target, flags)
    except CompileError as error:
        if not _NEEDS_LINKING.search(str(error)):
            raise
    return _nvcc(source, program, target, [*flags, "-rdc=true"])


class Cell:
    """Text in a file, for as long as this lasts. Its headers may lie in the current folder."""

    def __init__(self, text: str) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="warplab-", ignore_cleanup_errors=True)
        self.source, self.flags = Path(self._folder.name, CELL_FILE), ["-I."]
        self.source.write_text(text, "utf-8", "replace")
        self._programs: dict[int, Path] = {}
        self.warnings = ""

    def program(self, target: int, flags: Sequence[str] = ()) -> Path:
        if target not in self._programs:
            built, program = self.source.with_name("built"), self.source.with_name(f"sm_{target}")
            self.warnings = build_program(self.source, built, target, [*self.flags, *flags])
            program.touch(0o755, exist_ok=False)  # in the grader's sandbox, the linker cannot change a file's mode
            program.write_bytes(built.read_bytes())
            self._programs[target] = program
        return self._programs[target]

    def kept_ptx(self) -> str:
        """That of the program just built, if its flags had `keeping`."""
        return self.source.with_suffix(".ptx").read_text().replace(str(self.source), CELL_FILE)

    @property
    def keeping(self) -> list[str]:
        return ["--keep", f"--keep-dir={self.source.parent}"]


@functools.lru_cache(maxsize=64)
def compile_to_ptx(source: str, target: int, expression: str = "") -> tuple[str, str]:
    """As NVRTC does, but with the host's headers and code."""
    cell = Cell(source + f"\n__device__ void *warplab_named = (void *){expression};" * bool(expression))
    _nvcc(cell.source, output := cell.source.with_suffix(".ptx"), target, [*cell.flags, "-ptx"])
    text = output.read_text().replace(str(cell.source), CELL_FILE)
    named = re.search(r"(?m)^.*\bwarplab_named = ([\w$]+);", text)
    return (text.replace(named[0], ""), named[1]) if named else (text, "")
