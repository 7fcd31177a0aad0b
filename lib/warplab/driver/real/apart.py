"""A process for work on a real GPU. Only the end of a process stops a kernel, or clears the fault of one."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from warplab.driver.real.calls import CannotRun

T = TypeVar("T")
_GRACE_SECONDS = 120  # to start, on a busy computer


class Apart:
    """The process starts when it is first needed, and again after any call that failed."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection, int] | None = None
        self._turn = threading.Lock()

    def _connection(self) -> Connection:
        if not self._running or self._running[2] != os.getpid() or self._running[0].poll() is not None:
            ours, theirs = Pipe()
            with theirs:
                command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
                process = subprocess.Popen(  # what its kernels print has been seen on the virtual GPU
                    command, stdout=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
                )
            self._running = process, ours, os.getpid()
        return self._running[1]

    def close(self) -> int | None:
        """Returns how the process ended."""
        if not self._running:
            return None
        (process, connection, _), self._running = self._running, None
        with connection, contextlib.suppress(subprocess.TimeoutExpired):  # the driver can hold one back
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it has started
            process.wait(10)
        return process.returncode

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> tuple[Any, BaseException | None]:
        connection = self._connection()
        try:
            connection.send(request)
            if connection.poll(seconds + _GRACE_SECONDS):
                return connection.recv()
        except (EOFError, OSError):
            if self.close() != -signal.SIGALRM:
                raise CannotRun("the process that ran it crashed") from None
        raise CannotRun(f"it had not finished after {seconds:g} seconds, and was stopped")

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Raises what the function raises, or CannotRun if it takes longer or crashes."""
        with self._turn:
            try:
                result, error = self._exchange((seconds, function, arguments), seconds)
                if error:
                    raise error
            except BaseException:  # an interrupt too
                self.close()
                raise
            return result


def _serve(connection: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):  # the parent has gone
        while True:
            seconds, function, arguments = connection.recv()
            signal.setitimer(signal.ITIMER_REAL, seconds)  # ends it even inside the driver, and with no parent left
            try:
                reply: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                reply = None, error
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(reply)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
