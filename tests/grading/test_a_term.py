"""What comes after the first pass over a class: marks by hand, resubmissions, new points, lateness and failures."""

import datetime
import json
import shutil
import subprocess
import sys
import zipfile

import nbformat
import pytest
from nbgrader.apps import NbGraderAPI
from sqlalchemy import text
from typer.testing import CliRunner

import warplab_grader
from grading.classes import hand_in, rows_of, saved, zipped
from warplab.cli import app
from warplab.lessons import Cell
from warplab_grader import grading
from warplab_grader.course.folder import Course
from warplab_grader.marking import tasks, workers
from warplab_grader.release.master_copy import blank_answer, notebook_of

QUIZ = [
    Cell(True, "import warplab", {}),
    blank_answer("blocks_needed", "blocks_needed = ..."),
    Cell(True, 'warplab.check(blocks_needed, "blocks_needed")', {"check": "blocks_needed", "points": 4}),
    Cell(False, "The model answer.", {"question": "why", "points": 2}),
]
CANVAS = 'Student,ID,Section,Quiz (7)\nPoints Possible,,,20.00\n"Lee, Sam",1101,A,\n"Doe, Jo",1102,A,\n'
SAM, JO = "leesam_1101", "doejo_1102"


class Term:
    def __init__(self, root):
        self.root, self.course = root, Course(root)

    def run(self, *arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def work(self, number="40", why="Rounding up."):
        notebook = nbformat.read(self.root / "release/quiz/quiz.ipynb", as_version=4)
        notebook.cells[2].source = f"blocks_needed = {number}"
        notebook.cells[4].source = why or notebook.cells[4].source
        return notebook

    def grade(self, download, *options, status=0):
        """Takes a folder, or each student's notebook as from Canvas."""
        if isinstance(download, dict):
            download = zipped(
                self.root.parent / "in.zip", {f"{name}_9_quiz.ipynb": it for name, it in download.items()}
            )
        (exported := self.root.parent / "canvas.csv").write_text(CANVAS)
        files = "--csv", self.root / "out.csv", "--gradebook", exported, "--upload", self.root / "up.csv"
        self.output = self.run("grade", self.root, "quiz", download, *files, *options, status=status)
        self.report = (self.root / "reports/quiz.html").read_text()
        self.uploaded = [line.rpartition(",")[2] for line in (self.root / "up.csv").read_text().splitlines()[2:]]
        return rows_of(self.root / "out.csv")

    def mark(self, student, cell, points, comment=None):
        """As Formgrader's box for points and its Resolve button do."""
        with self.course.gradebook() as gradebook:
            grade = gradebook.find_grade(cell, "quiz", "quiz", student)
            grade.manual_score, grade.needs_manual_grade = points, False
            if comment:
                gradebook.find_comment(f"{cell}_answer", "quiz", "quiz", student).manual_comment = comment
            gradebook.db.commit()

    def set_points(self, number, points):
        master = nbformat.read(path := self.root / "source/quiz/quiz.ipynb", as_version=4)
        master.cells[number].metadata.nbgrader.points = points
        nbformat.write(master, path)

    def page(self, student):
        return (self.root / "feedback" / student / "quiz/quiz.html").read_text()

    def formgrader(self):
        warplab_grader.configure(self.course.config)
        return NbGraderAPI(self.course.directory(), config=self.course.config)


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    Course.create(root := tmp_path_factory.mktemp("term") / "course")
    shutil.rmtree(root / "source")
    (root / "source/quiz").mkdir(parents=True)
    nbformat.write(notebook_of(QUIZ), root / "source/quiz/quiz.ipynb")
    settings = root / "warplab-course.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"late_penalty_per_day": 0.1}))
    (term := Term(root)).run("course", "release", root, "quiz", "--due", "2026-01-15 12:00")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "LocalWorkers", lambda _: workers.Workers())
        term.grade({SAM: term.work(), JO: term.work("39")})
        yield root


@pytest.fixture
def term(graded, tmp_path):
    return Term(shutil.copytree(graded, tmp_path / "course"))


