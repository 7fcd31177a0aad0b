"""What a student's workspace remembers, and the solutions that they can ask for."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import IPython
import pytest

import warplab
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.course import progress as stored
from warplab.lessons import lessons
from warplab.views import progress as shown

LESSON = "01_execution_model/01_first_kernel"


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Of a workspace, in one of whose lessons the test then runs."""
    (tmp_path / "01_execution_model").mkdir()
    monkeypatch.chdir(tmp_path / "01_execution_model")
    monkeypatch.setattr(IPython, "get_ipython", object)
    monkeypatch.setattr(shown, "_unsaved", {})
    return tmp_path / ".warplab-progress.json"


def is_done():
    return "blocks_needed: correct, full marks" in repr(warplab.progress(LESSON))


def test_the_last_check_is_kept_for_the_index(file, monkeypatch):
    warplab.check(39, "blocks_needed")
    assert "blocks_needed: not right yet" in repr(warplab.progress(LESSON))
    warplab.check(40, "blocks_needed")
    marks = {"blocks_needed": {"outcome": "correct", "score": 1.0}}
    assert json.loads(file.read_text()) == {"version": 1, "exercises": marks}
    monkeypatch.chdir(file.parent)
    heading, first, *others = repr(warplab.progress()).splitlines()
    assert heading == f"Full marks on 1 of {sum(bool(item.lesson) for item in EXERCISES.values())} exercises"
    assert ": 1 of " in first
    assert ["not started" in line for line in others] == [True] * (len(lessons()) - 1)


@pytest.mark.parametrize(
    "text",
    [b"", b"\xff\x00", b"[]", b"[" * 10**5, b'{"version": 1, "exercises": {"a": {"outcome": "", "score": 7}}}'],
    ids=lambda text: repr(text[:12]),
)
def test_a_corrupt_file_is_started_again(file, text):
    file.write_bytes(text)
    assert not is_done()
    warplab.check(40, "blocks_needed")
    assert list(json.loads(file.read_text())["exercises"]) == ["blocks_needed"]


def test_a_newer_file_is_left_alone(file):
    file.write_text('{"version": 2, "marks": []}')
    warplab.check(40, "blocks_needed")
    assert is_done()
    assert file.read_text() == '{"version": 2, "marks": []}'


def test_a_read_only_folder_costs_no_verdict(file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Path, "write_bytes", refuse)  # permissions do not stop root
    assert warplab.check(40, "blocks_needed").correct
    assert is_done()
    assert os.listdir(file.parent) == ["01_execution_model"]


def test_two_notebooks_saving_at_once_lose_nothing(file):
    code = """import sys
from warplab.exercises.course.progress import Mark, save
print(flush=True)
input()
for number in range(100):
    assert save(f"{sys.argv[1]}{number}", Mark("correct", 1))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, name], **pipes) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        os.write(writer.stdin.fileno(), b"\n")
    for writer in writers:
        writer.communicate()
    assert len(stored.load()) == 200


def test_a_script_leaves_no_file(file, monkeypatch):
    monkeypatch.setattr(IPython, "get_ipython", lambda: None)
    warplab.check(40, "blocks_needed")
    assert is_done()
    assert not file.exists()


def test_grading_neither_reads_nor_writes_the_file_and_shows_no_solution(file, monkeypatch):
    warplab.check(40, "blocks_needed")
    before = file.read_text()
    monkeypatch.setenv("NBGRADER_EXECUTION", "validate")
    warplab.check(136, "owning_thread")
    assert not is_done()
    assert file.read_text() == before
    assert repr(warplab.solution("matmul")) == "Solutions are not shown during grading."


def test_an_unknown_lesson():
    with pytest.raises(ValueError, match=f"The lessons are: {LESSON}"):
        warplab.progress("first")


def test_a_solution_can_be_pasted_and_is_folded():
    solution, names = warplab.solution("blocks_needed"), {}
    exec(solution.cells[0], names)
    assert names["blocks_needed"] == 40
    assert "SOLUTION" not in repr(solution)
    assert "..." not in solution.cells[0]
    assert "blocks_needed =" not in solution._repr_html_().partition("<details>")[0]
