"""The `%%cuda` and `%%mlir` cell magics."""

from typing import Any

from warplab.frontends.modules import cuda_c
from warplab.notebook.lines import line_of_the_magic
from warplab.views.ir import mlir


def run_cuda_cell(namespace: dict[str, Any], line: str, cell: str) -> None:
    module_name = line.strip()
    if module_name and not module_name.isidentifier():
        raise ValueError(f"%%cuda takes one optional name for the module, not {module_name!r}.")
    module = cuda_c("\n" * line_of_the_magic() + cell)  # so that lines have the editor's numbers
    names = module._names()
    namespace.update({name: module[name] for name in names if names.count(name) == 1})
    if module_name:
        namespace[module_name] = module


def run_mlir_cell(namespace: dict[str, Any], line: str, cell: str) -> None:
    if not (name := line.strip()).isidentifier():
        raise ValueError(f"%%mlir takes one name for the module, as in `%%mlir program`, not {name!r}.")
    namespace[name] = mlir("\n" * line_of_the_magic() + cell.removeprefix("\ufeff"))
