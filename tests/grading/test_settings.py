"""Weights, deadlines, the LMS's files, an instructor's own tests, and Gradescope."""

import json
import shutil
import subprocess
import sys
import zipfile

import nbformat
import pytest

import warplab
from grading.classes import (
    ANSWERS,
    ASSIGNMENT,
    LESSON,
    NOTEBOOK,
    grade,
    hand_in,
    new_course,
    solved,
    zipped,
)
from support import NAIVE, TILED, define, warplab_command
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import judge
from warplab.exercises.plans.answers import record_answer
from warplab.gpu.core.native import cache_directory
from warplab_grader.course.folder import Course
from warplab_grader.course.settings import CourseError, weighted
from warplab_grader.platforms import gradescope
from warplab_grader.platforms.gradescope import write_bundle
from warplab_grader.release.notebooks import student_notebook
from warplab_grader.reports.similarity import groups_of_alike, shape_of


def set_to(course, **settings):
    path = course / "warplab-course.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.fixture
def course(tmp_path):
    return new_course(tmp_path / "course")


def test_a_canvas_download_with_a_late_student_to_the_upload(course, tmp_path):
    set_to(course, late_penalty_per_day=0.25)
    assert warplab_command("course", "release", course, ASSIGNMENT, "--due", "2026-01-15 23:59 +0100").returncode == 0
    files = {
        f"müllerzoë_LATE_1201_90_{NOTEBOOK}": solved(),
        "王芳_1202_91_a.ipynb": solved(),
        "doejo_1203_92_a.ipynb": b"",
    }
    exported, upload = tmp_path / "exported.csv", tmp_path / "upload.csv"
    exported.write_text(
        "Student,ID,SIS User ID,SIS Login ID,Section,First kernel (77)\n    Points Possible,,,,,10.00\n"
        '"Müller, Zoë",1201,,,A,\n王芳,1202,,,A,\n"Doe, Jo",1203,,,A,\n'
    )
    rows = grade(course, zipped(tmp_path / "a.zip", files), "--gradebook", exported, "--upload", upload, status=1)
    assert "late penalty of 2" in rows["müllerzoë_1201"]["note"]
    assert [line.rpartition(",")[2] for line in upload.read_text().splitlines()[2:]] == ["6.00", "8.00", ""]

    stamps = {"just": b"2026-01-15 22:59:00 UTC", "two days": b"2026-01-17 00:00:00 +0100", "a year": b"2027-01-15"}
    inbox = hand_in(
        tmp_path / "inbox", {name: {NOTEBOOK: solved(), "timestamp.txt": at} for name, at in stamps.items()}
    )
    assert {name: row["score"] for name, row in grade(course, inbox).items()} == {
        "just": "8",
        "two days": "4",
        "a year": "0",
    }


def test_a_course_that_has_lost_its_release_folder(course, tmp_path):
    shutil.rmtree(course / "release")
    notebook = student_notebook(LESSON)
    notebook.cells = [cell for cell in notebook.cells if cell.id != "blocks_needed_answer"]
    assert grade(course, hand_in(tmp_path / "inbox", {"blank": notebook}))["blank"]["score"] == "0"


def test_the_weight_of_speed(tmp_path):
    exercise = EXERCISES["matmul"]
    naive = record_answer(exercise, define(NAIVE, tmp_path, "matmul"), grading=True)
    scores = [judge(weighted(exercise, weight), naive, grading=True).score for weight in (0, 0.25)]
    assert scores == [1, 0.75]
    levels = weighted(EXERCISES["transpose"], 1).speed.levels
    assert [level.score for level in levels] == pytest.approx([0.5, 1])
    assert weighted(EXERCISES["lamplight"], 0) is EXERCISES["lamplight"]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"speed_weight": 40}, "from 0 to 1"),
        ({"speed_wieght": 0.4}, "Did you mean"),
        ({"worked_solutions": "no"}, "bool"),
    ],
)
def test_a_faulty_setting(course, settings, says):
    set_to(course, **settings)
    with pytest.raises(CourseError, match=says):
        Course(course)


def test_worked_solutions_can_be_switched_off(course, monkeypatch):
    monkeypatch.setenv("WARPLAB_SOLUTIONS", "on")
    assert "cuda.grid" in repr(warplab.solution("to_fahrenheit"))
    set_to(course, worked_solutions=False)
    exec(nbformat.read(Course(course).release(ASSIGNMENT) / NOTEBOOK, as_version=4).cells[0].source, {})
    assert repr(warplab.solution("to_fahrenheit")) == "Your course has switched the worked solutions off."


