"""Programs and rules that the exercises on MLIR share."""

from __future__ import annotations

import ast
import functools
import textwrap
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from warplab.exercises.spec.exercise import Sizes
from warplab.lessons import lesson_named

if TYPE_CHECKING:
    from warplab.frontends.mlir.modules import Module

Structure = Callable[["Module"], str | None]


def product_shapes(rows: int, depth: int, cols: int) -> dict[str, Sizes]:
    return {"a": (rows, depth), "b": (depth, cols), "out": (rows, cols)}


def payload_in(lesson: str, function: str) -> Callable[..., str]:
    """That function of the lesson, made to give its IR as text. So a check uses the very IR that students read."""

    @functools.cache
    def payload(*sizes: int) -> str:
        source = lesson_named(lesson).source
        definitions = ast.parse(source.read_text(encoding="utf-8")).body
        wanted = [node for node in definitions if getattr(node, "name", None) == function]
        names: dict[str, Any] = {"warplab": SimpleNamespace(mlir=textwrap.dedent)}
        exec(compile(ast.Module(wanted, []), source, "exec"), names)
        return names[function](*sizes)

    return payload


def without(*prefixes: str, remedy: str) -> Structure:
    def rule(module: Module) -> str | None:
        found = sorted(name for name in module.counts() if name.startswith(prefixes))
        return f"The IR holds {', '.join(found)}.\nTry: {remedy}" if found else None

    return rule


def holding(name: str, remedy: str) -> Structure:
    return lambda module: None if module.counts()[name] else f"The IR holds no {name}.\nTry: {remedy}"
