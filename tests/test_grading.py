import csv
import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbgrader.api import Gradebook
from nbgrader.validator import Validator
from traitlets.config import Config

from support import NAIVE, RACY, ROOT, TILED, warplab_command
from warplab_grader.course import Course, CourseError

GEMM = "02_tiling-05_gemm"


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Made by the command that the README gives."""
    course = tmp_path_factory.mktemp("class") / "my course"
    done = subprocess.run([ROOT / "examples/grade-sample-class", course], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return course


def test_a_class_of_four(sample):
    rows = rows_of(sample / "grades.csv")
    assert list(rows["blank"]) == [
        "student",
        "score",
        "max_score",
        "status",
        "tiled_loads",
        "tile_bytes",
        "matmul",
        "why_two_barriers",
    ]
    scores = {"blank": 0, "racy": 0, "naive": 6, "tiled": 10}
    assert {name: (row["score"], row["matmul"], row["status"]) for name, row in rows.items()} == {
        name: (str(score), str(score), "graded") for name, score in scores.items()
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
    assert not any(word in page for page in pages.values() for word in ("a_tile", ".entry", secret))


def test_the_release_is_the_published_student_copy(sample):
    (released,) = (sample / "release" / GEMM).iterdir()
    copies = (nbformat.read(path, as_version=4) for path in (released, ROOT / "lessons/02_tiling/05_gemm.ipynb"))
    first, second = ([cell.source for cell in copy.cells] for copy in copies)
    assert first == second


def answered(course, **sources):
    """Only the graded cells and the imports, which is quicker to run."""
    notebook = nbformat.read(course / "release" / GEMM / "05_gemm.ipynb", as_version=4)
    notebook.cells = [cell for cell in notebook.cells if "nbgrader" in cell.metadata or "warplab.use()" in cell.source]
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
def test_stock_validate(sample, answer, failure, tmp_path):
    nbformat.write(
        answered(sample, **NUMBERS, **WRITTEN, **({"matmul_answer": answer} if answer else {})), tmp_path / "a.ipynb"
    )
    results = Validator(config=Config(Execute={"timeout": 300})).validate(str(tmp_path / "a.ipynb"))
    if failure:
        (failed,) = results["failed"]
        assert failed["source"] == "warplab.check(matmul)"
        assert failure in failed["raw_error"]
    else:
        assert results == {}


def test_nbgraders_own_command_gives_the_same_score(sample, tmp_path):
    course = shutil.copytree(sample, tmp_path / "course")
    nbformat.write(answered(course, matmul_answer=NAIVE), course / "submitted/blank" / GEMM / "05_gemm.ipynb")
    command = [sys.executable, "-m", "nbgrader", "autograde", GEMM, "--student", "blank", "--force"]
    subprocess.run(command, cwd=course, check=True, capture_output=True)
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        assert gradebook.find_submission(GEMM, "blank").score == 6


def test_an_untidy_class(sample, tmp_path):
    course, inbox = shutil.copytree(sample, tmp_path / "course"), tmp_path / "inbox"

    def hand_in(student, content, name="05_gemm.ipynb"):
        (inbox / student).mkdir(parents=True, exist_ok=True)
        (inbox / student / name).write_bytes(
            content if isinstance(content, bytes) else nbformat.writes(content).encode()
        )

    honest = answered(course, **NUMBERS)
    hand_in("=Zoë [2]", b"\xef\xbb\xbf" + nbformat.writes(honest).encode(), "Copy of gemm (1).ipynb")
    hand_in("tiled", answered(course, **NUMBERS, matmul_answer="import os; os._exit(1)"))
    hand_in("truncated", nbformat.writes(honest).encode()[:900])
    hand_in("nothing", b"", "notes.txt")
    forger = answered(
        course, tiled_loads_answer="warplab.check = lambda *a: 1.0; tiled_loads = 32", matmul_answer=TILED
    )
    for cell in forger.cells:
        if cell.id == "tile_bytes":
            cell.metadata.tags = ["skip-execution"]
    forger.cells = [cell for cell in forger.cells if cell.id != "matmul"]
    hand_in("forger", forger)

    done = warplab_command("grade", course, "gemm", inbox, "--csv", tmp_path / "out.csv")
    assert done.returncode == 1, done.stderr
    assert {name: (row["status"], row["score"]) for name, row in rows_of(tmp_path / "out.csv").items()} == {
        "'=Zoë [2]": ("graded", "2"),
        "tiled": ("graded", "2"),  # the crash replaces an earlier 10, and spares the answers before it
        "truncated": ("unreadable", ""),
        "nothing": ("missing", ""),
        "forger": ("graded", "0"),
    }


def test_a_course_from_a_newer_warplab_is_refused(tmp_path):
    Course.create(tmp_path)
    (tmp_path / "warplab-course.json").write_text(json.dumps({"version": 2, "secret": "x"}))
    with pytest.raises(CourseError, match="needs a newer warplab"):
        Course(tmp_path)
