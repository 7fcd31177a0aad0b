"""Compiles the engine into the cache, so that a student's first kernel need not wait for that."""

import functools
import importlib
import os
import subprocess
import sys
import threading

from warplab.gpu.core.native import ENTRIES, cache_directory

_BESIDE = "--beside"


@functools.cache
def warm_in_the_background() -> subprocess.Popen[bytes] | None:
    """If the cache is empty, as in each new Colab session. The process ends with this one at the latest."""
    if not (directory := cache_directory()) or any(directory.rglob("*.nbi")):
        return None
    command, quiet = [sys.executable, "-P", "-m", __name__, _BESIDE], subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    if _BESIDE in sys.argv:
        threading.Thread(target=_end_with_the_parent, daemon=True).start()
    sys.dont_write_bytecode = False
    importlib.import_module("warplab.runtime.launcher")
    importlib.import_module("warplab.views.checking")  # and Python's bytecode, which the grader's sandbox cannot write
    for entry in reversed(ENTRIES):  # a launch that cannot wait starts from the other end
        _ = entry.address
