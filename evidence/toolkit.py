"""warplab fetches its nvcc from the network. A machine's own toolkit will do instead, if it is of the same version."""

import functools
import os
import subprocess
import sysconfig
from pathlib import Path

from warplab.frontends.nvcc import wheels
from warplab.installing import is_made, made_once


def _is_same_version(nvcc: Path) -> bool:
    release = "release {}.{},".format(*wheels.VERSION)
    return nvcc.is_file() and release in subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout


def _libraries(home: Path) -> Path:
    return home / "lib64" if (home / "lib64").is_dir() else home / "lib"


def _link(home: Path, folder: Path) -> None:
    (inner := folder / wheels.INNER_FOLDER).mkdir(parents=True)
    for name in ("bin", "include", "nvvm"):
        (inner / name).symlink_to(home / name)
    (inner / "lib").symlink_to(_libraries(home))


def borrow(scratch: Path) -> None:
    """For this process and all that it starts. cuBLAS may also be the one that came with torch."""
    home = Path(os.environ.get("CUDA_HOME", scratch))
    if is_made(wheels.place_of("nvcc")) or not _is_same_version(home / "bin/nvcc"):
        return
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    made_once(wheels.place_of("nvcc"), functools.partial(_link, home))
    for place in (home, Path(sysconfig.get_path("purelib"), wheels.INNER_FOLDER)):
        if (_libraries(place) / wheels.CUBLAS).exists():
            made_once(wheels.place_of("cublas"), functools.partial(_link, place))
