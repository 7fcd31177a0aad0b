"""`warplab.serve`."""

import contextlib
import http.client
import os
import re
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from warplab.serving import keeper
from warplab.serving.installing import ServerError, python_library, server_folder

START_SECONDS = 120

_LOOPBACK = "127.0.0.1"
_NOTHING_ELSE = ("--allow-grpc=false", "--allow-metrics=false", "--allow-sagemaker=false", "--allow-vertex-ai=false")


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _is_ready(port: int) -> bool:
    with (
        contextlib.suppress(OSError),
        contextlib.closing(http.client.HTTPConnection(_LOOPBACK, port, timeout=2)) as line,
    ):
        line.request("GET", "/v2/health/ready")
        return line.getresponse().status == http.HTTPStatus.OK
    return False


def _environment() -> dict[str, str]:
    """Models run in this Python, with its packages."""
    libraries = filter(None, [str(python_library().parent), os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "LD_PRELOAD": python_library().name,  # or a launcher might use a libpython that was built otherwise
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
    }


def _complaints(log: IO[bytes]) -> str:
    text = os.pread(log.fileno(), 2**20, 0).decode(errors="replace")
    errors = re.findall(r"(?ms)^E\d{4} [^]]*\] (.*?)(?=^[IWE]\d{4} |\Z)", text)
    errors = [error for error in errors if "CudaDriverHelper" not in error]  # it always says so, with no GPU
    return ("".join(errors[:2]) or text[-1000:]).replace("\\n", "\n").strip()[:2000]


@contextlib.contextmanager
def serve(repository: str | os.PathLike[str]) -> Iterator[str]:
    """Runs Triton Inference Server on a folder of Python models, and gives its "host:port" for HTTP.

    It listens on loopback only. It stops when the `with` block ends, or when this process does.
    """
    if not list(Path(repository).glob("*/config.pbtxt")):
        raise ServerError(f"{repository} holds no model. Each needs NAME/config.pbtxt and NAME/1/model.py.")
    environment, folder, port, prefix = _environment(), server_folder(), _free_port(), f"warplab-{uuid.uuid4().hex}"
    # The server gives these paths to a shell, unquoted, and they may have spaces. The keeper removes the links.
    backends, models = Path("/dev/shm", f"{prefix}-backends"), Path("/dev/shm", f"{prefix}-models")
    backends.symlink_to(folder / f"backends-{sysconfig.get_python_version()}")
    models.symlink_to(Path(repository).resolve())
    command = [
        *(sys.executable, "-I", "-S", keeper.__file__, prefix, str(folder / "bin" / "tritonserver")),
        f"--model-repository={models}",
        f"--backend-directory={backends}",
        f"--backend-config=python,shm-region-prefix-name={prefix}",
        *(f"--http-address={_LOOPBACK}", f"--http-port={port}", "--exit-timeout-secs=3", *_NOTHING_ELSE),
    ]
    with (
        tempfile.TemporaryFile() as log,
        # Leaving this block closes the keeper's input, and waits for it.
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ) as running,
    ):
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(port):
            if running.poll() is not None or time.monotonic() > deadline:
                raise ServerError(f"The server did not start.\n{_complaints(log)}")
            time.sleep(0.1)
        yield f"{_LOOPBACK}:{port}"
