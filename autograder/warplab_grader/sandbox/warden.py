"""Starts a confined process, and ends it and all its children when they pass a cap or when the grader goes away.

Its standard input brings the policy, and stays open for as long as the grader wants the process. Its standard output
says why the process ended.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import shutil
import signal
import socket
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from warplab_grader.sandbox import landlock, seccomp

_libc = ctypes.CDLL(None)
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 1, 36, 38
_CAPABILITY_VERSION = 0x20080522
_POLL_SECONDS = 0.1
_ENTRY_BYTES = 2**14  # what an empty file or folder is charged
_OPEN_FILES = 256


def _confine(policy: dict[str, Any], to_warden: socket.socket) -> None:
    _libc.prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    landlock.restrict([*policy["readable"], "/proc/self"], policy["hidden"], [policy["folder"], os.devnull])
    if _libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)):
        raise OSError("root's capabilities could not be dropped")
    if (listener := seccomp.hold_new_processes()) is not None:
        socket.send_fds(to_warden, [b"."], [listener])
        os.close(listener)
    seccomp.restrict()


def _keep_only(handles: list[int]) -> None:
    """Beside the standard ones. An open file would be a way round Landlock."""
    for handle in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *handles}:
        with contextlib.suppress(OSError):  # the listing's own
            os.close(handle)


def _become(
    program: Callable[[], None], handles: list[int], policy: dict[str, Any], to_warden: socket.socket
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        os.chdir(policy["folder"])
        for handle in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), handle)
        caps = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: policy["disk"], resource.RLIMIT_NOFILE: _OPEN_FILES}
        for kind, cap in caps.items():
            resource.setrlimit(kind, (cap, cap))
        if policy["confined"]:
            _confine(policy, to_warden)
        _keep_only(handles)
        os.environ.clear()
        os.environ.update(policy["environment"])
        tempfile.tempdir, sys.argv[1:] = None, map(str, handles)
        program()
        os._exit(0)
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(1)


def _members(group: int) -> Iterator[tuple[str, int, int]]:
    """Each process's folder in /proc, its threads and its resident bytes."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getpgid(int(name)) == group:
                fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
                yield f"/proc/{name}", int(fields[17]), int(fields[21]) * resource.getpagesize()


def _file_sizes(folder: str, processes: list[str]) -> Iterator[int]:
    pending = [folder]
    while pending:
        try:
            for entry in os.scandir(pending.pop()):
                yield _ENTRY_BYTES + entry.stat(follow_symlinks=False).st_size
                pending += [entry.path] * entry.is_dir(follow_symlinks=False)
        except FileNotFoundError:
            continue
        except OSError:  # a folder that was made unreadable, or nested too deep, could hold anything
            yield sys.maxsize
    for process in processes:  # files that were deleted while open
        with contextlib.suppress(OSError):
            for status in map(os.stat, Path(process, "fd").iterdir()):
                yield status.st_size * (stat.S_ISREG(status.st_mode) and not status.st_nlink)


def _excess(policy: dict[str, Any], group: int, starts: int) -> str | None:
    members, disk = list(_members(group)), 0
    if max(starts, sum(threads for _, threads, _ in members)) > policy["processes"]:
        return f"it started more than {policy['processes']} processes and threads"
    if sum(resident for *_, resident in members) > policy["memory"]:
        return f"it used more than {policy['memory'] >> 20:,} MiB of memory"
    for size in _file_sizes(policy["folder"], [process for process, *_ in members]):
        if (disk := disk + size) > policy["disk"]:
            return f"it wrote more than {policy['disk'] >> 20:,} MiB of files"
    return None


def _watch(policy: dict[str, Any], child: int, listeners: list[int]) -> str:
    starts, due, grader = 0, 0.0, sys.stdin.fileno()
    while (ended := os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
        ready = select.poll()
        for handle in (grader, *listeners):
            ready.register(handle, select.POLLIN)
        for handle, events in ready.poll(1000 * _POLL_SECONDS):
            if handle == grader:
                return ""
            if events & select.POLLIN:
                starts += 1
                seccomp.answer(handle, allowed=starts <= policy["processes"])
        if time.monotonic() > due or starts > policy["processes"]:
            if excess := _excess(policy, child, starts):
                return excess
            due = time.monotonic() + _POLL_SECONDS
    how = "exited with status" if ended.si_code == os.CLD_EXITED else "was ended by signal"
    return f"Python {how} {ended.si_status}"


def _remove(folder: str) -> None:
    for parent, folders, _ in os.walk(folder):
        for name in folders:
            with contextlib.suppress(OSError):
                if not os.path.islink(path := os.path.join(parent, name)):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def run(program: Callable[[], None], handles: list[int]) -> None:
    policy = json.loads(sys.stdin.readline())
    _libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair()
    if not (child := os.fork()):
        _become(program, handles, policy, theirs)
    theirs.close()
    for handle in handles:
        os.close(handle)
    try:
        reason = _watch(policy, child, socket.recv_fds(ours, 1, 1)[1])
    finally:
        os.killpg(child, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-child, 0):
                pass
        with contextlib.suppress(RecursionError):
            _remove(policy["folder"])
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), reason.encode())
