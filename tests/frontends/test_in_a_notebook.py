"""Against a real Jupyter kernel."""

import os

import pytest

from fakes import libcuda
from notebook_session import ANSWER, STORIES, session


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    with session(cwd=tmp_path_factory.mktemp("lesson")) as opened:
        yield opened


@pytest.mark.parametrize("story", STORIES)
def test_a_story(notebook, story):
    story(notebook)


def test_every_story_on_a_gpu(tmp_path):
    with session(cwd=tmp_path, env=os.environ | libcuda.environment(tmp_path)) as notebook:
        assert "this computer's" in notebook.banner
        for story in STORIES:
            story(notebook)


def test_the_cuda_magic_defines_kernels_and_counts_its_own_line(notebook):
    notebook.run("%%cuda module\n__global__ void mark(int *x) {\n    x[threadIdx.x] = 7;\n}")
    code = "x = cuda.to_device(np.zeros(2, 'i4')); mark[1, 2](x); print(x.copy_to_host(), '.entry' in module.ptx)"
    assert notebook.run(code) == (None, "[7 7] True\n")
    error, shown = notebook.run("mark[1, 3](x)")
    assert error == "KernelError"
    assert "line 3  thread 2 writes   x[threadIdx.x] = 7;" in shown
    assert "Traceback" not in shown


def test_a_race_on_a_cells_last_line_is_told_after_that_cell_and_only_once(notebook):
    code = (
        "host = cuda.pinned_array(4)\ncuda.to_device(np.ones(4)).copy_to_host(host, stream=cuda.stream())\nhost.sum()"
    )
    error, shown = notebook.run(code)
    assert (error, "line 3  the host uses it" in shown) == (None, True), shown
    assert notebook.run("cuda.synchronize(); print(host.sum())") == (None, "4.0\n")


def test_an_interrupt_that_lands_in_a_finalizer_still_stops_the_cell(notebook):
    notebook.run("import time\nclass Unlucky:\n    def __del__(self): raise KeyboardInterrupt")
    error, shown = notebook.run("Unlucky(); [time.sleep(0.01) for _ in range(3000)]")
    assert (error, shown.count("\n")) == ("KeyboardInterrupt", 0)


NUMBER, IR = 'warplab.check(mine, "blocks_needed")', "%%mlir mine\nfunc.func @f() {\n  return\n}"
CONSTANT, KERNELS = ANSWER.split("\n", 1)


@pytest.mark.parametrize(
    ("cells", "heading", "says"),
    [
        ([("a", "mine = 40"), ("a", "mine = 40 / 0"), NUMBER], "not right yet", "ZeroDivisionError"),
        ([("a", "mine = 40"), ("a", "1 / 0\nmine = 40"), NUMBER], "not right yet", "The cell that defines `mine`"),
        ([("a", "mine = 40"), ("a", "mine 40"), NUMBER], "not right yet", "SyntaxError"),
        ([("a", "mine = 40"), ("a", "mine = 40\n1 / 0"), NUMBER], "correct", None),
        ([("a", "mine = 40"), ("a", "mine = ("), ("a", f"mine = 40\n{NUMBER}")], "correct", None),
        ([("a", "mine = 40"), ("b", "mine = ("), NUMBER], "correct", "Another cell that defines `mine`"),
        ([("c", IR), ("c", IR[:-1]), NUMBER], "not right yet", "this `{` is never closed"),
        (
            [("d", CONSTANT), ("e", KERNELS), ("d", "FACTOR = 1.8 +"), "warplab.check(to_fahrenheit)"],
            "not right",
            "FACTOR",
        ),
    ],
)
def test_which_failed_cells_a_check_speaks_of(notebook, cells, heading, says):
    for cell in cells:
        shown = notebook.run(*cell[::-1])[1] if isinstance(cell, tuple) else notebook.run(cell)[1]
    assert f": {heading}" in next(line for line in shown.splitlines() if "_" in line and "Checking" not in line)
    assert says in shown if says else "old definition" not in shown
