"""Tiling and fusion by schedule."""

from typing import TYPE_CHECKING

from warplab.exercises.catalog._ir import product_ir, product_shapes
from warplab.exercises.exercise import Exercise, IrExercise, NumberExercise
from warplab.exercises.inputs import extreme_rows, normal_inputs
from warplab.exercises.rules import at_most
from warplab.exercises.tolerances import matrix_product, softmax_rows

if TYPE_CHECKING:
    from warplab.frontends.mlir.modules import Module

LESSON = "04_mlir/04_schedules"


def _softmax_ir(rows: int, cols: int) -> str:
    return f"""
!grid = tensor<{rows}x{cols}xf32>
!column = tensor<{rows}xf32>
#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#fold = {{indexing_maps = [#each, #row], iterator_types = ["parallel", "reduction"]}}
#spread = {{indexing_maps = [#each, #row, #each], iterator_types = ["parallel", "parallel"]}}
func.func @softmax(%x: !grid) -> !grid {{
  %lowest = arith.constant 0xFF800000 : f32
  %zero = arith.constant 0.0 : f32
  %grid = tensor.empty() : !grid
  %column = tensor.empty() : !column
  %lows = linalg.fill ins(%lowest : f32) outs(%column : !column) -> !column
  %zeros = linalg.fill ins(%zero : f32) outs(%column : !column) -> !column
  %peaks = linalg.generic #fold ins(%x : !grid) outs(%lows : !column) attrs = {{peaks}} {{
    ^body(%value: f32, %so_far: f32):
      %larger = arith.maximumf %value, %so_far : f32
      linalg.yield %larger : f32
  }} -> !column
  %weights = linalg.generic #spread ins(%x, %peaks : !grid, !column) outs(%grid : !grid) attrs = {{weights}} {{
    ^body(%value: f32, %peak: f32, %unused: f32):
      %shifted = arith.subf %value, %peak : f32
      %weight = math.exp %shifted : f32
      linalg.yield %weight : f32
  }} -> !grid
  %sums = linalg.generic #fold ins(%weights : !grid) outs(%zeros : !column) attrs = {{sums}} {{
    ^body(%weight: f32, %so_far: f32):
      %more = arith.addf %weight, %so_far : f32
      linalg.yield %more : f32
  }} -> !column
  %shares = linalg.generic #spread ins(%weights, %sums : !grid, !column) outs(%grid : !grid) attrs = {{shares}} {{
    ^body(%weight: f32, %sum: f32, %unused: f32):
      %share = arith.divf %weight, %sum : f32
      linalg.yield %share : f32
  }} -> !grid
  return %shares : !grid
}}"""


def _one_exp(module: "Module") -> str | None:
    if (count := module.passes("canonicalize").counts()["math.exp"]) == 1:
        return None
    return (
        f"The IR has {count} math.exp that are used, so it works the weights out more than once.\n"
        "Try: look at .steps() for your schedule. Which pass merges operations that are the same?"
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "untiled_sectors",
        LESSON,
        answer=16 * 4096 + 512,
        tolerance=0.03,
        explanation="b is 4,096 sectors, and has left L1 by the time that the next row of a wants it. "
        "16 × 4,096 is 65,536, and a adds 512.",
        hint="How many sectors is b? How often is all of it read, and is it still in L1 the next time?",
        near_misses={
            4608: "That is each input once. Does b fit in L1?",
            524_288: "That is the number of loads from b. A sector holds 8 values, and one column's sectors fit in L1.",
        },
    ),
    IrExercise(
        "tiling_schedule",
        LESSON,
        shapes=product_shapes,
        inputs=normal_inputs,
        expected=matrix_product,
        cases=((3, 5, 2), (16, 256, 128), (8, 2048, 32)),
        grading_cases=((17, 70, 41),),
        given=product_ir,
        rules=(
            at_most(
                "l2_read_sectors",
                lambda rows, depth, cols: 64 + 3 * (rows * depth + depth * cols + rows * cols) // 16,
                "work out how many bytes of a, b and the result one tile touches at these shapes. Do they fit in L1? "
                "Is all of each sector used? And how often is the same part of b needed again?",
            ),
        ),
    ),
    IrExercise(
        "fusing_schedule",
        LESSON,
        shapes=lambda rows, cols: {"x": (rows, cols), "out": (rows, cols)},
        inputs=extreme_rows,
        expected=softmax_rows,
        cases=((8, 5), (64, 1024)),
        grading_cases=((32, 1500),),
        given=_softmax_ir,
        rules=(
            at_most(
                "l2_read_sectors",
                lambda rows, cols: 64 + 3 * rows * cols // 16,
                "see in .steps() whether all four operations end up in the loop. Fuse each one only after all that "
                "read its result. Does a tile fit in L1?",
            ),
        ),
        structure=(_one_exp,),
    ),
)
