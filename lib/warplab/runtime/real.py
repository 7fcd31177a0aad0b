"""A real GPU, through CUDA's driver API. Every call that warplab itself makes to a driver is in this file."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver, nvjitlink

from warplab.findings.finding import Finding
from warplab.gpu.devices import STATIC_SHARED_LIMIT
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.gpu.loading.program import load_program
from warplab.runtime.errors import Explained, KernelError

WARM_UPS, RUNS = 2, 11
_LEAST_FLUSH = 2**27  # bytes; writing them also keeps the GPU busy while the host queues the launches


class CannotRun(Explained):
    """This GPU, or its driver, turned something down."""


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CannotRun(f"{name} gave {status.name}")
    return results[0] if len(results) == 1 else results


@kernel_cache
def machine_code(texts: tuple[str, ...], target: int, max_registers: int) -> bytes:
    """Made here, since the driver's own compiler refuses PTX that is newer than it is."""
    options = [f"-arch=sm_{target}", *[f"-maxrregcount={max_registers}"] * bool(max_registers)]
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(nvjitlink.destroy, linker := nvjitlink.create(len(options), options))
            for data in (text.encode() + b"\0" for text in texts):
                nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
            nvjitlink.complete(linker)
            nvjitlink.get_linked_cubin(linker, cubin := bytearray(nvjitlink.get_linked_cubin_size(linker)))
            return bytes(cubin)
    except nvjitlink.nvJitLinkError:
        raise CannotRun(f"its PTX does not compile for sm_{target}") from None


@dataclass(frozen=True)
class Card:
    title: str
    target: int
    l2_bytes: int
    driver_version: int


class RealGpu:
    """It works in the thread's current context, which is Numba's and torch's too, and in the default stream."""

    def __init__(self) -> None:
        self._modules: dict[int, Any] = {}
        self.make_current()
        device, attributes = _call("cuCtxGetDevice"), driver.CUdevice_attribute
        major, minor, l2_bytes = (
            _call("cuDeviceGetAttribute", getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "L2_CACHE_SIZE")
        )
        title = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.device = Card(title, 10 * major + minor, l2_bytes, _call("cuDriverGetVersion"))

    def make_current(self) -> None:
        if not int(_call("cuCtxGetCurrent")):
            _call("cuCtxSetCurrent", _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", 0)))

    def allocate(self, size: int) -> int:
        return int(_call("cuMemAlloc", max(1, size)))

    def free(self, address: int) -> None:
        driver.cuMemFree(address)  # after a fault this fails too, and must not hide it

    def write(self, address: int, data: np.ndarray) -> None:
        _call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)

    def read(self, address: int, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        _call("cuMemcpyDtoH", data.ctypes.data, address, size)
        return data

    def copy(self, target: int, source: int, size: int) -> None:
        _call("cuMemcpyDtoD", target, source, size)

    def fill(self, address: int, byte: int, size: int) -> None:
        _call("cuMemsetD8", address, byte, size)

    def _module(self, code: Code, number: int) -> Any:
        if number not in self._modules:
            cubin = machine_code(code.ptx, self.device.target, code.max_registers)
            self._modules[number] = _call("cuModuleLoadData", cubin)
        return self._modules[number]

    def variable(self, code: Code, module: int, name: str) -> tuple[int, int]:
        address, size = _call("cuModuleGetGlobal", self._module(code, module), name.encode())
        return int(address), size

    def unload(self, module: int) -> None:
        if module in self._modules:
            driver.cuModuleUnload(self._modules.pop(module))  # at exit, the context may have gone first

    def prepared(self, launch: Launch, stream: int = 0) -> Callable[[], None]:
        """The launch, with all of the host's work done, so that timing it times the GPU."""
        code, geometry = launch.code, launch.geometry
        function = _call("cuModuleGetFunction", self._module(code, launch.module), code.entry.encode())
        program, shared = load_program(code.ptx, code.entry), geometry.dynamic_shared_bytes
        if program.static_shared_bytes + shared > STATIC_SHARED_LIMIT:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", function, limit, shared)
        values = [
            ctypes.c_uint64(item.address) if isinstance(item, Pointer) else ctypes.create_string_buffer(item)
            for item in launch.arguments
        ]
        name, extra = ("cuLaunchCooperativeKernel", ()) if program.cooperative else ("cuLaunchKernel", (0,))

        def start() -> None:
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            _call(name, function, *geometry.grid, *geometry.block, shared, stream, ctypes.addressof(pointers), *extra)

        return start

    def launch(self, launch: Launch, stream: int = 0, findings: Sequence[Finding] = ()) -> None:
        if findings:
            raise KernelError(list(findings))
        self.make_current()
        self.prepared(launch, stream)()

    def _seconds_of(self, call: Callable[[], object]) -> float:
        """Between two events, on the GPU's own clock."""
        with contextlib.ExitStack() as stack:
            start, end = events = [_call("cuEventCreate", 0) for _ in range(2)]
            for event in events:
                stack.callback(driver.cuEventDestroy, event)
            _call("cuEventRecord", start, 0)
            call()
            _call("cuEventRecord", end, 0)
            _call("cuEventSynchronize", end)
            return _call("cuEventElapsedTime", start, end) / 1000

    @contextlib.contextmanager
    def stopwatch(self) -> Iterator[Callable[[Callable[[], object]], float]]:
        """Gives a function that empties the L2 cache, and then times a call."""

        def seconds_of(call: Callable[[], object]) -> float:
            self.fill(flush, 0, size)
            return self._seconds_of(call)

        self.make_current()
        flush = self.allocate(size := max(_LEAST_FLUSH, 2 * self.device.l2_bytes))
        try:
            yield seconds_of
        finally:
            self.free(flush)


@functools.cache
def has_real_gpu() -> bool:
    """It makes no context, so a process that keeps to the virtual GPU takes none of the real one's memory."""
    try:
        _call("cuInit", 0)
        return _call("cuDeviceGetCount") > 0
    except (CannotRun, RuntimeError, OSError):  # the last two where there is no driver to load
        return False


@functools.cache
def real_gpu() -> RealGpu | None:
    try:
        return RealGpu() if has_real_gpu() else None
    except CannotRun:  # such as one that another process has to itself
        return None
