"""Reading and writing IR by hand."""

import re
from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.catalog.mlir._structure import holding, without
from warplab.exercises.spec.exercise import Arrays, Exercise, IrExercise, NumberExercise, Sizes
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import summed

if TYPE_CHECKING:
    from warplab.frontends.mlir.modules import Module

LESSON = "04_mlir/01_ir"


def _with_a_peak(random: np.random.Generator, shape: Sizes) -> Arrays:
    """By the length: all below zero or not, and with the largest first, last or in the middle."""
    (n,), x = shape, random.standard_normal(shape)
    x[(0, n - 1, n // 2)[n % 3]] = 6 + random.random()
    return [x - 20 * (n % 2)]


def _iterators_are_true(module: "Module") -> str | None:
    for generic in (item for item in module._operations if item.name == "linalg.generic"):
        kinds = re.findall(r"parallel|reduction", generic.attributes["iterator_types"])
        in_output = generic.attributes["indexing_maps"].rpartition("->")[2]
        if any((f"d{axis}" in in_output) != (kind == "parallel") for axis, kind in enumerate(kinds)):
            return (
                f"The iterator types of the linalg.generic on line {generic.line} are not true. One thread does not "
                "mind, but a compiler that believed them could make a race.\nTry: which iterators pick an element of "
                "the output, and which add into the same one?"
            )
    return None


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "carried_values",
        LESSON,
        answer=7,
        explanation="%i is 1, 3, 5 and 7. The pair goes from (0, 1) to (1, 1), (1, 4), (4, 6) and (6, 11)."
        " The function returns the second of those less 4.",
        hint="Write down %i, %a and %b at the start of each round. What is yielded becomes the next %a and %b.",
        near_misses={
            2: "Which of the loop's two results is %r#1? And does %i reach 7?",
            11: "That is the loop's result. One more operation follows it.",
        },
    ),
    IrExercise(
        "ir_dot",
        LESSON,
        shapes=lambda n: {"x": (n,), "y": (n,), "out": (1,)},
        inputs=normal_inputs,
        expected=lambda x, y: summed(x * y),
        cases=((1,), (2,), (37,)),
        grading_cases=((300,),),
        structure=(without("linalg.", "memref.alloc", remedy="carry the sum in the iter_args of an scf.for."),),
        instructions_per_thread=2**20,
    ),
    IrExercise(
        "ir_peak",
        LESSON,
        shapes=lambda n: {"x": (n,), "out": (1,)},
        inputs=_with_a_peak,
        expected=np.max,
        cases=((1,), (4,), (8,), (9,), (47,)),
        grading_cases=((6,), (103,)),
        instructions_per_thread=2**20,
    ),
    IrExercise(
        "ir_distances",
        LESSON,
        shapes=lambda n, m, axes: {"points": (n, axes), "centres": (m, axes), "out": (n, m)},
        inputs=normal_inputs,
        expected=lambda points, centres: summed((points[:, None] - centres) ** 2, axis=2, roundings=4),
        cases=((1, 1, 1), (3, 3, 3), (7, 4, 2), (2, 5, 19)),
        grading_cases=((20, 9, 5),),
        structure=(
            holding("linalg.generic", "describe the sum with indexing maps."),
            without("scf.", "affine.for", "cf.", remedy="leave the loops to linalg. linalg.fill can clear `out`."),
            _iterators_are_true,
        ),
        instructions_per_thread=2**20,
    ),
)
