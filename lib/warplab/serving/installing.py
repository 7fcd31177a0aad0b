"""The server lives in a folder of its own, since its package asks for an older NumPy than the course's."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from warplab.installing import made_once, pip_install
from warplab.platforms import cache_folder

REQUIREMENT = "nvidia-pytriton==0.7.0"


class ServerError(RuntimeError):
    def _render_traceback_(self) -> list[str]:
        return [f"ServerError: {self}"]


def home() -> Path:
    return cache_folder() / REQUIREMENT.replace("==", "-")


def python_library() -> Path:
    """Without it, the server would wait for its Python models for ever."""
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    for folder in (
        sysconfig.get_config_var("LIBDIR"),
        f"{sys.base_prefix}/lib",
        f"/usr/lib/{os.uname().machine}-linux-gnu",
    ):
        if Path(folder or "/", name).is_file():
            return Path(folder or "/", name)
    raise ServerError(
        f"The server needs {name}, and this Python has none. "
        f"On Debian and Ubuntu: sudo apt install libpython{sysconfig.get_python_version()}"
    )


def _install(folder: Path) -> None:
    pip_install(folder, "Installing the server. That downloads about 45 MB, once.", "--no-deps", REQUIREMENT)


def server_folder() -> Path:
    """Installs the server if need be, with the launcher of Python models for this version of Python."""
    made_once(home(), _install)
    folder, version = home() / "pytriton" / "tritonserver", sysconfig.get_python_version()
    stub = folder / "python_backend_stubs" / version / "triton_python_backend_stub"
    if not stub.is_file():
        raise ServerError(f"The server has no back end for Python {version}. Use Python 3.11, 3.12 or 3.13.")
    if not (backend := folder / f"backends-{version}" / "python" / stub.name).exists():
        shutil.copytree(folder / "backends", backend.parents[1], dirs_exist_ok=True)
        shutil.copy(stub, backend)
    return folder
