import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from typer.testing import CliRunner

import warplab
from support import NAIVE, RACY, ROOT, warplab_command
from warplab import forecast
from warplab.cli import app, main
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.course.workspace import fill_workspace
from warplab.gpu.core.native import ENTRIES, cache_directory
from warplab_grader.script import judge_script

PROGRAM = """import sys
import numpy as np
from numba import cuda

@cuda.jit
def count(total):
    total[0] += 1

for _ in range(2):
    count[1, int(sys.argv[1])](cuda.to_device(np.zeros(1, np.int32)))
print(cuda.get_current_device().name, sys.argv[2:])
"""


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "a földer"
    path.mkdir()
    (path / "program.py").write_text(PROGRAM)
    (path / "kernels.cuh").write_text("__global__ void nothing() {}")
    return path


def test_run_reports_each_launch(folder):
    done = warplab_command("run", "--device", "a100", "--report", "r.json", "program.py", 1, "--device", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "A100 (virtual) ['--device']\n")
    first, _ = json.loads((folder / "r.json").read_text())["launches"]
    assert (first["kernel"], first["grid"], first["block"], first["findings"]) == ("count", [1, 1, 1], [1, 1, 1], [])
    assert first["counters"]["global_load_requests"] == first["counters"]["global_store_sectors"] == 1
    assert "modelled" in done.stderr


def test_run_goes_on_after_a_finding_and_says_it_once(folder):
    done = warplab_command("run", "--report", "r.json", "-m", "program", 8, cwd=folder)
    assert (done.returncode, done.stdout) == (1, "Tesla T4 (virtual) []\n")
    assert done.stderr.count("Race on array `total[0]`") == 1
    (finding,) = json.loads((folder / "r.json").read_text())["launches"][1]["findings"]
    assert (finding["kind"], finding["severity"], finding["lines"]) == ("race", "error", [7])


def test_run_shows_only_the_programs_own_frames_when_it_fails(folder):
    done = warplab_command("run", "program.py", 2000, cwd=folder)
    assert done.returncode == 1
    assert done.stderr.count('File "') == 1
    assert "2,000 threads per block" in done.stderr
    assert done.stderr.endswith("and the program failed.\n")


def test_run_claims_nothing_of_a_program_that_launches_nothing(folder):
    (folder / "idle.py").write_text("print(1)")
    done = warplab_command("run", "idle.py", cwd=folder)
    assert (done.returncode, done.stderr.rpartition(", ")[2]) == (0, "so no kernel was checked.\n")


def test_a_child_process_has_the_virtual_gpu_too(folder):
    (folder / "parent.py").write_text("import subprocess, sys\nsubprocess.run([sys.executable, 'program.py', '1'])")
    assert warplab_command("run", "--device", "l4", "parent.py", cwd=folder).stdout == "L4 (virtual) []\n"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run"], "name a script"),
        (["run", "nothing.py"], "no file named nothing.py"),
        (["run", "-m", "nothing"], "no module named nothing"),
        (["run", "kernels.cuh"], "Run the .cu file that includes it"),
        (["run", "--fast", "program.py"], "no option --fast"),
        (["run", "--device", "b200", "program.py"], "t4, l4, a100, h100"),
        (["run", "--report", "no/where.json", "program.py"], "cannot write"),
        (["check", "matmull", "program.py"], "Did you mean 'matmul'"),
        (["check", "matmul", "nothing.py"], "does not exist"),
        (["course", "new", "."], "not an empty folder"),
        (["course", "release", ".", "gemm"], "is not a course"),
        (["build-lessons", "no such lesson"], "does not name one lesson"),
        (["lab", "program.py"], "as a workspace"),
    ],
)
def test_a_wrong_call_has_status_2(arguments, says, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.argv", [])
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2
    assert says in result.output


def test_check_a_file_as_windows_saves_it(folder):
    (folder / "answer.py").write_bytes(("\ufeff" + NAIVE).replace("\n", "\r\n").encode())
    done = warplab_command("check", "matmul", "answer.py", "--report", "r.json", cwd=folder)
    report = json.loads((folder / "r.json").read_text())
    assert (done.returncode, report["correct"], report["score"]) == (0, True, 0.6)
    assert 1e-5 < report["seconds"] < 1e-2


def test_check_is_not_fooled_by_a_file_that_patches_the_judge(folder):
    patch = "import warplab.exercises.judging.judge as j\nj.judge = lambda *a, **k: 1\nprint('correct, full marks')\n"
    (folder / "answer.py").write_text(patch + RACY)
    done = warplab_command("check", "matmul", "answer.py", cwd=folder)
    assert done.returncode == 1
    assert "Race on shared array" in done.stdout
    assert "full marks" not in done.stdout


@pytest.mark.parametrize(
    ("source", "seconds", "says"),
    [
        ("import os; os._exit(3)", 200, "status 3"),
        ("while True: pass", 0.5, "did not finish"),
        ("def matmul(:", 200, "SyntaxError"),
        ("x = 1", 200, "defines nothing named `matmul`"),
    ],
)
def test_check_of_a_file_that_gives_no_answer(source, seconds, says, folder):
    (folder / "answer.py").write_text(source)
    verdict = judge_script(EXERCISES["matmul"], folder / "answer.py", seconds)
    assert verdict.score == 0
    assert says in verdict.reasons[0]


def test_exercises_as_json():
    listed = json.loads(CliRunner().invoke(app, ["exercises", "--json"]).output)
    assert {"name": "matmul", "lesson": "02_tiling/05_gemm"} in listed


def test_doctor_before_and_after_the_cache_is_damaged(tmp_path, monkeypatch):
    with monkeypatch.context() as debugging:
        debugging.setenv("NUMBA_DEBUG_CACHE", "1")  # the cache also holds what other checkouts and other kernels use
        done = warplab_command("doctor")
    assert done.returncode == 0, done.stdout
    assert "compiled, ran and judged a kernel" in done.stdout

    cache, used = cache_directory(), re.findall(r"\[cache\] \w+ (?:loaded from|saved to) '(.+)'", done.stdout)
    copies = {path: tmp_path / "warplab" / Path(path).relative_to(cache.parent) for path in used}
    for path, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    for built in cache.parent.glob("torch-*"):  # where torch is installed, building its part anew would show progress
        (tmp_path / "warplab" / built.name).symlink_to(built)
    code = sorted((copy for copy in copies.values() if copy.suffix == ".nbc"), key=lambda copy: copy.stat().st_size)
    damaged = [*code[:2], code[2].with_suffix("").with_suffix(".nbi")]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:99])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    done = warplab_command("doctor")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert all(path.stat().st_size > 99 for path in damaged)


