"""Triton IR in the syntax that any MLIR can read, without knowing Triton's dialect."""

import re
import tempfile

from triton._C.libtriton import ir

_MARK = "generic_form"


def generic_form(triton_ir: str) -> str:
    context = ir.context()
    ir.load_dialects(context)
    with tempfile.NamedTemporaryFile("w", suffix=".ttir", encoding="utf-8") as file:
        file.write(triton_ir)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    # Triton has no switch for this, but MLIR prints a module that fails to verify in its generic form.
    module.set_attr(_MARK, ir.builder(context).get_unit_attr())
    return re.sub(rf" \{{{_MARK}\}}|{_MARK}, |, {_MARK}", "", module.str_nodebug())
