"""nbgrader's exchange, through the class behind its Assignment List."""

import subprocess
import sys

from nbgrader.server_extensions.assignment_list.handlers import AssignmentList

from grading.classes import ASSIGNMENT, FULL_MARKS, NOTEBOOK, grade, new_course, saved, solved


def test_from_release_to_the_students_feedback(tmp_path, monkeypatch):
    course, home = new_course(tmp_path / "gpu"), tmp_path / "student"
    home.mkdir()
    settings = f'c.Exchange.root = "{course}/exchange"\nc.CourseDirectory.course_id = "gpu"\n'
    (home / "nbgrader_config.py").write_text(f'c = get_config()\n{settings}c.Exchange.cache = "{home}/cache"\n')

    def nbgrader(step):
        done = subprocess.run([sys.executable, "-m", "nbgrader", step, ASSIGNMENT], cwd=course, capture_output=True)
        assert done.returncode == 0, done.stderr

    nbgrader("release_assignment")
    monkeypatch.chdir(home)
    listing = AssignmentList()
    listing.root_dir = str(home)
    assert [item["assignment_id"] for item in listing.list_released_assignments("gpu")["value"]] == [ASSIGNMENT]
    assert listing.fetch_assignment("gpu", ASSIGNMENT)["success"]
    (home / ASSIGNMENT / NOTEBOOK).write_bytes(saved(solved()))
    assert listing.submit_assignment("gpu", ASSIGNMENT)["success"]

    nbgrader("collect")
    assert [row["score"] for row in grade(course, course / "submitted").values()] == [FULL_MARKS]
    nbgrader("release_feedback")
    assert listing.fetch_feedback("gpu", ASSIGNMENT)["success"]
    (page,) = home.glob(f"{ASSIGNMENT}/feedback/*/*.html")
    assert "correct, full marks" in page.read_text()
