import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbgrader.api import Gradebook
from nbgrader.validator import Validator
from traitlets.config import Config

from grading.classes import rows_of
from support import NAIVE, RACY, ROOT, warplab_command
from warplab.lessons import lesson_named
from warplab_grader.course.folder import Course
from warplab_grader.course.settings import CourseError
from warplab_grader.marking.assignment import Assignment
from warplab_grader.reports.report import ClassReport

GEMM = "02_tiling-05_gemm"
GEMM_CELLS = lesson_named("02_tiling/05_gemm").cells()
GEMM_ANSWER = next(cell.text for cell in GEMM_CELLS if "question" in cell.tags)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Made by the command that the README gives."""
    course = tmp_path_factory.mktemp("class") / "my course"
    done = subprocess.run([ROOT / "examples/grade-sample-class", course], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return course


def test_a_class_of_four(sample):
    rows = rows_of(sample / "grades.csv")
    points = {cell.tags.get("check") or cell.tags.get("question"): cell.tags.get("points") for cell in GEMM_CELLS}
    assert list(rows["blank"]) == ["student", "score", "max_score", "status", *filter(None, points), "note"]
    scores = {"blank": 0, "racy": 0, "naive": round(0.6 * points["matmul"], 4), "tiled": points["matmul"]}
    assert {name: (row["score"], row["matmul"], row["status"]) for name, row in rows.items()} == {
        name: (f"{score:g}", f"{score:g}", "graded") for name, score in scores.items()
    }
    with Gradebook(f"sqlite:///{sample}/gradebook.db") as gradebook:
        assert {name: gradebook.find_submission(GEMM, name).score for name in scores} == scores


def test_feedback_explains_and_gives_nothing_away(sample):
    pages = {
        name: (sample / "feedback" / name / GEMM / "05_gemm.html").read_text() for name in ("blank", "racy", "naive")
    }
    assert "matmul: not attempted" in pages["blank"]
    assert "Race on shared array <code>left[0, 0]</code>" in pages["racy"]
    assert "correct, 60% of the marks" in pages["naive"]
    secret = Course(sample).secret
    assert not any(
        word in page for page in pages.values() for word in ("BEGIN SOLUTION", ".entry", secret, GEMM_ANSWER[-80:])
    )


def test_the_report_ranks_by_speed_and_points_out_the_published_solution(sample):
    page = (sample / "reports" / f"{GEMM}.html").read_text()
    fastest = page.partition("The fastest")[2]
    assert 0 < fastest.index(">tiled<") < fastest.index(">naive<")
    assert ">racy<" not in fastest
    assert "matmul: race" in page
    assert "like each other: racy, tiled" in page

    report = ClassReport(Assignment(Course(sample), GEMM))
    solution = next(cell.solved for cell in GEMM_CELLS if cell.tags.get("answer") == "matmul")
    report.add("copier", answered(sample, matmul_answer=solution.replace("a_tile", "mine")))
    assert "like the published solution: copier" in report.page([])


def test_the_release_is_the_published_student_copy(sample):
    (released,) = (sample / "release" / GEMM).iterdir()
    copies = (nbformat.read(path, as_version=4) for path in (released, ROOT / "lessons/02_tiling/05_gemm.ipynb"))
    first, second = ([cell.source.partition("\n\n[Open in Colab]")[0] for cell in copy.cells] for copy in copies)
    assert first == second


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A course as the first release made it, with the graded cells of its GEMM lesson. It must go on working."""

    def cell(source, name=None, points=None, kind=nbformat.v4.new_code_cell):
        is_answer = points is None or kind is nbformat.v4.new_markdown_cell
        tags = {"grade_id": name, "grade": bool(points), "locked": not is_answer, "solution": is_answer, "task": False}
        tags |= {"schema_version": 3} | ({"points": points} if points else {})
        return kind(source, id=name or "imports", metadata={"nbgrader": tags} if name else {})

    blank = "# BEGIN SOLUTION\n#: {0} = ...\n{0} = 0\n# END SOLUTION"
    cells = [
        cell("import warplab\nwarplab.use()"),
        cell(blank.format("tiled_loads"), "tiled_loads_answer"),
        cell('warplab.check(tiled_loads, "tiled_loads")', "tiled_loads", 1),
        cell(blank.format("tile_bytes"), "tile_bytes_answer"),
        cell('warplab.check(tile_bytes, "tile_bytes")', "tile_bytes", 1),
        cell("def matmul(a, b, out):\n    # BEGIN SOLUTION\n    pass\n    # END SOLUTION", "matmul_answer"),
        cell("warplab.check(matmul)", "matmul", 10),
        cell("The model answer.", "why_two_barriers", 2, nbformat.v4.new_markdown_cell),
        cell('warplab.progress("02_tiling/05_gemm")') | {"id": "score"},
    ]
    metadata = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=metadata | {"warplab": {"version": 1}})
    root = tmp_path_factory.mktemp("old")
    (root / "source" / GEMM).mkdir(parents=True)
    nbformat.write(nbformat.from_dict(notebook), root / "source" / GEMM / "05_gemm.ipynb")
    (root / "warplab-course.json").write_text('{"version": 1, "secret": "0123abcd"}')
    (root / "nbgrader_config.py").write_text("import warplab_grader\n\nc = get_config()\nwarplab_grader.configure(c)\n")
    Course(root).release(GEMM)
    return root


