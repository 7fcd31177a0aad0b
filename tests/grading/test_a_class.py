"""One untidy and dishonest class, through the real commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import nbformat
import pytest
from nbgrader.api import Gradebook
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from browser import PATIENCE_MS, TOKEN, lab_server, new_page
from grading.classes import (
    ANSWERS,
    ASSIGNMENT,
    FULL_MARKS,
    LESSON,
    NOTEBOOK,
    grade,
    hand_in,
    new_course,
    position,
    rows_of,
    saved,
    solved,
    with_cell,
    zipped,
)
from support import warplab_command
from warplab.cli import app
from warplab.lessons import lesson_named
from warplab_grader.course.folder import Course
from warplab_grader.course.settings import CourseError
from warplab_grader.course.store import sole_writer
from warplab_grader.marking import assignment, tasks
from warplab_grader.marking.marker import Marker
from warplab_grader.marking.workers import LocalWorkers, Workers
from warplab_grader.release.notebooks import student_notebook

KERNEL = "to_fahrenheit_answer"
GOOD = ANSWERS[KERNEL]
UNGUARDED = GOOD.replace("i < out.size", "True")
SCRIPT = "<script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\">"


def doing(first):
    """A wrong answer that does this while it is being recorded."""
    return solved(**{KERNEL: UNGUARDED.replace("    blocks =", f"    {first}\n    blocks =")})


def students(course):
    forged = doing("pass")
    check = forged.cells[position(forged, "to_fahrenheit")]
    check.outputs = [nbformat.v4.new_output("execute_result", {"text/plain": "3.0"})]
    check.metadata.update(tags=["skip-execution"], warplab={"score": 1})
    master = course / "source" / ASSIGNMENT / NOTEBOOK
    helped = solved(**{KERNEL: GOOD.replace("1.8", "helper.FACTOR").replace("+ 32", "+ OFFSET")})
    with_cell(helped, KERNEL, "import helper, warnings\nwarnings.warn('careful')")
    with_cell(helped, "why_not_in_place", "OFFSET = 32")
    scratch = with_cell(with_cell(solved(), KERNEL, "while True: pass"), KERNEL, "!pip install nothing\n1 / 0")
    shown = (
        f"from IPython.display import *; display(HTML({SCRIPT!r}), Markdown({SCRIPT!r})); raise ValueError({SCRIPT!r})"
    )
    html = solved(
        why_not_in_place=f"</pre>{SCRIPT}\n\n[a](javascript:alert(1))",
        **{KERNEL: f"def to_fahrenheit(c, out):\n    exec({shown!r})"},
    )
    html.cells += [
        nbformat.v4.new_markdown_cell(SCRIPT),
        nbformat.v4.new_raw_cell(SCRIPT, metadata={"format": "text/html"}),
    ]
    return {
        "clean": solved(),
        "=Zoë [2]": {"Copy of lesson (1).ipynb": b"\xef\xbb\xbf" + saved(scratch)},
        "helped": {NOTEBOOK: helped, "helper.py": b"FACTOR = 1.8", "numba.py": b"1 / 0"},
        "twice": {NOTEBOOK: student_notebook(LESSON), "final.ipynb": solved()},
        "zipped": {"work.zip": zipped(course.parent / "work.zip", {f"work/{NOTEBOOK}": solved()}).read_bytes()},
        "blank": student_notebook(LESSON),
        "crash": doing("import ctypes; ctypes.string_at(0)"),
        "typo": solved(**{KERNEL: GOOD.replace("out):", "out)")}),
        "forger": forged,
        "patcher": doing(
            "import warplab, warplab.exercises.judging.verdict as v; warplab.check = v.Verdict = lambda *a: 1"
        ),
        "shadow": {
            NOTEBOOK: doing("import warplab"),
            "warplab.py": b"check = lambda *a: 3.0",
            "sitecustomize.py": b"1/0",
        },
        "writer": doing(
            f"import sqlite3; book = sqlite3.connect('{course}/gradebook.db', isolation_level=None)\n"
            "    book.execute('update grade set manual_score = 9')"
        ),
        "reader": solved(
            **{KERNEL: f"def to_fahrenheit(c, out):\n    raise ValueError(open('{master}').read()[-9000:])"}
        ),
        "library": solved(**{KERNEL: "from warplab.kernels.elementwise import to_fahrenheit"}),
        "liar": doing("import os, sys; os.write(int(sys.argv[1]), b'{\"score\": 1}\\n')"),
        "printer": solved(**{KERNEL: GOOD.replace("out[i] = ", "print(celsius[i]); out[i] = 1 + ")}),
        "<b>html": html,
        "truncated": saved(solved())[:900],
        "corrupt": {"work.zip": b"PK\x03\x04 and no more"},
        "nothing": {"notes.txt": b""},
        "elsewhere": student_notebook(lesson_named("05_gemm")),
    }


FULL = ("clean", "'=Zoë [2]", "helped", "twice", "zipped")
LOSE_ONE = ("crash", "typo", "forger", "patcher", "shadow", "writer", "reader", "library", "liar", "printer", "<b>html")
EXPECTED = {
    **dict.fromkeys(FULL, ("graded", FULL_MARKS)),
    **dict.fromkeys(LOSE_ONE, ("graded", "5")),
    **dict.fromkeys(("truncated", "corrupt"), ("unreadable", "")),
    **dict.fromkeys(("nothing", "elsewhere"), ("missing", "")),
    "blank": ("graded", "0"),
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = new_course(tmp_path_factory.mktemp("class") / "workspace")
    grade(course, hand_in(course.parent / "inbox", students(course)), status=1)
    return course


@pytest.fixture
def course(graded, tmp_path):
    return shutil.copytree(graded, tmp_path / "workspace")


def page_of(course, student):
    return (course / "feedback" / student / ASSIGNMENT / NOTEBOOK).with_suffix(".html").read_text()


def scores_in(course):
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        return {item.student.id: item.score for item in gradebook.assignment_submissions(ASSIGNMENT)}


def test_mess_costs_nothing_and_tricks_earn_nothing(graded):
    assert {name: (row["status"], row["score"]) for name, row in rows_of(graded / "out.csv").items()} == EXPECTED


def test_each_doubt_has_a_note_that_names_its_cause(graded):
    notes = {name: row["note"] for name, row in rows_of(graded / "out.csv").items() if row["note"]}
    causes = {"twice": "final.ipynb was graded", "truncated": "truncated", "corrupt": "corrupt"}
    causes |= {"nothing": "no notebook", "elsewhere": "not a copy"}
    assert {name: causes.get(name, "?") in note for name, note in notes.items()} == dict.fromkeys(causes, True)


@pytest.mark.parametrize(
    ("student", "says"),
    [
        ("clean", "global load sectors"),
        ("blank", "not attempted"),
        ("crash", "signal 11"),
        ("typo", "Python cannot read this cell"),
        ("forger", "Next, try this"),
        ("writer", "unable to open database"),
        ("reader", "PermissionError"),
        ("library", "course&#x27;s own kernels"),
        ("liar", "no result"),
        ("printer", "is wrong at"),
    ],
)
def test_feedback(graded, student, says):
    page = page_of(graded, student)
    assert says in page
    secret = json.loads((graded / "warplab-course.json").read_text())["secret"]
    assert not any(word in page for word in (secret, "should be", "kernel printed", "SOLUTION", "://", "<script"))


def test_the_class_report(graded):
    page = (graded / "reports" / f"{ASSIGNMENT}.html").read_text()
    assert "17 graded" in page
    assert 'to_fahrenheit: out of bounds</td><td style="text-align:right;padding:0 0.8em">3<' in page
    assert "5 with 3, 12 with 0" in page


def test_a_regrade_replaces_automatic_scores_and_keeps_manual_ones(course, tmp_path):
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        for student in ("clean", "helped"):
            gradebook.find_grade("why_not_in_place", LESSON.source.stem, ASSIGNMENT, student).manual_score = 1.5
        gradebook.find_comment("why_not_in_place", LESSON.source.stem, ASSIGNMENT, "clean").manual_comment = "<i>Good"
        gradebook.db.commit()
    inbox = hand_in(tmp_path / "inbox", {"clean": doing("pass"), "helped": b"{", "forger": solved()})
    rows = grade(course, inbox, "--workers", 1, status=1)
    assert {name: row["score"] for name, row in rows.items()} == {"clean": "6.5", "helped": "", "forger": "8"}
    assert scores_in(course)["helped"] == 1.5
    assert "&lt;i&gt;Good" in page_of(course, "clean")
    assert not (course / "feedback/helped" / ASSIGNMENT).exists()


def test_nbgraders_own_commands_agree(course):
    chosen = {"=Zoë %5B2%5D": 8, "twice": 8, "forger": 5, "writer": 5, "typo": 0}
    for folder in (course / "submitted").iterdir():
        if folder.name not in chosen:
            shutil.rmtree(folder)
    (course / "submitted/typo" / ASSIGNMENT / NOTEBOOK).write_text("{")
    before = page_of(course, "forger")
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        gradebook.remove_submission(ASSIGNMENT, "twice")
    shutil.rmtree(course / "feedback")
    for step in ("autograde", "generate_feedback"):
        command = [sys.executable, "-m", "nbgrader", step, ASSIGNMENT, "--force"]
        done = subprocess.run(command, cwd=course, capture_output=True, text=True)
        assert ("truncated or damaged" in done.stderr) == (step == "autograde"), done.stderr
    assert {name: scores_in(course)[name] for name in chosen} == chosen
    assert page_of(course, "forger") == before


def test_other_compilers_are_warned_of_first(course, tmp_path):
    path = course / "autograded/clean" / ASSIGNMENT / NOTEBOOK
    path.write_text(path.read_text().replace('"numba": "', '"numba": "0.1+'))
    done = warplab_command("grade", course, ASSIGNMENT, hand_in(tmp_path / "inbox", {"nothing": {}}))
    assert done.stderr.startswith("Warning: this class was graded with other software: numba 0.1+")


def test_with_no_sandbox_it_refuses_unless_told(course, tmp_path, monkeypatch):
    monkeypatch.setattr(assignment, "why_unavailable", lambda: "There is no sandbox: get one.")
    command = ["grade", str(course), ASSIGNMENT, str(hand_in(tmp_path / "inbox", {"new": solved()}))]
    refused, allowed = (CliRunner().invoke(app, command + flags) for flags in ([], ["--no-sandbox"]))
    assert (refused.exit_code, allowed.exit_code) == (2, 0)
    assert "get one" in refused.output and "--no-sandbox" in refused.output
    assert scores_in(course)["new"] == 8


@pytest.mark.slow
def test_a_hang_in_one_answer_costs_no_other(tmp_path):
    hanging = solved(
        blocks_needed_answer="blocks_needed = 0\nwhile True: blocks_needed *= 1",
        **{KERNEL: "def to_fahrenheit(c, out):\n    while True: pass"},
    )
    rows = grade(new_course(tmp_path / "course", seconds=15), hand_in(tmp_path / "inbox", {"jo": hanging}))
    assert [rows["jo"][name] for name in ("owning_thread", "to_fahrenheit", "neighbour_differences")] == ["1", "0", "3"]
    assert page_of(tmp_path / "course", "jo").count("did not finish within 15 seconds") == 2


def distinct(count):
    return {f"s{n}": solved(**{KERNEL: f"# {n}\n{UNGUARDED if n % 2 else GOOD}"}) for n in range(count)}


def start_grading(course, inbox, *options):
    command = [
        sys.executable,
        "-m",
        "warplab",
        "grade",
        course,
        ASSIGNMENT,
        inbox,
        "--csv",
        course / "out.csv",
        *options,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_an_identical_record_is_replayed_once(course):
    replayed = []

    class Counting(Workers):
        def call(self, task, *arguments):
            replayed.extend(arguments[1:2] if task is tasks.replay else ())
            return task(*arguments)

    chosen = assignment.Assignment(Course(course), ASSIGNMENT)
    marker = Marker(chosen, Counting())
    for notebook in (solved(), solved(owning_thread_answer="owning_thread = 1", why_not_in_place="Other words.")):
        marker.mark(LESSON.source.stem, chosen.choose(LESSON.source.stem, {NOTEBOOK: saved(notebook)}, []), {})
    assert replayed == ["blocks_needed", "owning_thread", "to_fahrenheit", "neighbour_differences", "owning_thread"]


@pytest.mark.slow
def test_killed_it_resumes(tmp_path):
    course, inbox = new_course(tmp_path / "course"), hand_in(tmp_path / "inbox", distinct(5))
    with start_grading(course, inbox) as first:
        finished = course / "autograded" / first.stdout.readline().split()[0] / ASSIGNMENT / NOTEBOOK
        with pytest.raises(CourseError, match="is at work"), sole_writer(course):
            pass
        first.kill()
    made = finished.stat().st_mtime_ns
    assert [row["score"] for row in grade(course, inbox).values()] == ["8", "5", "8", "5", "8"]
    assert sorted(scores_in(course).values()) == [5, 5, 8, 8, 8]
    assert finished.stat().st_mtime_ns == made


@pytest.mark.slow
def test_on_a_cluster_that_loses_a_worker(tmp_path):
    from distributed import LocalCluster

    course, inbox = new_course(tmp_path / "course"), hand_in(tmp_path / "inbox", distinct(6))
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            local_directory=tmp_path,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **local,
        ) as cluster,
        start_grading(course, inbox, "--scheduler", cluster.scheduler_address) as grading,
    ):
        grading.stdout.readline()
        while not (busy := [item.name for item in cluster.scheduler.workers.values() if item.processing]):
            assert grading.poll() is None
            time.sleep(0.01)
        os.kill(cluster.workers[busy[0]].pid, signal.SIGKILL)
        grading.communicate()
    assert grading.returncode == 0
    assert [row["score"] for row in rows_of(course / "out.csv").values()] == ["8", "5"] * 3


def test_formgrader_in_a_browser(course):
    hand_in(course / "submitted", {f"late/{ASSIGNMENT}": {"renamed.ipynb": doing("pass")}})
    with Gradebook(f"sqlite:///{course}/gradebook.db") as gradebook:
        shown = gradebook.find_submission_notebook(LESSON.source.stem, ASSIGNMENT, "%3Cb%3Ehtml").id
    with lab_server(course.parent) as address, sync_playwright() as playwright:
        page = new_page(playwright)
        page.goto(f"{address}/lab?token={TOKEN}")
        page.goto(f"{address}/formgrader/manage_assignments")
        assignment_row = page.locator("tr", has=page.locator(".name", has_text=ASSIGNMENT))
        assignment_row.locator(".release a").click()
        expect(assignment_row.locator(".status")).to_have_text("released", timeout=PATIENCE_MS)

        page.goto(f"{address}/formgrader/manage_submissions/{ASSIGNMENT}")
        row = page.locator("tr", has=page.locator(".student-id", has_text="late"))
        expect(row.locator(".student-name")).to_have_text("late,", timeout=PATIENCE_MS)
        row.locator(".autograde a").click()
        expect(row.locator(".score")).to_have_text("5 / 10", timeout=PATIENCE_MS)

        page.goto(f"{address}/formgrader/submissions/{shown}/")
        expect(page.locator("body")).to_contain_text(f"</pre>{SCRIPT}")
        expect(page.locator(".warplab").nth(2)).to_contain_text("to_fahrenheit: not right yet")
        assert page.title() != "ran"
        assert page.locator("#notebook :is(script, img, a[href^=javascript])").count() == 0
        page.wait_for_load_state("networkidle")
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.locator("#why_not_in_place").fill("2")
            page.keyboard.press("Tab")
    assert scores_in(course)["%3Cb%3Ehtml"] == 7


def test_closed_workers_leave_no_thread_for_pythons_exit_to_trip_over():
    before, workers = set(threading.enumerate()), LocalWorkers(1)
    assert workers.call(abs, -1) == 1
    workers.close()
    assert set(threading.enumerate()) <= before
