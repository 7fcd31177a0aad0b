"""The calls that Numba makes straight to the CUDA driver, under the driver's own names."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from cuda.bindings import driver as binding
from numba.cuda.cudadrv import devices, driver
from numba.cuda.cudadrv.error import CudaSupportError

from warplab.frontends import nvrtc
from warplab.frontends.numba.context import VirtualRuntime
from warplab.frontends.patching import Patch
from warplab.gpu.memory import host_bytes
from warplab.runtime.real.card import has_real_gpu


class DriverCalls:
    """Everything happens at once; only the modelled clock knows of streams."""

    def __init__(self, runtime: VirtualRuntime) -> None:
        self._context, self._backend = runtime.context, runtime.context.backend
        self._timeline = self._backend.timeline
        self._events: dict[int, float] = {}

    def cuMemcpyHtoD(self, target: Any, source: Any, size: int, stream: Any = 0) -> None:
        if size:
            self._backend.write(int(target), host_bytes(int(source), size))
        self._timeline.add(int(stream), "to_device", size / self._backend.device.host_bytes_per_second)

    def cuMemcpyDtoH(self, target: Any, source: Any, size: int, stream: Any = 0) -> None:
        if size:
            host_bytes(int(target), size)[:] = self._backend.read(int(source), size)
        self._timeline.add(int(stream), "to_host", size / self._backend.device.host_bytes_per_second)

    def cuMemcpyDtoD(self, target: Any, source: Any, size: int, stream: Any = 0) -> None:
        if size:
            self._backend.copy(int(target), int(source), size)
        self._timeline.add(int(stream), "kernel", 2 * size / self._backend.device.dram_bytes_per_second)

    def cuMemsetD8(self, target: Any, byte: int, size: int, stream: Any = 0) -> None:
        if size:
            self._backend.fill(int(target), byte, size)
        self._timeline.add(int(stream), "kernel", size / self._backend.device.dram_bytes_per_second)

    cuMemcpyHtoDAsync, cuMemcpyDtoHAsync = cuMemcpyHtoD, cuMemcpyDtoH
    cuMemcpyDtoDAsync, cuMemsetD8Async = cuMemcpyDtoD, cuMemsetD8

    def cuMemHostGetDevicePointer(self, pointer: int, flags: int) -> Any:
        return binding.CUdeviceptr(self._context.device_addresses.pop(pointer))

    def cuStreamSynchronize(self, stream: Any) -> None:
        self._timeline.synchronize(self._timeline.now(int(stream)))

    def cuStreamWaitEvent(self, stream: Any, event: Any, flags: int) -> None:
        self._timeline.wait(int(stream), self._events.get(int(event), 0.0))

    def cuEventRecord(self, event: Any, stream: Any) -> None:
        self._events[int(event)] = self._timeline.now(int(stream))

    def cuEventSynchronize(self, event: Any) -> None:
        self._timeline.synchronize(self._events.get(int(event), 0.0))

    cuEventQuery = cuEventSynchronize

    def cuEventElapsedTime(self, start: Any, end: Any) -> float:
        if int(start) not in self._events or int(end) not in self._events:
            message = "Record both events before you ask for the time between them."
            raise driver.CudaAPIError(binding.CUresult.CUDA_ERROR_INVALID_HANDLE, message)
        return 1000 * (self._events[int(end)] - self._events[int(start)])

    def cuDeviceGetCount(self) -> int:
        return 1

    def cuDriverGetVersion(self) -> int:
        major, minor = nvrtc.version()
        return 1000 * major + 10 * minor

    def cuProfilerStart(self) -> None:
        """There is no outside profiler to tell."""

    cuProfilerStop = cuProfilerStart


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise CudaSupportError(f"The virtual GPU does not support the driver call {name}.")

    return refuse


def _as_stream(stream: Any) -> Any:
    if isinstance(stream, driver.Stream):
        return stream
    if stream:
        raise TypeError(f"Expected a Stream object or 0, got {type(stream).__name__}")
    return driver.Stream(binding.CUstream(0))


def _call_back_now(stream: Any, callback: Callable[..., None], arg: Any = None) -> None:
    callback(stream, 0, arg)


def driver_patches(runtime: VirtualRuntime) -> Iterator[Patch]:
    calls, real = DriverCalls(runtime), driver.driver
    yield from ((real, name, getattr(calls, name)) for name in vars(DriverCalls) if name.startswith("cu"))
    # Beside a real GPU the other calls stay as they are: its arrays may be freed at any moment.
    if not has_real_gpu():
        yield real, "_cuda_python_wrap_fn", _unsupported
    yield real, "get_device", lambda devnum=0: runtime.gpus[devnum]
    yield real, "is_initialized", True
    yield real, "initialization_error", None
    yield driver, "_logger", vars(driver).get("_logger") or driver.make_logger()
    yield driver, "_to_core_stream", _as_stream
    yield driver.Stream, "add_callback", _call_back_now
    yield devices, "_runtime", runtime
    yield devices._DeviceList, "lst", runtime.gpus
    yield devices._DeviceList, "current", runtime.gpus[0]
