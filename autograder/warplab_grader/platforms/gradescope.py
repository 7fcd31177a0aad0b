"""A Gradescope autograder: the bundle, and what it runs for each submission."""

import importlib.metadata
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
from nbgrader import utils

from warplab.extras import PACKAGES, Package
from warplab.views.verdicts import as_text
from warplab_grader.course import store
from warplab_grader.course.folder import Course
from warplab_grader.course.settings import SETTINGS_FILE
from warplab_grader.intake.archives import folder_entries
from warplab_grader.intake.handins import read_files
from warplab_grader.intake.reading import Missing, Unreadable
from warplab_grader.marking.assignment import Assignment
from warplab_grader.marking.marker import Marker
from warplab_grader.marking.workers import Workers
from warplab_grader.release.bundling import files_in, wheel, zipped
from warplab_grader.release.colab import packages_for
from warplab_grader.reports.feedback import verdict_of
from warplab_grader.running.cells import grade_id, is_test
from warplab_grader.sandbox.process import why_unavailable

# Marks repeat only under the same versions. Each of these stands for every package whose name starts with it.
_PINNED = ("numba", "llvmlite", "numpy", "nvidia-", "cuda-", *(package.name for package in PACKAGES))
_CHOSEN_BY_TORCH = ("torch", "triton", "nvidia-", "cuda-")
_SETUP = """\
#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"

# Ubuntu 22.04 has Python 3.10, and only a release candidate of 3.11, on which PyTorch fails.
if python3 -c 'import sys; sys.exit(sys.version_info < (3, 11, 0, "final"))'; then
    python3 -c 'import ensurepip' || { apt-get update && apt-get install -y python3-venv; }
    python3 -m venv venv
else
    python3 -m pip install --quiet --target tools uv
    UV_PYTHON_INSTALL_DIR=$PWD/python tools/bin/uv venv --quiet --seed --python 3.12 venv
fi
venv/bin/python -m pip install --quiet --constraint constraints.txt --requirement extras.txt ./warplab-*.whl
XDG_CACHE_HOME=$PWD/cache venv/bin/warplab doctor  # compiles the engine, once
"""
_NVCC = """\
command -v g++ || { apt-get update && apt-get install -y g++; }
XDG_CACHE_HOME=$PWD/cache venv/bin/warplab nvcc --toolkit  # installs nvcc
"""
_RUN = """\
#!/usr/bin/env bash
root=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$root/results"
export XDG_CACHE_HOME=$root/source/cache
timeout {seconds} "$root/source/venv/bin/python" -P -m warplab_grader.gradescope "$root" {options}
case $? in
    0) ;;
    124) cp "$root/source/out-of-time.json" "$root/results/results.json" ;;
    137) cp "$root/source/out-of-memory.json" "$root/results/results.json" ;;
    *) exit 1 ;;
esac
"""
_SPARE_SECONDS = 30  # to write the results before Gradescope stops the container
_NO_MARK = "NOT GRADED, so this 0 is no mark. For the instructor: {} Then regrade."
_MORE_MEMORY = (
    "the container ran out of memory. In the assignment's settings, choose container specifications with at least 2 GB."
)
_MORE_TIME = (
    "grading ran out of time. In the assignment's settings, choose container specifications with a whole CPU or more, "
    "or raise the autograder timeout and give the same to `warplab course gradescope --minutes`."
)
_NO_SANDBOX = (
    "{} Gradescope does not promise Landlock. `warplab course gradescope --no-sandbox` makes a bundle that does "
    "without, and leaves the solutions and the results within reach of students' code."
)
_SIGNS = {"signal 9": _MORE_MEMORY, "did not finish within": _MORE_TIME, "used up its time": _MORE_TIME}


def _not_graded(reason: str) -> dict[str, Any]:
    return {"score": 0, "output": _NO_MARK.format(reason), "output_format": "text"}


