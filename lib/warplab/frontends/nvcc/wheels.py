"""NVIDIA's own files. They are kept apart from the course's packages, which are for another version of CUDA."""

import shutil
from pathlib import Path

from warplab.driver.real.card import Card, usable_card
from warplab.installing import InstallError, made_once, pip_install
from warplab.platforms import cache_folder

VERSION = 13, 0
OLDEST_TARGET = 75  # that this nvcc builds for
RUNTIME, CUBLAS = "libcudart.so.13", "libcublas.so.13"
EMBEDDED = "libwarplab_cuda.so"  # both in one, for Python's own process, which may hold NVIDIA's too
CALLER = "caller.o"  # in the toolkit
INNER_FOLDER = "nvidia/cu13"  # of the wheels
HOW_TO_GET_GCC = "On Debian and Ubuntu: sudo apt install g++"
_PARTS = {
    "nvcc": ("cccl,crt,cudart,nvcc,nvtx,nvvm,profiler", "NVIDIA's compiler, nvcc. That takes 270 MB"),
    "cublas": ("cublas", "NVIDIA's cuBLAS. That takes 600 MB"),
}


def place_of(part: str) -> Path:
    return cache_folder() / "{}-{}.{}".format(part, *VERSION)


def installed(part: str) -> Path:
    extras, what = _PARTS[part]
    requirement = "cuda-toolkit[{}]=={}.{}.*".format(extras, *VERSION)
    notice = f"warplab: installing {what}, once."
    return made_once(place_of(part), lambda folder: pip_install(folder, notice, requirement)) / INNER_FOLDER


def require_host_compiler() -> str:
    if not (path := shutil.which("g++")):
        raise InstallError(f"nvcc needs a C++ compiler for the host's code, and there is no g++. {HOW_TO_GET_GCC}")
    return path


def native_card() -> Card | None:
    """A real GPU whose driver can run what this nvcc builds."""
    return card if (card := usable_card()) and card.driver_cuda >= VERSION and card.target >= OLDEST_TARGET else None
