"""One program of driver calls, on each backend that runs things."""

import numpy as np
import pytest

import warplab
from fakes.in_process import plugged_in
from warplab.driver.current import driver_in_use
from warplab.gpu.launch import Geometry, Launch, Pointer

SOURCE = """
__constant__ int step;
__global__ void add(int *x) { x[threadIdx.x] += step; }
"""


@pytest.fixture(params=["virtual", "fake", pytest.param("real", marks=pytest.mark.hardware)])
def driver(request):
    if request.param == "fake":
        with plugged_in():
            warplab.use()
            yield driver_in_use()
    else:
        warplab.use("t4" if request.param == "virtual" else "auto")
        yield driver_in_use()


def test_memory_of_each_kind_variables_streams_and_events(driver):
    module = warplab.cuda_c(SOURCE)
    code, _ = module._code("add", driver)

    def add(address, stream):
        driver.launch(Launch(code, module._number, Geometry((1, 1, 1), (8, 1, 1)), (Pointer(address),)), stream)

    free, total = driver.free_and_total_bytes()
    array, spare, host = driver.allocate(32), driver.allocate(32), driver.allocate_pinned(32)
    one, other, start, done = (*map(driver.create_stream, (True, False)), driver.create_event(), driver.create_event())
    driver.copy(driver.variable(code, module._number, "step")[0], np.int32([5]).view(np.uint8), 4)
    driver.record_event(start, one)
    driver.fill(array, 0, 32, one)
    add(array, one)
    driver.record_event(done, one)
    driver.wait_for_event(other, done)
    driver.copy(spare, array, 32, other)
    driver.copy(host, spare, 32, other)
    add(mapped := driver.map(host), other)
    driver.synchronize_event(done)
    driver.synchronize_stream(other)
    assert host.view(np.int32).tolist() == [10] * 8
    assert (0 < free <= total, driver.seconds_between(start, done) > 0) == (True, True)
    driver.synchronize()
    for address in (array, spare, mapped):
        driver.free(address)
    for handle in (one, other, start, done):
        driver.destroy(handle)
    driver.unpin(host)