def _requirements(packages: list[Package]) -> dict[str, bytes]:
    """The PyTorch that pip finds there may be another build than this one, which pins other compilers."""
    has_torch = any(package.module == "torch" for package in packages)
    pinned = tuple(name for name in _PINNED if not (has_torch and name in _CHOSEN_BY_TORCH))
    installed = {item.name.lower().replace("_", "-"): item.version for item in importlib.metadata.distributions()}
    pins = [f"{name}=={version}" for name, version in sorted(installed.items()) if name.startswith(pinned)]
    extras = ["warplab[frameworks]"] if has_torch else [package.requirement for package in packages]
    return {"constraints.txt": "\n".join(pins).encode(), "extras.txt": "\n".join(extras).encode()}


def write_bundle(course: Course, name: str, confined: bool, minutes: int = 10) -> Path:
    """It holds one assignment's sources, and no student's work."""
    name = course.release(name).name
    notebooks = [nbformat.read(path, as_version=4) for path in (course.root / "source" / name).glob("*.ipynb")]
    has_c = any("__global__" in cell.source for notebook in notebooks for cell in notebook.cells)
    own = [
        course.root / SETTINGS_FILE,
        course.root / "nbgrader_config.py",
        *(file.path for file in course.private_exercises_of(name)),
    ]
    files = {
        "setup.sh": (_SETUP + _NVCC * has_c).encode(),
        "run_autograder": _RUN.format(
            seconds=60 * minutes - _SPARE_SECONDS, options="" if confined else "--no-sandbox"
        ).encode(),
        "out-of-time.json": json.dumps(_not_graded(_MORE_TIME)).encode(),
        "out-of-memory.json": json.dumps(_not_graded(_MORE_MEMORY)).encode(),
        **_requirements(packages_for(notebooks)),
        **wheel(),
        **files_in(course.root / "source" / name, f"course/source/{name}"),
        **{f"course/{path.relative_to(course.root)}": path.read_bytes() for path in own if path.is_file()},
    }
    store.write_file(bundle := course.root / "gradescope" / f"{name}.zip", zipped(files))
    return bundle


def _tests(notebook: Any) -> list[dict[str, Any]]:
    tests = []
    for cell in filter(is_test, notebook.cells):
        score, points = utils.determine_grade(cell)
        output = as_text(verdict) if (verdict := verdict_of(cell)) else ""
        tests.append(
            {"name": grade_id(cell), "score": score, "max_score": points, "output": output, "output_format": "text"}
        )
    return tests


def results_of(course: Course, submission: Path, confined: bool) -> dict[str, Any]:
    """Any failure of the grader's own that no setting cures raises, so that Gradescope shows an error."""
    if confined and (reason := why_unavailable()):
        return _not_graded(_NO_SANDBOX.format(reason.partition(" In a container")[0]))
    (name,) = course.assignments
    course.release(name)
    assignment = Assignment(course, name, confined, hidden=[submission, submission.parent / "source" / "course"])
    marker, tests, notes = Marker(assignment, Workers()), list[dict[str, Any]](), list[str]()
    files, faults = read_files(folder_entries(submission))
    for notebook in assignment.notebooks:
        try:
            rebuilt = assignment.choose(notebook, files, faults)
            tests += _tests(marker.mark(notebook, rebuilt, files))
            notes += rebuilt.flags
        except (Missing, Unreadable) as fault:
            notes.append(f"Not graded: {fault}. Please hand it in again.")
    outputs = "\n".join(test["output"] for test in tests)
    notes += [
        f"For the instructor, if this answer is sound: {remedy}" for sign, remedy in _SIGNS.items() if sign in outputs
    ]
    score = round(sum(test["score"] for test in tests), 4)
    return {"score": score, "output": "\n".join(notes), "output_format": "text", "tests": tests}


def main() -> None:
    root = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        course = Course(shutil.copytree(root / "source" / "course", Path(folder, "course")))
        results = results_of(course, root / "submission", confined="--no-sandbox" not in sys.argv)
    store.write_file(root / "results" / "results.json", json.dumps(results, indent=2).encode())
