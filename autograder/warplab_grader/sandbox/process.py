"""One sandboxed Python process: what it may see, and the lines that it sends back."""

import contextlib
import functools
import json
import os
import select
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import warplab
import warplab_grader
from warplab.lessons import lessons_folder
from warplab.platforms import SANDBOX_VARIABLE

MEMORY_BYTES, DISK_BYTES, PROCESSES, OUTPUT_BYTES = 2 * 2**30, 2**28, 256, 2**27
PROBE = f"{__package__}.probe"

_SYSTEM = (
    *("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts", "/dev/urandom"),
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
)
_PACKAGES = [Path(package.__file__ or "").parent for package in (warplab, warplab_grader)]
_ANSWERS = (_PACKAGES[0] / "kernels", _PACKAGES[0] / "exercises" / "catalog", lessons_folder())


class Stopped(Exception):
    """The process has ended, or was ended. The message says why."""


@dataclass(frozen=True)
class Policy:
    confined: bool = True  # without, only the caps and the clean environment apply
    hidden: tuple[str, ...] = ()  # even where they lie among the installed software
    readable: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()  # for its environment
    processes: int = PROCESSES


def _import_path() -> list[str]:
    own_site = [path for path in (*site.getsitepackages(), site.getusersitepackages()) if path in sys.path]
    return list(dict.fromkeys([*(str(package.parent) for package in _PACKAGES), *own_site]))


def _environment(folder: str) -> dict[str, str]:
    return {
        **dict.fromkeys(("HOME", "TMPDIR"), folder),
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONDONTWRITEBYTECODE", "PYTHONUTF8"), "1"),
        **dict.fromkeys(("TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS"), "1"),
        SANDBOX_VARIABLE: "1",
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(_import_path()),
        "PYTHONHASHSEED": "0",  # so that marks repeat
    }


class _Nursery:
    """Its process starts when it is first needed, and again if it has gone."""

    def __init__(self, program: str) -> None:
        self._command = [sys.executable, "-P", "-m", f"{__package__}.nursery", program]
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._turn = threading.Lock()

    def start_warden(self, handles: Sequence[int]) -> None:
        """If the nursery cannot start, it says why on the first warden's standard error, the third handle."""
        with self._turn:
            if not self._running or self._running[0].poll() is not None:
                ours, theirs = socket.socketpair()
                with theirs:
                    process = subprocess.Popen(
                        self._command,
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        stderr=handles[2],
                        cwd="/",
                        env=_environment(os.devnull) | {"CUDA_VISIBLE_DEVICES": ""},
                        start_new_session=True,  # wardens must outlive an interrupt, to clear up
                    )
                self._running = process, ours
            socket.send_fds(self._running[1], [b"."], handles)


_nursery_of = functools.cache(_Nursery)
os.register_at_fork(after_in_child=_nursery_of.cache_clear)


class Sandboxed:
    """Runs a module's `main` in a new folder that holds `files`. `sys.argv` has two handles, for lines and replies.

    The module's `prepare` has been called before, once for all runs and unconfined. So it must load nothing hidden.
    """

    def __init__(self, program: str, files: Mapping[str, bytes], policy: Policy) -> None:
        self._folder = folder = tempfile.mkdtemp(prefix="warplab-sandbox-")
        for name, data in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        (self._lines, their_lines), (their_replies, self._replies) = os.pipe(), os.pipe()
        (their_orders, self._orders), (self._reason, their_reason) = os.pipe(), os.pipe()
        os.set_blocking(self._replies, False)
        self._buffer, self._received, self._errors = bytearray(), 0, tempfile.TemporaryFile()  # noqa: SIM115
        software = [*_SYSTEM, sys.prefix, sys.base_prefix, *_import_path()]
        terms = {
            "environment": _environment(folder) | dict(policy.variables),
            "folder": folder,
            "confined": policy.confined,
            "readable": [*software, *policy.readable],
            "hidden": [*map(str, _ANSWERS), *policy.hidden],
        } | {"memory": MEMORY_BYTES, "disk": DISK_BYTES, "processes": policy.processes}
        _nursery_of(program).start_warden(
            [their_orders, their_reason, self._errors.fileno(), their_lines, their_replies]
        )
        os.write(self._orders, json.dumps(terms).encode() + b"\n")
        for handle in (their_orders, their_reason, their_lines, their_replies):
            os.close(handle)

    def read_line(self, seconds: float, spent: float = 0) -> bytes:
        deadline, searched, ready = time.monotonic() + seconds - spent, 0, select.poll()
        ready.register(self._lines, select.POLLIN)
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched, remaining = len(self._buffer), deadline - time.monotonic()
            if remaining <= 0 or not ready.poll(1000 * remaining):
                raise Stopped(f"it did not finish within {seconds:.0f} seconds")
            if not (data := os.read(self._lines, 2**20)):
                raise Stopped(self._why_it_ended())
            self._buffer += data
            self._received += len(data)
            if self._received > OUTPUT_BYTES:
                raise Stopped(f"it sent more than {OUTPUT_BYTES >> 20} MiB of results")
        line, self._buffer = bytes(self._buffer[:end]), self._buffer[end + 1 :]
        return line

    def reply(self, line: bytes) -> None:
        try:
            os.write(self._replies, line + b"\n")
        except OSError:
            raise Stopped("it asks the grader questions, and takes no answers") from None

    def _why_it_ended(self) -> str:
        (ready := select.poll()).register(self._reason, select.POLLIN)
        if not ready.poll(5000):
            return "it closed its line to the grader"
        return os.read(self._reason, 1000).decode() or "its warden has gone"

    def last_error(self) -> str:
        """The last line of its standard error."""
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), 500, max(0, size - 500)).decode(errors="replace").strip().split("\n")[-1]

    def __enter__(self) -> "Sandboxed":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._orders)
        with open(self._reason, "rb") as reason:
            reason.read()  # until the warden has cleared up
        with contextlib.suppress(RecursionError):
            shutil.rmtree(self._folder, ignore_errors=True)  # in case there never was one
        os.close(self._lines)
        os.close(self._replies)
        self._errors.close()


@functools.cache
def why_unavailable() -> str | None:
    """None if the sandbox works here. Otherwise the cause, and how to get one."""
    code = b"import os, sys; os.write(int(sys.argv[1]), b'\\n')"
    with Sandboxed(PROBE, {"probe.py": code}, Policy()) as probe:
        try:
            probe.read_line(60)
        except Stopped as stopped:
            return (
                f"There is no sandbox for students' code here: {probe.last_error() or stopped}. It needs Linux 5.13 or "
                "later with `landlock` in /sys/kernel/security/lsm, and libseccomp (apt install libseccomp2). "
                "In a container, use Docker 23 or later, or grade in a virtual machine."
            )
    return None
