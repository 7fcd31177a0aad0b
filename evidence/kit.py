"""What travels beside the checkout to a machine with no network. Only the standard library may be imported here."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
CARRIED = ROOT / "evidence/carried"
WHEELS, PLANS = CARRIED / "wheels", CARRIED / "plans"
_PACKAGES = ("msgspec", "jupytext", "wrapt")  # all that a usual GPU machine may lack
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64")
_NVCC = ("nvcc", "/usr/local/cuda/bin/nvcc")
_FOLDERS = ("", "lib", "autograder", "tests", "benchmarks")


def _pip(*arguments: str | Path, otherwise: str) -> None:
    done = subprocess.run([sys.executable, "-m", "pip", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr[-1500:]}\n{otherwise}")


def pack_wheels(python: str) -> None:
    shutil.rmtree(WHEELS, ignore_errors=True)
    target = [f"--python-version={python}", "--only-binary=:all:", *(f"--platform={name}" for name in _PLATFORMS)]
    pins = f"--constraint={ROOT / 'requirements.lock'}"
    _pip("download", *target, pins, "--dest", WHEELS, *_PACKAGES, otherwise="Packing needs a network.")


def set_up(scratch: Path) -> None:
    """For this process and all that it starts. It installs nothing outside `scratch`."""
    folders = [str(ROOT / name) for name in _FOLDERS]
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        source = ["--no-index", f"--find-links={WHEELS}"] if WHEELS.is_dir() else ["--retries=0", "--timeout=10"]
        remedy = (
            f"This machine lacks {' and '.join(missing)}. On one with a network, run `./run evidence --pack "
            f"{sys.version_info.major}.{sys.version_info.minor}`, and bring evidence/carried along."
        )
        _pip("install", *source, "--target", scratch / "site", *missing, otherwise=remedy)
        folders.append(str(scratch / "site"))
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])
    homes = (Path(nvcc).resolve().parents[1] for nvcc in map(shutil.which, _NVCC) if nvcc)
    if home := next((home for home in homes if (home / "nvvm").is_dir()), None):  # not a wrapper's
        os.environ.setdefault("CUDA_HOME", str(home))
