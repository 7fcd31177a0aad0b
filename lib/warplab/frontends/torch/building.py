"""Builds the C++ beside this file, once for each torch."""

import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from warplab.forecast import working
from warplab.installing import InstallError, is_made, made_once
from warplab.platforms import cache_folder

HOME_VARIABLE = "WARPLAB_TORCH_BRIDGE"  # for a process that cannot see the cache, or write to it
_BRIDGE, _PHILOX = (Path(__file__).with_name(name) for name in ("bridge.cpp", "philox.cpp"))
_LIBRARY = "bridge.so"
_PYTHONS_HEADERS = Path(sysconfig.get_path("include"))


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    return Path(spec.origin).parent


@functools.cache
def _place() -> Path:
    if given := os.environ.get(HOME_VARIABLE):
        return Path(given)
    parts = *map(Path.read_bytes, (_BRIDGE, _PHILOX, _torch_folder() / "version.py")), sysconfig.get_config_var("SOABI")
    return cache_folder() / f"torch-{hashlib.sha256(repr(parts).encode()).hexdigest()[:16]}"


@functools.cache
def obstacle() -> str:
    """Empty if the bridge is there, or can be built."""
    needs = {"g++": shutil.which("g++"), "Python's headers": (_PYTHONS_HEADERS / "Python.h").exists()}
    if is_made(_place()) or all(needs.values()):
        return ""
    missing = " and ".join(name for name, is_there in needs.items() if not is_there)
    return (
        f'To give torch a "cuda" device, warplab builds a small library, and this computer lacks {missing}. '
        "On Debian and Ubuntu: sudo apt install g++ python3-dev"
    )


def _build(folder: Path) -> None:
    torch = _torch_folder()
    compiler = "g++", "-fPIC", "-std=c++20", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror"
    folders = f"-isystem{torch / 'include'}", f"-isystem{_PYTHONS_HEADERS}", f"-L{torch / 'lib'}"
    steps = (
        ["-c", "-O3", str(_PHILOX)],
        ["-shared", *folders, str(_BRIDGE), "philox.o", "-lc10", "-ltorch_cpu", "-o", _LIBRARY],
    )
    with working("Connecting torch to the virtual GPU, once"):
        for words in steps:
            done = subprocess.run([*compiler, *words], cwd=folder, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise InstallError(f'g++ could not build the "cuda" device for this torch:\n{done.stderr[-2000:]}')


def built() -> Path:
    if reason := obstacle():
        raise InstallError(reason)
    return made_once(_place(), _build)


@functools.cache
def bridge() -> Any:
    spec = importlib.util.spec_from_file_location("bridge", built() / _LIBRARY)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