@pytest.mark.parametrize("has_ledger", [True, False], ids=["", "graded by the first release"])
def test_marks_by_hand_are_kept_and_flagged_when_the_work_changes(term, has_ledger):
    term.mark(JO, "blocks_needed", 1, "Nearly.")
    for student in (SAM, JO):
        term.mark(student, "why", 2)
    with term.course.gradebook() as gradebook:
        gradebook.db.execute(text("SELECT 1" if has_ledger else "DROP TABLE warplab_ledger"))
        gradebook.db.commit()
    again = {SAM: term.work(), JO: term.work(why=None)}
    for _ in range(2):
        rows = term.grade(again, status=1)
        assert [(row["status"], row["score"]) for row in rows.values()] == [("needs_review", "3"), ("graded", "6")]
    for place in (rows[JO]["note"], term.output, term.report):
        assert all(f"{cell} was marked by hand before its answer changed" in place for cell in ("blocks_needed", "why"))
    assert "Nearly." in term.page(JO) and term.page(JO).count("awaits another look") == 2
    assert term.formgrader().get_submission("quiz", JO)["needs_manual_grade"]

    term.mark(JO, "blocks_needed", 1)
    assert term.grade(again, status=1)[JO]["note"] == "why was marked by hand before its answer changed"
    term.mark(JO, "why", 0)
    assert term.grade(again)[JO]["score"] == "1" and "another look" not in term.page(JO)


def test_new_points(term):
    term.mark(SAM, "why", 2)
    term.set_points(4, 1)
    row = term.grade({SAM: term.work()})[SAM]
    assert (row["score"], row["max_score"]) == ("6", "6")
    assert all("edits to why that do not count until" in place for place in (row["note"], term.output, term.report))

    term.run("course", "release", term.root, "quiz")
    rows = term.grade({SAM: term.work()}, status=1)
    assert [(row["status"], row["score"]) for row in rows.values()] == [("needs_review", "6"), ("needs_review", "")]
    assert "why was marked by hand out of 2, and is now out of 1" in rows[SAM]["note"]
    assert all(
        "graded before the assignment changed" in place for place in (rows[JO]["note"], term.output, term.report)
    )
    assert term.uploaded == ["", ""] and "6 of 5, which was not entered" in term.output

    term.mark(SAM, "why", 1)
    term.grade(term.root / "submitted")
    assert term.uploaded == ["20.00", "0.00"] and "Warning" not in term.output


def test_any_number_of_points(term):
    term.set_points(3, 1.66667)
    term.run("course", "release", term.root, "quiz")
    assert term.grade({SAM: term.work()}, status=1)[SAM]["blocks_needed"] == "1.66667"


def test_one_late_student_leaves_the_report_whole(term):
    assert list(term.grade({SAM: term.work()})) == [SAM]
    assert "2 graded" in term.report and "1 with 4, 1 with 0" in term.report
    assert "blocks_needed: a wrong result" in term.report


def test_every_route_takes_the_same_penalty_off(term):
    late = {"leesam_LATE_1101": term.work()}
    term.grade(late)
    term.mark(SAM, "why", 1)

    def nbgrader(*arguments):
        subprocess.run([sys.executable, "-m", "nbgrader", *arguments], cwd=term.root, check=True, capture_output=True)

    book = (term.root / "gradebook.db").read_bytes()
    nbgrader("generate_feedback", "quiz", "--force")
    assert "4.5 / 6, after a late penalty of 0.5" in term.page(SAM)
    (term.root / "gradebook.db").write_bytes(book)
    nbgrader("export")
    assert ",5.0,0.5,4.5,6.0" in (term.root / "grades.csv").read_text()
    (term.root / "gradebook.db").write_bytes(book)
    api = term.formgrader()
    tables = api.get_submissions("quiz"), api.get_notebook_submissions("quiz", "quiz"), api.get_students()
    tables += api.get_student_submissions(SAM), api.get_student_notebook_submissions(SAM, "quiz")
    assert [max(row["score"] for row in table) for table in tables] == [4.5] * 5
    assert term.grade(late)[SAM]["score"] == "4.5"


@pytest.mark.parametrize("who", [(), (SAM,), ("1101",)], ids=["all", "by name", "by number"])
def test_an_extension_covers_what_canvas_called_late(term, who):
    late = {"leesam_LATE_1101": term.work(), "doejo_LATE_1102": term.work("39")}
    term.mark(JO, "why", 2)
    assert [row["score"] for row in term.grade(late).values()] == ["1.8", "3.6"]
    term.run("course", "extend", term.root, "quiz", "2026-01-18", *who)
    scores = [1.8 if who else 2, 4]
    assert [row["score"] for row in term.formgrader().get_submissions("quiz")] == scores
    assert [float(row["score"]) for row in term.grade(late).values()] == scores


