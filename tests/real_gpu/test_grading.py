"""A course that marks speed by measured time."""

import dataclasses
import json
import os

import nbformat
import pytest

from fakes import libcuda
from fakes.in_process import plugged_in
from grading.classes import hand_in, rows_of
from support import ROOT, TILED, define, warplab_command
from warplab.driver.real.calls import CannotRun
from warplab.driver.real.card import usable_card
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import Hardware, judge
from warplab.exercises.plans.answers import record_answer
from warplab.views.verdicts import as_text
from warplab_grader.course.folder import Course
from warplab_grader.marking import tasks
from warplab_grader.marking.assignment import Assignment
from warplab_grader.running.supervisor import GraderFailure

EXAMPLE = (ROOT / "examples/private_exercise/row_energy.py").read_text().replace("(1280, 1024)", "(64, 256)")
ANSWER = "from numba import cuda, float32\n" + EXAMPLE.partition("# BEGIN SOLUTION")[2].partition("# END")[0]
MATMUL = EXERCISES["matmul"]
QUICK = dataclasses.replace(MATMUL, cases=((3, 5, 2),), speed=dataclasses.replace(MATMUL.speed, sizes=(64, 32, 64)))


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("measured")
    (root / "exercises").mkdir()
    (root / "exercises/row_energy.py").write_text(EXAMPLE)
    (root / "warplab-course.json").write_text(json.dumps({"version": 1, "secret": "s", "speed_by": "measured"}))
    Course(root).release("row_energy")
    return root


def answered(course, kernel):
    notebook = nbformat.read(course / "release/row_energy/row_energy.ipynb", as_version=4)
    next(cell for cell in notebook.cells if cell.id == "row_energy_answer").source = ANSWER.replace("kernel", kernel)
    return {"row_energy.ipynb": notebook}


def test_one_students_fault_reaches_no_other_and_nobody_gets_a_modelled_mark(course, tmp_path):
    kernels = {"ada": "dies_on_hardware", "bo": "sound", "cy": "dies_on_hardware_too", "di": "sound_too"}
    inbox = hand_in(tmp_path / "inbox", {student: answered(course, name) for student, name in kernels.items()})
    environment = os.environ | libcuda.environment(tmp_path)
    done = warplab_command("grade", course, "row_energy", inbox, "--csv", tmp_path / "out.csv", env=environment)
    marks = {student: (row["status"], row["score"]) for student, row in rows_of(tmp_path / "out.csv").items()}
    assert marks == {
        **dict.fromkeys(("ada", "cy"), ("needs_review", "6")),
        **dict.fromkeys(("bo", "di"), ("graded", "10")),
    }, done.stderr
    assert done.returncode == 1
    feedback = {student: next(course.glob(f"feedback/{student}/*/*.html")).read_text() for student in kernels}
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in feedback["ada"]
    assert "needs a measured" in feedback["di"]
    assert not any("mark is from the modelled" in page for page in feedback.values())


def test_with_no_gpu_grading_refuses_to_start(course, tmp_path):
    inbox = hand_in(tmp_path / "inbox", {"ada": answered(course, "sound")})
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    refused = warplab_command("grade", course, "row_energy", inbox, env=environment)
    assert (refused.returncode, "no NVIDIA GPU" in refused.stderr) == (2, True)


def test_a_worker_with_another_gpu_marks_nobody(course):
    terms = dataclasses.replace(Assignment(Course(course), "row_energy").terms, gpu="Fake Tesla T4")
    with (
        plugged_in("a100"),
        pytest.raises(GraderFailure, match="timed on a Fake Tesla T4, and a worker has a Fake A100"),
    ):
        tasks.replay(terms, "row_energy", "")


@pytest.mark.slow
def test_a_gpu_that_fails_the_reference_too_is_no_fault_of_the_students(tmp_path):
    submission = record_answer(QUICK, define(TILED, tmp_path, "matmul"))
    with plugged_in() as fake, pytest.raises(CannotRun, match="reference kernel of matmul gave no time"):
        fake.refusals["cuMemAlloc"] = "OUT_OF_MEMORY"
        judge(QUICK, submission, hardware=Hardware(usable_card(), marks_speed=True))


def test_an_exercise_that_the_gpu_cannot_run_is_modelled_for_all(tmp_path):
    exercise = dataclasses.replace(QUICK, device="a100")
    submission = record_answer(exercise, define(TILED, tmp_path, "matmul"))
    with plugged_in() as fake:
        verdict = judge(exercise, submission, hardware=Hardware(usable_card(), marks_speed=True))
    assert verdict.correct
    assert "The whole class is marked by the modelled time here, since the Fake Tesla T4 cannot" in as_text(verdict)
    assert "cuLaunchKernel" not in fake.calls
