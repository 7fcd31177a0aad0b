"""warplab fetches its nvcc from the network. A machine's own toolkit will do instead, if it is of the same version."""

import os
import subprocess
from pathlib import Path

from warplab.frontends.nvcc import wheels
from warplab.installing import is_made, made_once

_FOLDERS = {"bin": "bin", "include": "include", "nvvm": "nvvm", "lib": "lib64"}  # in the wheels, and in a toolkit


def _is_same_version(nvcc: Path) -> bool:
    release = "release {}.{},".format(*wheels.VERSION)
    return nvcc.is_file() and release in subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout


def borrow(scratch: Path) -> None:
    """For this process and all that it starts."""
    home = Path(os.environ.get("CUDA_HOME", scratch))
    if is_made(wheels.place_of("nvcc")) or not _is_same_version(home / "bin/nvcc"):
        return

    def link(folder: Path) -> None:
        (inner := folder / wheels.INNER_FOLDER).mkdir(parents=True)
        for name, usual in _FOLDERS.items():
            (inner / name).symlink_to(home / (usual if (home / usual).is_dir() else name))

    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    for part in ("nvcc", "cublas"):
        made_once(wheels.place_of(part), link)