def answered(course, **sources):
    notebook = nbformat.read(course / "release" / GEMM / "05_gemm.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = sources.get(cell.id, cell.source)
    return notebook


NUMBERS = {"tiled_loads_answer": "tiled_loads = 32", "tile_bytes_answer": "tile_bytes = 8192"}
WRITTEN = {"why_two_barriers": "One guards the writes, and one the reads."}


@pytest.mark.parametrize(
    ("answer", "failure"),
    [(None, "not attempted"), (RACY, "Race on shared array"), (NAIVE, None)],
    ids=["blank", "wrong", "slow"],
)
def test_stock_validate(old, answer, failure, tmp_path):
    nbformat.write(
        answered(old, **NUMBERS, **WRITTEN, **({"matmul_answer": answer} if answer else {})), tmp_path / "a.ipynb"
    )
    results = Validator(config=Config(Execute={"timeout": 300})).validate(str(tmp_path / "a.ipynb"))
    if failure:
        (failed,) = results["failed"]
        assert failed["source"] == "warplab.check(matmul)"
        assert failure in failed["raw_error"]
    else:
        assert results == {}


def test_nbgraders_own_command_and_an_instructors_own_test_cell(old, tmp_path):
    """That cell bears a name that warplab has too."""
    course = shutil.copytree(old, tmp_path / "course")
    master = nbformat.read(course / "source" / GEMM / "05_gemm.ipynb", as_version=4)
    tags = master.cells[2].metadata.nbgrader | {"grade_id": "softmax", "points": 100}
    master.cells.append(nbformat.v4.new_code_cell("assert callable(matmul)", metadata={"nbgrader": tags}))
    nbformat.write(nbformat.from_dict(master), course / "source" / GEMM / "05_gemm.ipynb")
    Course(course).release(GEMM)
    (course / "submitted/naive" / GEMM).mkdir(parents=True)
    nbformat.write(answered(course, matmul_answer=NAIVE), course / "submitted/naive" / GEMM / "05_gemm.ipynb")
    subprocess.run([sys.executable, "-m", "nbgrader", "autograde", GEMM], cwd=course, check=True, capture_output=True)
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        assert gradebook.find_submission(GEMM, "naive").score == 106


def test_an_old_workspaces_notebook_in_a_new_course(old, sample, tmp_path):
    course = shutil.copytree(sample, tmp_path / "course")
    (tmp_path / "inbox/tiled").mkdir(parents=True)
    notebook = answered(old, **NUMBERS, matmul_answer="import os; os._exit(1)")
    nbformat.write(notebook, tmp_path / "inbox/tiled/05_gemm.ipynb")
    done = warplab_command("grade", course, GEMM, tmp_path / "inbox", "--csv", tmp_path / "out.csv")
    assert done.returncode == 0, done.stdout + done.stderr
    row = rows_of(tmp_path / "out.csv")["tiled"]
    # The crash replaces earlier full marks, and spares the answers before it.
    assert (float(row["tiled_loads"]) > 0, float(row["tile_bytes"]) > 0, row["matmul"]) == (True, True, "0")


def test_a_course_from_a_newer_warplab_is_refused(tmp_path):
    Course.create(tmp_path)
    (tmp_path / "warplab-course.json").write_text(json.dumps({"version": 2, "secret": "x"}))
    with pytest.raises(CourseError, match="needs a newer warplab"):
        Course(tmp_path)
