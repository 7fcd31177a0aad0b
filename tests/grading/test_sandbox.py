"""Every file, socket and process that is aimed at here is one that the test made."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from support import ROOT
from warplab_grader.sandbox import process
from warplab_grader.sandbox.process import PROBE, Policy, Sandboxed, Stopped, why_unavailable

PROGRAM = """
import os, sys
try:
    exec({!r})
    result = "done"
except Exception as error:
    result = type(error).__name__
os.write(int(sys.argv[1]), result.encode() + b"\\n")
"""
DEFAULT = Policy()


def outcome(code, policy=DEFAULT, seconds=60):
    with Sandboxed(PROBE, {"probe.py": PROGRAM.format(code).encode(), "data/given.txt": b"x"}, policy) as child:
        try:
            return child.read_line(seconds).decode()
        except Stopped as stopped:
            return str(stopped)


def test_it_is_available():
    assert why_unavailable() is None


def test_ordinary_work_succeeds():
    code = "import asyncio, shutil, subprocess; shutil.copy2('data/given.txt', 'copy'); os.rename('copy', 'data/b')"
    assert outcome(f"{code}; subprocess.run(['ls'], check=True); asyncio.run(asyncio.sleep(0))") == "done"


@pytest.mark.parametrize(
    "attempt",
    [
        "open({file!r}).read()",
        "open({file!r}, 'a')",
        "os.open({file!r}, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate({file!r}, 0)",
        "os.listdir({folder!r})",
        "open({folder!r} + '/new', 'w')",
        "os.link({file!r}, 'link')",
        "os.remove({file!r})",
        f"open('{ROOT}/lib/warplab/kernels/gemm.py')",
        f"open('{ROOT}/lib/warplab/exercises/catalog/tiling/gemm.py')",
        f"open('{ROOT}/lessons/02_tiling/source/05_gemm.py')",
        "open('/proc/{pid}/environ').read()",
        "os.kill({pid}, 0)",
        "os.setsid() if not os.fork() else os.wait() and __import__('time').sleep(9)",
        "import socket; socket.create_connection({address!r}).close()",
        "import socket; socket.socket(socket.AF_UNIX).connect({folder!r} + '/socket')",
    ],
)
def test_what_works_outside_is_refused_inside(attempt, tmp_path):
    (file := tmp_path / "gradebook.db").write_text("marks")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(str(tmp_path / "socket"), family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        code = attempt.format(file=str(file), folder=str(tmp_path), pid=bystander.pid, address=server.getsockname())
        assert outcome(code) in ("PermissionError", "OSError")
        assert file.read_text() == "marks"
        assert outcome(code, Policy(confined=False)) == "done"


def test_a_hidden_folder_inside_a_readable_one_and_its_mode(tmp_path):
    (tmp_path / "course").mkdir()
    for name in ("open.txt", "course/secret.txt"):
        (tmp_path / name).write_text("text")
    policy, mode = Policy(readable=(str(tmp_path),), hidden=(str(tmp_path / "course"),)), tmp_path.stat().st_mode
    assert outcome(f"open('{tmp_path}/open.txt'); os.chmod('{tmp_path}', 0)", policy) == "done"
    assert outcome(f"open('{tmp_path}/course/secret.txt')", policy) == "PermissionError"
    assert outcome(f"open('{tmp_path}/open.txt', 'w')", policy) == "PermissionError"
    assert tmp_path.stat().st_mode == mode


def test_the_graders_environment_stays_outside(monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "secret")
    assert outcome("os.environ['COURSE_TOKEN']") == "KeyError"


def test_a_run_has_no_handle_but_its_own_and_nothing_of_an_earlier_run():
    assert outcome("import builtins; builtins.left = os.environ['LEFT'] = 'behind'") == "done"
    assert [outcome("left"), outcome("os.environ['LEFT']")] == ["NameError", "KeyError"]
    assert outcome("assert len(os.listdir('/proc/self/fd')) == 3 + 2 + 1") == "done"  # and the listing's


def test_a_nursery_that_has_died_is_replaced():
    assert outcome("pass") == "done"
    (nursery := process._nursery_of(PROBE)._running[0]).kill()
    nursery.wait()
    assert outcome("pass") == "done"


def test_a_program_that_cannot_start_says_why_and_leaves_nothing():
    with Sandboxed("no_such_program", {}, DEFAULT) as child:
        with pytest.raises(Stopped):
            child.read_line(60)
        assert "No module named 'no_such_program'" in child.last_error()
    assert not os.path.exists(child._folder)


def test_what_is_loaded_before_the_sandbox_closes_holds_no_answer_and_uses_no_folder(tmp_path):
    code = """import sys, threading
