import json

import numpy as np
import pytest
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError

import warplab
from support import warplab_command
from warplab.driver.errors import DriverError
from warplab.runtime.errors import KernelError

ONES = np.ones(256, np.float32)


@cuda.jit
def double(x, out):
    out[cuda.grid(1)] = 2 * x[cuda.grid(1)]


@pytest.fixture(autouse=True)
def four(virtual_t4):
    warplab.use("t4", gpus=4)


def on(gpu, make, *arguments):
    with cuda.gpus[gpu]:
        return make(*arguments)


def test_each_has_its_own_memory_and_the_current_one_is_restored():
    def free():
        return cuda.current_context().get_memory_info().free

    assert [gpu.id for gpu in cuda.gpus] == [0, 1, 2, 3]
    cuda.select_device(2)
    before, x = free(), on(1, cuda.to_device, ONES)
    assert (cuda.get_current_device().id, cuda.gpus.current.id, x.gpu_data.context.device.id) == (2, 2, 1)
    assert before - free() in (0, x.nbytes), "only the computer's own memory is shared"
    assert "4 virtual Tesla T4s, linked at 6.2 GB/s" in warplab.use("t4", gpus=4)
    assert cuda.get_current_device().id == 0


@pytest.mark.parametrize("gpus", [0, 9, -1, 2.0, "2", None, True])
def test_a_bad_number_of_them_is_refused(gpus):
    with pytest.raises(ValueError, match="from 1 to 8"):
        warplab.use("t4", gpus=gpus)


def test_one_that_is_not_there_says_how_to_get_it():
    with pytest.raises(IndexError, match=r"0 to 3.*gpus=5"):
        cuda.select_device(4)


@pytest.mark.parametrize(("device", "gigabytes"), [("t4", 6.2), ("a100", 300)])
def test_a_peer_copy_takes_the_links_time(device, gigabytes):
    warplab.use(device, gpus=2)
    x, y, start, end = cuda.to_device(ONES), on(1, cuda.device_array_like, ONES), cuda.event(), cuda.event()
    start.record()
    y.copy_to_device(x)
    end.record()
    assert start.elapsed_time(end) / 1000 == pytest.approx(ONES.nbytes / gigabytes / 1e9)
    assert (on(1, y.copy_to_host) == 1).all()


@pytest.mark.parametrize("faulty", [True, False])
def test_one_gpus_synchronize_does_not_wait_for_another(faulty):
    x, y, z = cuda.to_device(ONES), on(1, cuda.to_device, ONES), on(1, cuda.to_device, ONES)
    y.copy_to_device(x, stream=cuda.stream())
    on(int(faulty), cuda.synchronize)
    with pytest.raises(KernelError, match="Race between GPUs") if faulty else cuda.gpus[0]:
        on(1, double[1, 256], y, z)


@pytest.mark.parametrize("checks", [True, False])
def test_a_kernel_reaches_another_gpus_array_only_with_peer_access(checks):
    warplab.use("t4", checks, gpus=2)
    x, out = cuda.to_device(np.ones(2**18, np.float32)), on(1, cuda.device_array, 2**18, np.float32)
    with pytest.raises(KernelError, match="runs on GPU 0, and its array `out` is on GPU 1"):
        double[1024, 256](x, out)
    context, peer, start, end = cuda.current_context(), on(1, cuda.current_context), cuda.event(), cuda.event()
    assert (context.can_access_peer(1), context.can_access_peer(0)) == (True, False)
    context.enable_peer_access(peer.handle)
    start.record()
    double[1024, 256](x, out)
    end.record()
    assert start.elapsed_time(end) / 1000 == pytest.approx(out.nbytes / 6.2e9)
    with pytest.raises(CudaAPIError, match="PEER_ACCESS_ALREADY_ENABLED"):
        context.enable_peer_access(peer.handle)


def test_streams_and_events_belong_to_their_gpu():
    x, stream, ours, theirs = cuda.to_device(ONES), on(1, cuda.stream), cuda.event(), on(1, cuda.event)
    with pytest.raises(DriverError, match=r"(?s)on GPU 0, in a stream of GPU 1.*INVALID_HANDLE"):
        double[1, 256, stream](x, x)
    with pytest.raises(CudaAPIError, match="INVALID_HANDLE"):
        ours.record(stream)
    ours.record(), theirs.record(stream)
    with pytest.raises(CudaAPIError, match="different GPUs"):
        ours.elapsed_time(theirs)


def test_a_profile_keeps_each_array_on_its_gpu():
    def on_both(x, y):
        for gpu, array in ((0, x), (3, y)):
            on(gpu, double[1, 256], array, array)

    profile = warplab.profile(on_both, cuda.to_device(ONES), on(3, cuda.to_device, ONES))
    assert profile.problem is None
    assert profile.seconds == pytest.approx(profile.to_pandas().seconds.max())
    assert "GPU 3, default" in repr(profile.timeline())


def test_warplab_run_gives_them_to_a_program_that_asks_for_one(tmp_path):
    (tmp_path / "p.py").write_text("import warplab\nfrom numba import cuda\nwarplab.use()\nprint(len(cuda.gpus))")
    done = warplab_command("run", "--gpus", 3, "--report", "r.json", "p.py", cwd=tmp_path)
    assert (done.stdout, "on 3 virtual Tesla T4s" in done.stderr) == ("3\n", True)
    assert json.loads((tmp_path / "r.json").read_text())["findings"] == []
    assert warplab_command("run", "--gpus", 9, "p.py", cwd=tmp_path).returncode == 2
