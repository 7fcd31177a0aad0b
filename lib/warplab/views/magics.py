"""The `%%cuda` and `%%mlir` cell magics."""

from typing import Any

from warplab.c_source import host_functions
from warplab.frontends.modules import cuda_c
from warplab.frontends.programs import Program
from warplab.notebook.lines import line_of_the_magic
from warplab.views.ir import mlir


def run_cuda_cell(namespace: dict[str, Any], line: str, cell: str) -> None:
    module_name = line.strip()
    if module_name and not module_name.isidentifier():
        raise ValueError(f"%%cuda takes one optional name for the module, not {module_name!r}.")
    source = "\n" * line_of_the_magic() + cell  # so that lines have the editor's numbers
    if "main" in host_functions(source):
        namespace.update(dict.fromkeys(("main", module_name or "main"), program := Program(source)))
        program()
        return
    module = cuda_c(source)
    names = [*module._names(), *module._host_functions]
    namespace.update({name: module[name] for name in names if names.count(name) == 1})
    if module_name:
        namespace[module_name] = module


def run_mlir_cell(namespace: dict[str, Any], line: str, cell: str) -> None:
    if not (name := line.strip()).isidentifier():
        raise ValueError(f"%%mlir takes one name for the module, as in `%%mlir program`, not {name!r}.")
    namespace[name] = mlir("\n" * line_of_the_magic() + cell.removeprefix("\ufeff"))
