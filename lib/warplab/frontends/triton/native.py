"""What Triton needs to launch on a real GPU. The virtual GPU needs none of it."""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from triton.backends.nvidia import compiler, driver

from warplab.driver.real.card import Card
from warplab.perf.resources import find_ptxas


def _torch_obstacles(card: Card) -> Iterator[str]:
    if not importlib.util.find_spec("torch"):
        if not hasattr(driver.CudaDriver, "_get_current_stream"):  # its way to launch with no torch
            yield "This version of Triton launches through PyTorch, which is missing. Run: pip install torch"
        return
    built_for = importlib.import_module("torch").version.cuda
    if not built_for or int(built_for.partition(".")[0]) > card.driver_cuda[0]:
        build = f"CUDA {built_for}" if built_for else "the CPU alone"
        yield (
            f"Triton launches through PyTorch where that is installed, and this one is built for {build}. "
            f"Install its build for CUDA {card.driver_cuda[0]}."
        )


def obstacles(card: Card) -> Iterator[str]:
    """Each with its remedy."""
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        yield "Triton builds its launcher with a C compiler, and finds none. On Debian or Ubuntu: sudo apt install gcc"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").is_file():
        remedy = f"On Debian or Ubuntu: sudo apt install python{sysconfig.get_python_version()}-dev"
        yield f"Triton's launcher needs Python's headers, which are missing. {remedy}"
    assembler = compiler.get_ptxas(card.target)
    if int(assembler.version.partition(".")[0]) > card.driver_cuda[0]:
        variable = f"TRITON_{Path(assembler.path).name.upper().replace('-', '_')}_PATH"
        yield (
            f"Triton's assembler is from CUDA {assembler.version}, and a driver for CUDA {card.driver_cuda[0]} cannot "
            f"load its code. Update the driver, or set {variable}={find_ptxas()}"
        )
    yield from _torch_obstacles(card)