def test_an_instructors_own_tests(course, tmp_path):
    master = nbformat.read(path := course / "source" / ASSIGNMENT / NOTEBOOK, as_version=4)
    tests = {
        "warns": "import sys; print('careful', file=sys.stderr)",
        "hidden": "# BEGIN HIDDEN TESTS\nassert blocks_needed == 12345, 'private words'\n# END HIDDEN TESTS",
        "partly": "np.float64(0.5)",
        "is_false": "blocks_needed == 1",
        "exits": "import os; os._exit(0)",
        "misnamed": 'warplab.check(1, "blocks_needed")',
    }
    for name, source in tests.items():
        tags = {"grade": True, "grade_id": name, "locked": True, "points": 1, "schema_version": 3, "solution": False}
        master.cells.append(nbformat.v4.new_code_cell(source, metadata={"nbgrader": tags}))
    nbformat.write(nbformat.from_dict(master), path)
    Course(course).release(ASSIGNMENT)
    row = grade(course, hand_in(tmp_path / "inbox", {"jo": solved()}))["jo"]
    assert [row[name] for name in (*tests, "to_fahrenheit")] == ["1", "0", "0.5", "0", "0", "0", "3"]
    assert "private words" not in next((course / "feedback").rglob("*.html")).read_text()


def test_a_disguised_copy_is_found_and_other_work_is_not():
    disguised = TILED.replace("left", "first").replace("total", "acc").replace("\n\n", "\n# mine\n")
    answers = {
        "a": TILED,
        "b": disguised,
        "c": NAIVE,
        "d": ANSWERS["owning_thread_answer"],
        "e": "owning_thread = 5000 % 256",
    }
    assert groups_of_alike({name: shape_of(source) for name, source in answers.items()}) == [["a", "b"]]


@pytest.fixture
def autograder(course, tmp_path):
    """Laid out as Gradescope does."""
    assert warplab_command("course", "gradescope", course, "first_kernel").returncode == 0
    zipfile.ZipFile(course / "gradescope" / f"{ASSIGNMENT}.zip").extractall(root := tmp_path / "autograder" / "source")
    (root / "run_autograder").rename(root.parent / "run_autograder")
    return root.parent


def results_for(root, work):
    hand_in(root, {"submission": work})
    subprocess.run(["bash", root / "run_autograder"], check=True)
    return json.loads((root / "results/results.json").read_text())


def test_gradescope(autograder):
    (autograder / "source/venv").symlink_to(sys.prefix)
    (autograder / "source/cache").symlink_to(cache_directory().parents[1])
    results = results_for(autograder, {"a.ipynb": solved(blocks_needed_answer="blocks_needed = 39")})
    assert [(test["name"], test["score"], test["max_score"]) for test in results["tests"]] == [
        *(("blocks_needed", 0, 1), ("owning_thread", 1, 1), ("to_fahrenheit", 3, 3), ("neighbour_differences", 3, 3))
    ]
    assert (results["score"], "9,984" in results["tests"][0]["output"]) == (7, True)
    assert "truncated" in results_for(autograder, {"a.ipynb": b"{"})["output"]


@pytest.mark.parametrize(("ending", "says"), [("kill -9 $$", "at least 2 GB"), ("exec sleep 9", "autograder timeout")])
def test_gradescopes_results_name_the_setting_to_raise(autograder, ending, says):
    (python := autograder / "source/venv/bin/python").parent.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\n{ending}")
    python.chmod(0o755)
    script = autograder / "run_autograder"
    script.write_text(script.read_text().replace("timeout 570 ", "timeout 1 "))
    output = results_for(autograder, solved())["output"]
    assert output.startswith("NOT GRADED") and says in output


def test_gradescope_with_no_landlock(course, tmp_path, monkeypatch):
    monkeypatch.setattr(gradescope, "why_unavailable", lambda: "There is no sandbox.")
    assert "gradescope --no-sandbox" in gradescope.results_of(Course(course), tmp_path, confined=True)["output"]


@pytest.mark.parametrize(("lesson", "extra"), [("schedules", "xtc-mlir"), ("pytorch", "warplab[frameworks]")])
def test_a_bundle_pins_the_compilers_unless_torch_will_choose_them(course, lesson, extra):
    with zipfile.ZipFile(write_bundle(Course(course), lesson, confined=True)) as bundle:
        extras, pins = (bundle.read(name).decode() for name in ("extras.txt", "constraints.txt"))
    assert (extras.startswith(extra), "numba==" in pins) == (True, True)
    assert ["triton==" in pins, "nvidia-" in pins] == [lesson != "pytorch"] * 2


@pytest.mark.slow
def test_gradescopes_own_set_up(autograder):
    subprocess.run(["bash", autograder / "source/setup.sh"], check=True)
    assert results_for(autograder, solved())["score"] == 8
