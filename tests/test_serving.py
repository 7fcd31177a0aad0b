"""A real Triton Inference Server, which must keep to loopback and always stop."""

import contextlib
import http.client
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import warplab
from warplab.serving.installing import ServerError, server_folder

MODEL = """
import numpy as np
import triton_python_backend_utils as server

class TritonPythonModel:
    def execute(self, requests):
        doubled = (2 * np.from_dlpack(server.get_input_tensor_by_name(request, "x")) for request in requests)
        return [server.InferenceResponse([server.Tensor.from_dlpack("y", y)]) for y in doubled]
"""
CONFIG = """backend: "python"
input [{ name: "x", data_type: TYPE_FP32, dims: [2] }]
output [{ name: "y", data_type: TYPE_FP32, dims: [2] }]
instance_group [{ kind: KIND_CPU }]
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVED_FOR", str(tmp_path))  # which marks the processes that a test starts
    (model := tmp_path / "my models" / "double" / "1").mkdir(parents=True)
    (model / "model.py").write_text(MODEL)
    (model.parent / "config.pbtxt").write_text(CONFIG)
    return model.parents[1]


def processes_serving(repository):
    every = psutil.process_iter(["environ"])
    return [item for item in every if (item.info["environ"] or {}).get("SERVED_FOR") == str(repository.parent)]


def test_it_answers_on_loopback_alone_and_stops_after_an_error(repository, tmp_path, monkeypatch):
    installed = server_folder().parents[3]
    (tmp_path / "a cache with spaces").symlink_to(installed)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache with spaces"))
    with pytest.raises(ZeroDivisionError), warplab.serve(repository) as address:
        with contextlib.closing(http.client.HTTPConnection(address)) as line:
            request = {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 4]}]}
            line.request("POST", "/v2/models/double/infer", json.dumps(request))
            assert json.load(line.getresponse())["outputs"][0]["data"] == [2, 8]
        sockets = (item for process in processes_serving(repository) for item in process.net_connections())
        assert {"{}:{}".format(*item.laddr) for item in sockets if item.status == "LISTEN"} == {address}
        assert address.startswith("127.0.0.1:")
        1 / 0  # noqa: B018
    assert processes_serving(repository) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_it_stops_with_the_notebook(repository, how):
    program = "import signal; signal.signal(2, signal.default_int_handler)\n"  # a background job ignores it
    program += "import time, warplab\nwith warplab.serve(input()):\n print('up', flush=True); time.sleep(600)"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
        notebook.stdin.write(f"{repository}\n".encode())
        notebook.stdin.flush()
        assert b"up\n" in notebook.stdout
        running = processes_serving(repository)
        prefix = next(word for item in running for word in item.cmdline() if word.startswith("warplab-"))
        assert len(running) >= 3, "the keeper, the server and its model"
        notebook.send_signal(how)
    deadline = time.monotonic() + 60
    while processes_serving(repository) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes_serving(repository) == []
    assert list(Path("/dev/shm").glob(f"{prefix}*")) == []


def test_a_broken_model_or_none_is_explained(repository):
    (repository / "double/1/model.py").write_text("import nothing_of_the_kind")
    with pytest.raises(ServerError, match="No module named 'nothing_of_the_kind'"), warplab.serve(repository):
        pass
    with pytest.raises(ServerError, match="holds no model"), warplab.serve(repository / "double"):
        pass
