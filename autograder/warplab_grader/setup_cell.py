# Set-up. Where warplab is installed, this cell does nothing. On Colab, it installs what this lesson needs.
import importlib.metadata
import importlib.util
import pathlib
import site
import subprocess
import sys
import sysconfig

_source = ""
_extras: dict[str, str] = {}


def _lacking(needs: dict[str, str]) -> list[str]:
    return [package for module, package in needs.items() if importlib.util.find_spec(module) is None]


def _install(*packages: str) -> None:
    done = subprocess.run([sys.executable, "-m", "pip", "install", "-q", *packages], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip could not install {' '.join(packages)}:\n{done.stderr[-2000:]}")


def _set_up() -> None:
    wheels = sorted(pathlib.Path().glob("warplab-*.whl"), key=lambda path: path.stat().st_mtime)
    if not wheels and not _source:
        sys.exit("Upload the course's warplab-*.whl file (the folder icon on the left), then run this again.")
    have = {item.name.lower().replace("_", "-"): item.version for item in importlib.metadata.distributions()}
    names = ("anywidget", "jupytext", "matplotlib", "msgspec", "pandas", "pygments", "rich")
    wanted = _lacking({name: name for name in names} | _extras)
    if "numba-cuda" not in have:
        if "numba.cuda" in sys.modules:
            sys.exit("Numba was imported too early. Choose Runtime, Restart session, and run this cell first.")
        wanted += ["numba-cuda[cu12]>=0.28.2,<0.31", "numba<0.69", "numpy<2.5"]
    elif "nvidia-cuda-nvrtc" in have and "nvidia-cuda-nvcc" not in have:  # CUDA 13 keeps its assembler apart
        _install("--no-deps", f"nvidia-cuda-nvcc=={have['nvidia-cuda-nvrtc'].rpartition('.')[0]}.*")
    # Changing any of these would need a restart, or break the runtime.
    kept = [f"{name}=={have[name]}" for name in ("numpy", "numba", "numba-cuda", "triton") if name in have]
    if wanted:
        _install(*wanted, *kept)
    _install("--no-deps", str(wheels[-1]) if wheels else _source)
    site.addsitedir(sysconfig.get_path("purelib"))  # numba-cuda would otherwise need a restart
    importlib.invalidate_caches()


if importlib.util.find_spec("warplab") is None:
    _set_up()
elif _lacking(_extras):
    sys.exit("This lesson needs more. Run this in a new cell, and restart the kernel: %pip install 'warplab[EXTRA]'")
