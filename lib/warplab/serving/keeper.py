"""Runs a command for as long as its own standard input stays open, however the other end comes to close.

Its arguments are the prefix of the command's files in shared memory, and the command.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

_GRACE_SECONDS = 5


def main() -> None:
    prefix, *command = sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        while server.poll() is None and not select.select([sys.stdin], [], [], 0.1)[0]:
            pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        for left in Path("/dev/shm").glob(f"{prefix}*"):
            left.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