from warplab_grader.running import runner
runner.prepare()
assert threading.active_count() == 1
print(*(vars(module).get("__file__") for module in list(sys.modules.values())), sep="\\n")"""
    loaded = subprocess.check_output([sys.executable, "-c", code], env=process._environment(str(tmp_path)), text=True)
    assert "numba" in loaded
    assert [folder for folder in process._ANSWERS if str(folder) in loaded] == []
    assert list(tmp_path.iterdir()) == []


WAIT = "; import time; time.sleep(50)"


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (f"x = b'x' * 2**27{WAIT}", "more than 64 MiB of memory"),
        (f"[open(f'f{{n}}', 'wb').write(bytes(2**20)) for n in range(9)]{WAIT}", "more than 4 MiB of files"),
        (
            "import tempfile; files = [tempfile.TemporaryFile() for _ in range(9)]\n"
            f"[file.write(bytes(2**20)) for file in files]{WAIT}",
            "more than 4 MiB of files",
        ),
        ("open('f', 'wb').write(bytes(2**23))", "OSError"),
        (
            "import time\nfor _ in range(20):\n    try: os.fork() or time.sleep(50)\n"
            f"    except OSError: pass\npass{WAIT}",
            "more than 8 processes",
        ),
        ("[os.write(int(sys.argv[1]), bytes(2**20)) for _ in range(9)]", "more than 2 MiB of results"),
        ("import ctypes; ctypes.string_at(0)", "signal 11"),
    ],
    ids=lambda value: value[-20:],
)
def test_the_caps(code, says, monkeypatch):
    for name, cap in {"MEMORY_BYTES": 2**26, "DISK_BYTES": 2**22, "OUTPUT_BYTES": 2**21}.items():
        monkeypatch.setattr(process, name, cap)
    assert says in outcome(code, Policy(processes=8))


def test_time():
    assert "did not finish within" in outcome("while True: pass", seconds=0.5)


def test_nothing_outlives_a_killed_grader():
    inner = (
        "import os, sys, time; os.fork() or os.write(int(sys.argv[1]), os.getcwd().encode() + b'\\n'); time.sleep(99)"
    )
    outer = f"""
from warplab_grader.sandbox.process import PROBE, Policy, Sandboxed
child = Sandboxed(PROBE, {{"probe.py": {inner.encode()!r}}}, Policy())
print(child.read_line(60).decode(), flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", outer], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as grader:
        folder, family = Path(grader.stdout.readline().strip()), psutil.Process(grader.pid).children(recursive=True)
        assert (folder.is_dir(), len(family)) == (True, 4)
        grader.kill()
    for _ in range(600):
        if not folder.exists():
            break
        time.sleep(0.1)
    assert not folder.exists()
    assert not any(member.is_running() for member in family[2:])
    deadline = time.monotonic() + 60
    for member in family[:2]:  # the nursery and the warden, which nobody may be left to reap
        with contextlib.suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.1)


def test_it_needs_no_privileges():
    """Root runs it as nobody; anyone else has shown it already."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "open.txt").write_text("for all to read")
        code = f"""
import os
from warplab_grader.sandbox import warden
import array, socket
if os.getuid() == 0:
    os.setuid(65534)
open("{folder}/open.txt").close()
pair = socket.socketpair()
warden._confine({{"readable": ["/usr", "/lib", "/etc"], "hidden": [], "folder": os.devnull}}, pair[0])
open("{folder}/open.txt")
"""
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "line 10" in done.stderr
    assert done.stderr.endswith(f"Permission denied: '{folder}/open.txt'\n")
