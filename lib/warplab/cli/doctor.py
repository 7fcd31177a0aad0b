"""`warplab doctor`."""

import importlib
import importlib.metadata
import platform
import shutil
from collections.abc import Callable

import typer

from warplab.cli.output import FAILED
from warplab.extras import EXTRAS, PACKAGES, installed_versions

_REINSTALL = "Delete .venv and use ./run again, or reinstall warplab with pip."


def _packages() -> str:
    names = ("warplab", "numba", "numba-cuda", "numpy", "jupyterlab", "nbgrader")
    versions = (f"{name} {importlib.metadata.version(name)}" for name in names)
    return ", ".join([f"Python {platform.python_version()}", *versions])


def _compilers() -> str:
    from warplab.frontends import nvrtc
    from warplab.perf.resources import find_ptxas

    major, minor = nvrtc.version()
    return f"CUDA {major}.{minor}, with {find_ptxas()}"


def _nvcc() -> str:
    from warplab.frontends.nvcc.wheels import HOW_TO_GET_GCC, place_of
    from warplab.installing import is_made

    if not (compiler := shutil.which("g++")):
        return f"no g++, which only whole C++ programs need. {HOW_TO_GET_GCC}"
    return f"{compiler}, and nvcc {'is installed' if is_made(place_of('nvcc')) else 'will be installed on first use'}"


def _real_gpu() -> str:
    from warplab.driver.real.card import cuda_versions, has_real_gpu
    from warplab.driver.real.gpu import real_gpu

    if not has_real_gpu():
        return "no driver with a GPU was found, and none is needed"
    (gpu := real_gpu()).try_out()
    card, served = gpu.card, ", ".join(f"{name} {version}" for name, version in cuda_versions().items())
    major, minor = card.driver_cuda
    return f"{card.title} (sm_{card.target}) ran a kernel. Its driver, for CUDA {major}.{minor}, serves {served}"


def _native_triton() -> str:
    from warplab.driver.real.card import usable_card

    if not (card := usable_card()) or not installed_versions(["triton"]):
        return "nothing to check, which takes Triton and a real GPU"
    from warplab.frontends.triton.native import obstacles

    if found := list(obstacles(card)):
        raise RuntimeError("\n        ".join(found))
    return "it has a C compiler, Python's headers, and an assembler that suits the driver"


def _torch() -> str:
    from warplab.frontends.torch.building import built, obstacle

    if not installed_versions(["torch"]):
        return "nothing to check, which takes PyTorch"
    return f'it has no "cuda" on the virtual GPU. {obstacle()}' if obstacle() else f'its "cuda" is built, in {built()}'


def _extras() -> str:
    groups = {package.extra: [item.name for item in PACKAGES if item.extra == package.extra] for package in PACKAGES}
    states, installed = [], dict[str, str]()
    for extra, names in (groups | {"cluster": ["distributed"]}).items():
        installed |= installed_versions(names)
        if lacking := [name for name in names if name not in installed]:
            states.append(f"no {lacking[0]}, which only {EXTRAS[extra].use} needs (the `{extra}` extra)")
        else:
            states.append(", ".join(f"{name} {installed[name]}" for name in names))
    for name in installed.keys() & {"triton", "distributed"}:
        importlib.import_module(name)
    if "xtc-mlir-python-bindings" in installed:
        importlib.import_module("warplab.frontends.mlir.modules").Module("")
    return "\n        ".join(states)


def _cache() -> str:
    from warplab.gpu.core.native import cache_directory

    if (directory := cache_directory()) is None:
        raise OSError("the folder cannot be written, so every process compiles the engine again")
    return str(directory)


def _sandbox() -> str:
    from warplab_grader.sandbox.process import why_unavailable

    reason = why_unavailable()
    return f"none, which only grading needs. {reason}" if reason else "Landlock and seccomp, for grading"


def _virtual_gpu() -> str:
    import warplab
    from warplab.exercises.catalog import EXERCISES
    from warplab.exercises.judging.judge import judge
    from warplab.exercises.plans.recording import record_cases
    from warplab.exercises.spec.exercise import KernelExercise
    from warplab.forecast import quietly
    from warplab.kernels.elementwise import to_fahrenheit

    exercise = EXERCISES["to_fahrenheit"]
    assert isinstance(exercise, KernelExercise)
    warplab.use("t4")
    with quietly():  # a line about this kernel would mean nothing to the reader
        verdict = judge(exercise, record_cases(exercise, to_fahrenheit, exercise.all_cases(False), allow_library=True))
    if not verdict.correct:
        raise RuntimeError(verdict.reasons[-1])
    return "compiled, ran and judged a kernel"


_CHECKS: tuple[tuple[str, Callable[[], str], str], ...] = (
    ("packages", _packages, _REINSTALL),
    ("compilers", _compilers, _REINSTALL),
    ("C++ programs", _nvcc, _REINSTALL),
    ("driver", _real_gpu, "Until then, warplab.use() chooses a virtual GPU, which serves the whole course."),
    ("native Triton", _native_triton, 'Or run Triton on a virtual GPU, which needs none of it: warplab.use("a100").'),
    ("torch", _torch, "Install a version of PyTorch that the `frameworks` extra allows."),
    ("extras", _extras, _REINSTALL),
    ("cache", _cache, "Set XDG_CACHE_HOME to a folder that you may write to."),
    ("sandbox", _sandbox, _REINSTALL),
    ("virtual GPU", _virtual_gpu, _REINSTALL),
)


def doctor() -> None:
    """Say what works on this computer, and how to fix the rest."""
    failed = False
    for name, probe, remedy in _CHECKS:
        try:
            typer.echo(f"ok      {name}: {probe()}")
        except Exception as error:
            typer.echo(f"FAILED  {name}: {error}\n        {remedy}")
            failed = True
    if failed:
        raise typer.Exit(FAILED)
