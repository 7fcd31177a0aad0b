"""Programs and rules that the exercises on MLIR share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from warplab.exercises.exercise import Sizes

if TYPE_CHECKING:
    from warplab.frontends.mlir.modules import Module

Structure = Callable[["Module"], str | None]


def product_shapes(rows: int, depth: int, cols: int) -> dict[str, Sizes]:
    return {"a": (rows, depth), "b": (depth, cols), "out": (rows, cols)}


def product_ir(rows: int, depth: int, cols: int) -> str:
    return f"""
!A = tensor<{rows}x{depth}xf32>
!B = tensor<{depth}x{cols}xf32>
!C = tensor<{rows}x{cols}xf32>
func.func @product(%a: !A, %b: !B) -> !C {{
  %zero = arith.constant 0.0 : f32
  %unset = tensor.empty() : !C
  %zeros = linalg.fill ins(%zero : f32) outs(%unset : !C) -> !C
  %c = linalg.matmul ins(%a, %b : !A, !B) outs(%zeros : !C) -> !C
  return %c : !C
}}"""


def without(*prefixes: str, remedy: str) -> Structure:
    def rule(module: Module) -> str | None:
        found = sorted(name for name in module.counts() if name.startswith(prefixes))
        return f"The IR holds {', '.join(found)}.\nTry: {remedy}" if found else None

    return rule


def holding(name: str, remedy: str) -> Structure:
    return lambda module: None if module.counts()[name] else f"The IR holds no {name}.\nTry: {remedy}"