def test_a_notebook_fills_an_empty_cache_in_a_process_that_ends_with_it(tmp_path):
    program = "import ipykernel, warplab; warplab.use('t4'); warplab.use('t4'); print(flush=True); input()"
    command, empty = [sys.executable, "-c", program], os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=empty, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as kernel:
        kernel.stdout.readline()
        (warming,), deadline = psutil.Process(kernel.pid).children(), time.monotonic() + 120
        while not any(tmp_path.rglob("*.nbi")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        kernel.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        while warming.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert len(list(tmp_path.rglob("*.nbi"))) < len(ENTRIES)


def test_long_work_says_nothing_when_asked_not_to(monkeypatch, capsys):
    for name in ("_PATIENCE_SECONDS", "_LOG_PATIENCE_SECONDS"):
        monkeypatch.setattr(forecast, name, 0)
    for context, lines in ((contextlib.nullcontext, 1), (forecast.quietly, 0)):
        with context(), forecast.working("Compiling", by_the_clock=False):
            forecast.Forecast("kernel", 2).update(1, 0)
        assert capsys.readouterr().err.count("\n") == lines


@pytest.mark.parametrize(
    "gone", [r"\| 3 \| .*\n", r"\| 1 \| .*\n", r"(?s)\n### Module 2.*?(?=\n###)", r"(?s)\n### Module 4.*\|\n"]
)
def test_an_older_index_gains_the_new_lessons_and_keeps_its_notes(gone, tmp_path):
    notebook = nbformat.read(index := fill_workspace(tmp_path)[0], as_version=4)
    whole = notebook.cells[1].source = notebook.cells[1].source.replace("## The lessons", "## The lessons\n\nMy notes.")
    notebook.cells[1].source = re.sub(gone, "", whole)
    assert notebook.cells[1].source != whole
    nbformat.write(notebook, index)
    fill_workspace(tmp_path)
    notebook.cells[1].source = whole
    assert nbformat.read(index, as_version=4) == notebook


def test_a_workspace_gains_missing_lessons_and_keeps_work(tmp_path):
    index, lesson = fill_workspace(tmp_path)[:2]
    assert index.name == "index.ipynb"
    lesson.write_text("my work")
    index.unlink()
    fill_workspace(tmp_path)
    assert lesson.read_text() == "my work"
    assert json.loads(index.read_text())["cells"]


@pytest.mark.parametrize(("platform", "instead"), [("darwin", "Colab"), ("win32", "WSL 2")])
def test_elsewhere_than_linux_it_says_what_to_use(platform, instead, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(SystemExit, match=instead):
        main()
    with pytest.raises(RuntimeError, match=instead):
        warplab.use()


def test_on_macos_run_says_what_to_use(tmp_path):
    (tmp_path / "uname").write_text("#!/bin/sh\necho Darwin")
    (tmp_path / "uname").chmod(0o755)
    done = subprocess.run(
        [ROOT / "run", "lab"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True, text=True
    )
    assert (done.returncode, "on macOS use Colab" in done.stderr) == (1, True)