def test_work_is_never_stamped_in_the_future(term):
    term.run("course", "release", term.root, "quiz", "--due", "2099-01-01")
    assert term.grade({"leesam_LATE_1101": term.work()})[SAM]["score"] == "4"
    stamp = (term.root / "submitted" / SAM / "quiz/timestamp.txt").read_text()
    assert datetime.datetime.fromisoformat(stamp.replace(" UTC", "Z")) <= datetime.datetime.now(datetime.UTC)


def test_an_extension_may_come_before_the_work_and_a_misspelt_one_is_told_of(term, tmp_path):
    assert "check the spelling" in term.run("course", "extend", term.root, "quiz", "2026-01-17 12:00", "al", "bo")
    inbox = hand_in(tmp_path / "inbox", {"al": {"quiz.ipynb": term.work(), "timestamp.txt": b"2026-01-18 10:00 UTC"}})
    assert term.grade(inbox)["al"]["note"] == "a late penalty of 0.4 is taken off; extended to 2026-01-17 12:00 UTC"
    assert "the name on an extension: bo." in term.output


def test_students_from_an_lms_have_names_and_a_way_to_their_feedback(term):
    api = term.formgrader()
    assert [(row["last_name"], row["first_name"]) for row in api.get_submissions("quiz")] == [
        ("Doe", "Jo"),
        ("Lee", "Sam"),
    ]
    released = api.release_feedback("quiz")
    assert released["success"] and "upload reports/quiz-feedback.zip" in released["log"]
    with zipfile.ZipFile(term.root / "reports/quiz-feedback.zip") as archive:
        assert archive.read(f"{SAM}_9_quiz.html").decode() == term.page(SAM)


@pytest.mark.parametrize(("module", "step"), [(tasks, "replay"), (grading, "save_marks")])
def test_a_failure_of_the_graders_loses_nothing_and_stops_nobody_else(term, module, step, monkeypatch):
    real, before = getattr(module, step), term.page(SAM)

    def failing_for_sam(*arguments):
        if SAM in arguments or '"number":40' in str(arguments[-1]):
            raise OSError("No space left on device")
        return real(*arguments)

    monkeypatch.setattr(module, step, failing_for_sam)
    rows = term.grade(term.root / "submitted", "--again", status=1)
    assert [(row["status"], row["score"]) for row in rows.values()] == [("graded", "0"), ("grader_failure", "")]
    assert term.page(SAM) == before and (term.root / "autograded" / SAM / "quiz/quiz.ipynb").exists()
    assert term.formgrader().get_submission("quiz", SAM)["score"] == 4


def test_work_that_lies_deeper_or_has_no_extension(term, tmp_path):
    helped = {"hw/quiz": term.work("__import__('helper').N"), "hw/helper.py": b"N = 40", "README": b""}
    nested = zipped(tmp_path / "outer.zip", {"inner.zip": zipped(tmp_path / "inner.zip", helped).read_bytes()})
    files = {"class/al/work.zip": nested.read_bytes(), "class/bo/work.tar.gz": b"", "stray.ipynb": saved(term.work())}
    rows = term.grade(zipped(tmp_path / "class.zip", files | {"class/cy/a.ipynb": term.work("39")}), status=1)
    assert {name: row["score"] for name, row in rows.items()} == {"al": "4", "bo": "", "cy": "0"}
    assert "(work.tar.gz)" in rows["bo"]["note"] and "not graded: stray.ipynb" in term.output


def test_an_answer_that_raises_before_it_defines_its_name(term):
    (notebook := term.work()).cells[2].source = "\n\nblocks = int('forty')"
    term.grade({SAM: notebook})
    assert "not right yet" in term.page(SAM) and "line 3  blocks = int(" in term.page(SAM)
    assert "<i>3</i>blocks" in term.page(SAM)


def test_a_course_gains_new_lessons_and_keeps_the_rest(term):
    before = {path: path.read_bytes() for path in term.root.rglob("*") if path.is_file()}
    assert "Added 01_execution_model-01_first_kernel, " in term.run("course", "update", term.root)
    assert all(path.read_bytes() == data for path, data in before.items())
    shutil.rmtree(term.root / "source/02_tiling-05_gemm")
    assert term.run("course", "release", term.root, "05_gemm").endswith("02_tiling-05_gemm.\n")
    assert "every lesson already" in term.run("course", "update", term.root)
