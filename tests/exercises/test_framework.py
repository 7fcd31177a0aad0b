"""The lesson format, and the mutants, on a lesson that has one cell of each sort."""

import dataclasses

import pytest

from exercises import answers
from exercises.mutants import KINDS, every_mutant
from warplab import lessons
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import judge
from warplab.exercises.plans.answers import record_answer
from warplab_grader.release.master_copy import master_notebook
from warplab_grader.release.notebooks import student_notebook

SOURCE = """\
# %%
import numpy as np
from numba import cuda

# why?
THREADS = 64
unused = 1 / 0

# %% answer="in_c" language="cuda"
# __global__ void total_kernel(const float *x, float *out, int n) {
#     // BEGIN SOLUTION
#     __shared__ float tile[4][16];
#     int i = blockIdx.x * blockDim.x + threadIdx.x, row = threadIdx.x / 16, col = threadIdx.x % 16;
#     tile[row][col] = i < n ? x[i] : 0;
#     __syncthreads();
#     if (col > 0) return;
#     for (int k = 0; k < 16; k++) atomicAdd(out, tile[row][k]);
#     // END SOLUTION
# }


# %% answer="in_c"
def in_c(x, out):
    out[:] = 0
    # BEGIN SOLUTION
    #: total_kernel[1, 1](x, out, x.size)
    total_kernel[x.size // THREADS + 1, THREADS](x, out, x.size)
    # END SOLUTION


# %% check="in_c" points=1.5
warplab.check(in_c)


# %% starter="mended"
@cuda.jit
def kernel(x, out):
    out[0] += x[cuda.grid(1)]


def mended(x, out):
    out[:] = 0
    kernel[x.size, 1](x, out)


# %% answer="mended"
@cuda.jit
def kernel(x, out):
    tile = cuda.shared.array((4, 16), np.float32)
    i, row, col = cuda.grid(1), cuda.threadIdx.x // 16, cuda.threadIdx.x % 16
    tile[row, col] = x[i] if i < x.size else 0  # é
    cuda.syncthreads()
    if col > 0:
        return
    for k in range(16):
        cuda.atomic.add(out, 0, tile[row, k])


def mended(x, out):
    out[:] = 0
    kernel[x.size // THREADS + 1, THREADS](x, out)


# %% check="mended" points=2
warplab.check(mended)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(lessons, "lessons_folder", lambda: tmp_path)

    def lesson_from(source):
        (tmp_path / "09_test/source").mkdir(parents=True)
        (tmp_path / "09_test/source/01_sorts.py").write_text(source, encoding="utf-8")
        return lessons.lesson_named("sorts")

    return lesson_from


def test_the_students_cells(write):
    cells = {cell.id: cell.source for cell in student_notebook(write(SOURCE)).cells}
    assert "\n# why?\n" in cells["cell-1"]
    assert cells["in_c_answer"].split("\n")[::2] == ["%%cuda", "    // YOUR CODE HERE"]
    assert cells["in_c_answer_2"].endswith("= 0\n    total_kernel[1, 1](x, out, x.size)")
    assert cells["mended_answer"] == SOURCE.split('starter="mended"\n')[1].split("\n\n\n# %%")[0]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (" points=2", "", "with points=N"),
        ('starter="mended"', 'start="mended"', "One has {'start'"),
        ('answer="mended"', 'answer="other"', 'must be answer="mended"'),
        ('starter="mended"', "", "needs a starter cell or BEGIN SOLUTION"),
        (' language="cuda"', "\n# %%cuda", 'language="cuda"'),
    ],
)
def test_a_mistake_in_a_source_is_named(write, old, new, says):
    with pytest.raises(lessons.LessonError, match=says):
        master_notebook(write(SOURCE.replace(old, new)))


@pytest.mark.parametrize(("name", "blank"), [("in_c", "not attempted"), ("mended", "wrong")])
def test_the_solution_the_blank_and_a_mutant_of_each_kind(write, tmp_path, name, blank):
    exercise = dataclasses.replace(
        EXERCISES["to_fahrenheit"],
        name=name,
        lesson=write(SOURCE).name,
        shapes=lambda n: {"x": (n,), "out": (1,)},
        expected=lambda x: (x.sum(), 0.01),
        cases=((100,),),
    )

    def verdict(cells):
        return judge(exercise, record_answer(exercise, answers.answer_from(exercise, cells, tmp_path)))

    assert verdict({}).score == 1
    assert verdict(answers.blank_cells(exercise)).outcome == blank
    last_of_each = {mutant.kind: mutant for mutant in every_mutant(answers.solution_cells(exercise))}
    assert set(last_of_each) == set(KINDS)
    for mutant in last_of_each.values():
        reasons = verdict(mutant.cells).reasons
        assert reasons[1].startswith(("Race", "Unset", "Out of bounds", "`out` is wrong")), (mutant.name, reasons)
