"""Answers that give values or IR, and submissions that only claim to."""

import json

import numpy as np
import pytest

import warplab
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import judge
from warplab.exercises.plans import plan
from warplab.exercises.plans.values import Array, Items, NotPlain, pack, unpack
from warplab.exercises.spec.exercise import FunctionExercise, IrExercise

DOT = """func.func @dot(%x: memref<?xf32>, %y: memref<?xf32>) -> f32 {{
  {}
  %zero = arith.constant 0.0 : f32
  return %zero : f32 }}"""
NONSENSE = (None, True, 7, 2.5, float("nan"), "text", (), (1, 2), (1, 2, 3), ((0,), "a"), {"a": 1}, np.ones((2, 2)))
RETURNING = [item for item in EXERCISES.values() if isinstance(item, FunctionExercise | IrExercise)]


def forged(name, value):
    results = (plan.Result(value),) * len(EXERCISES[name].calls(True))
    return judge(EXERCISES[name], plan.encode(plan.Submission(1, name, results=results)), "secret", grading=True)


def test_values_come_back_as_they_went():
    value = {"a": (1, None, "é", [float("inf")]), "b": np.int8([[1, 2]]).T, "c": np.float32(0.5)}
    (result,) = plan.decode(plan.encode(plan.Submission(1, "x", results=(plan.Result(pack(value)),)))).results
    back = unpack(result.value)
    assert (back["a"], back["b"].tolist(), back["c"]) == ((1, None, "é", (float("inf"),)), [[1], [2]], 0.5)


@pytest.mark.parametrize("value", [object(), {1}, np.array([None]), np.zeros(2**20), 2**80, [[[[[[[[[1]]]]]]]]]])
def test_what_is_not_plain_is_refused(value):
    with pytest.raises(NotPlain):
        pack(value)
    assert "not what the task asks for" in warplab.check(lambda factor: value, "fixed_point").reasons[-1]


@pytest.mark.parametrize("exercise", RETURNING, ids=lambda exercise: exercise.name)
def test_nonsense_earns_nothing_and_never_stops_the_judge(exercise):
    for value in (*NONSENSE, "", "func.func @f() { return }"):
        assert forged(exercise.name, pack(value)).score == 0


def test_a_record_that_lies_about_itself_is_refused():
    assert "does not match its shape" in forged("fixed_point", Array("float32", (2**40,), b"")).reasons[-1]
    deep = 1
    for _ in range(50):
        deep = Items((deep,))
    assert "nested" in forged("fixed_point", deep).reasons[-1]
    assert "too few results" in judge(EXERCISES["ring"], json.dumps({"version": 1, "exercise": "ring"})).reasons[-1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (DOT.format('llvm.inline_asm has_side_effects "trap;", "" : () -> ()'), "llvm.inline_asm cannot be run"),
        ("func.func private @puts()" + DOT.format("func.call @puts() : () -> ()"), "nothing is linked in"),
        ('gpu.module @m [#nvvm.target<link = ["a.bc"]>] {}' + DOT.format("gpu.barrier"), "gpu.module cannot be run"),
    ],
)
def test_the_judge_compiles_nothing_that_could_name_a_file_or_a_library(text, said):
    assert said in forged("ir_dot", text).reasons[-1]


def test_structure_is_read_from_the_operations_and_not_from_the_text():
    loop_free = """func.func @dot(%x: memref<?xf32>, %y: memref<?xf32>) -> f32 {  // scf.for
      %zero = arith.constant 0.0 : f32
      %sum = memref.alloca() : memref<f32>
      memref.store %zero, %sum[] : memref<f32>
      linalg.dot ins(%x, %y : memref<?xf32>, memref<?xf32>) outs(%sum : memref<f32>)
      %total = memref.load %sum[] : memref<f32>
      return %total : f32 }"""
    reasons = warplab.check(warplab.mlir(loop_free), "ir_dot").reasons
    assert "values are right" in reasons[0]
    assert "linalg.dot" in reasons[1]
