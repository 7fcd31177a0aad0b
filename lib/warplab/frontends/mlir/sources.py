"""The things that IR can come from, and their text."""

import io
from typing import Any


def is_ir(value: Any) -> bool:
    """Whether it is a module of ours or xDSL's, or a kernel that Triton has compiled."""
    kind = type(value)
    return hasattr(kind, "lower_triton") or hasattr(kind, "verify_") or kind.__name__ == "CompiledKernel"


def text_of(source: Any) -> str:
    if isinstance(source, str):
        return source.removeprefix("\ufeff").replace("\r\n", "\n")
    if not is_ir(source):
        raise TypeError(
            f"Expected IR as text, an xDSL module or a compiled Triton kernel, not {type(source).__name__}."
        )
    if hasattr(source, "lower_triton"):
        return str(source.text)
    if hasattr(source, "asm"):
        from warplab.frontends.triton.generic_form import generic_form

        return generic_form(source.asm["ttir"])
    from xdsl.printer import Printer

    source.verify()
    Printer(text := io.StringIO(), print_generic_format=True).print_op(source)  # the form that needs no dialect
    return text.getvalue()
