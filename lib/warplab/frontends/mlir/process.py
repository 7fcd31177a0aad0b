"""Starts MLIR's process when it is first needed, and again after it has died."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

import msgspec

from warplab.frontends.mlir.messages import MAX_SECONDS, Problem, Reply, receive, send

_OUTPUT_KEPT = 2**16


class Rejected(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Aborted(Exception):
    def __init__(self, how: str, output: str) -> None:
        self.how, self.output = how, output


class _Worker:
    def __init__(self) -> None:
        if not importlib.util.find_spec("mlir"):
            raise ModuleNotFoundError("MLIR is not installed. It comes with warplab's `mlir` extra.", name="mlir")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.worker"],  # -u, or an abort would lose its last words
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "LLVMLITE_ENABLE_OPAQUE_POINTERS": "1"},
        )
        self.owner = os.getpid()

    @property
    def is_alive(self) -> bool:
        return self.owner == os.getpid() and self._process.poll() is None

    def stop(self) -> None:
        with contextlib.suppress(OSError):  # a sandbox forbids signals, and ends its processes itself
            self._process.kill()
            self._process.communicate()

    def exchange(self, request: bytes) -> tuple[bytes, str]:
        """The reply, and whatever MLIR printed."""
        assert self._process.stdin and self._process.stdout
        self._output.seek(0)
        self._output.truncate()
        with contextlib.suppress(BrokenPipeError):
            send(self._process.stdin, request)
        reply = receive(self._process.stdout)
        output = os.pread(self._output.fileno(), _OUTPUT_KEPT, 0).decode(errors="replace")
        if reply is None:
            is_late = self._process.wait() == -signal.SIGALRM
            raise Aborted(f"did not finish within {MAX_SECONDS} seconds" if is_late else "crashed", output)
        return reply, output


_worker: _Worker | None = None
_turn = threading.Lock()


def ask(job: str, returns: Any, *arguments: Any) -> Any:
    """Calls "file:function" of the worker package. Raises Rejected or Aborted."""
    global _worker
    request = msgspec.msgpack.encode((job, arguments))
    with _turn:
        _worker = _worker if _worker and _worker.is_alive else _Worker()
        try:
            data, printed = _worker.exchange(request)
        except BaseException:  # an interrupt too, or its late reply would answer the next request
            _worker.stop()
            _worker = None
            raise
    print(printed, end="")  # as by transform.print
    reply = msgspec.msgpack.decode(data, type=Reply)
    if reply.problem:
        raise Rejected(reply.problem)
    return msgspec.msgpack.decode(reply.value, type=returns)
