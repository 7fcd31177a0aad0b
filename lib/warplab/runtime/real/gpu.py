"""Memory, launches and timing on a real GPU."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from warplab.findings.finding import Finding
from warplab.gpu.devices import STATIC_SHARED_LIMIT
from warplab.gpu.launch import Code, Geometry, Launch, Pointer
from warplab.runtime.errors import KernelError, warn_of
from warplab.runtime.real import building
from warplab.runtime.real.calls import CannotRun, Hung, call, is_done, release, wait
from warplab.runtime.real.card import read_card, required_card

WARM_UPS, RUNS = 2, 11
_LEAST_FLUSH = 2**27  # bytes; writing them also keeps the GPU busy while the host queues the launches
_CALLS_PER_FLUSH = 2  # that the host can queue meanwhile, on the fastest cards
_FUNCTION = driver.CUfunction_attribute
_PROBE = """.version 7.0\n.target sm_50\n.address_size 64\n.visible .entry probe() { ret; }"""
_PROBE_MODULE = 0  # the front ends count from 1


class RealGpu:
    """It works in the thread's current context, which is Numba's and torch's too, and in the default stream."""

    def __init__(self) -> None:
        self._modules: dict[int, Any] = {}
        self._is_stuck = False  # then even freeing something would wait for ever
        self.make_current()
        self.device = read_card(call("cuCtxGetDevice"))

    def make_current(self) -> None:
        if not int(call("cuCtxGetCurrent")):
            call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0)))

    def try_out(self) -> None:
        """Raises CannotRun unless a kernel can be built, loaded and run."""
        self.make_current()
        if is_done("cuStreamQuery", 0):  # else kernels are running, which is proof enough
            self.launch(
                Launch(Code("probe", "probe", "ptx", (_PROBE,)), _PROBE_MODULE, Geometry((1,) * 3, (1,) * 3), ())
            )
            self.wait()
            self.unload(_PROBE_MODULE)

    def wait(self, query: str = "cuStreamQuery", handle: Any = 0) -> None:
        try:
            wait(query, handle)
        except Hung:
            self._is_stuck = True
            raise
        self._is_stuck = False

    def _release(self, name: str, handle: Any) -> None:
        if not self._is_stuck:
            release(name, handle)

    def allocate(self, size: int) -> int:
        return int(call("cuMemAlloc", max(1, size)))

    def free(self, address: int) -> None:
        self._release("cuMemFree", address)

    def write(self, address: int, data: np.ndarray) -> None:
        call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)

    def read(self, address: int, size: int) -> np.ndarray:
        self.wait()
        call("cuMemcpyDtoH", (data := np.empty(size, np.uint8)).ctypes.data, address, size)
        return data

    def copy(self, target: int, source: int, size: int) -> None:
        call("cuMemcpyDtoD", target, source, size)

    def fill(self, address: int, byte: int, size: int) -> None:
        call("cuMemsetD8", address, byte, size)

    def _module(self, code: Code, number: int) -> Any:
        if number not in self._modules:
            cubin = building.machine_code(code.ptx, self.device.target, code.max_registers)
            self._modules[number] = call("cuModuleLoadData", cubin)
        return self._modules[number]

    def variable(self, code: Code, module: int, name: str) -> tuple[int, int]:
        address, size = call("cuModuleGetGlobal", self._module(code, module), name.encode())
        return int(address), size

    def unload(self, module: int) -> None:
        if module in self._modules:
            self._release("cuModuleUnload", self._modules.pop(module))

    def prepared(self, launch: Launch, stream: int = 0) -> Callable[[], None]:
        """The launch, with all of the host's work done, so that timing it times the GPU."""
        code, geometry, shared = launch.code, launch.geometry, launch.geometry.dynamic_shared_bytes
        function = call("cuModuleGetFunction", self._module(code, launch.module), code.entry.encode())
        static = call("cuFuncGetAttribute", _FUNCTION.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        if static + shared > STATIC_SHARED_LIMIT:
            call("cuFuncSetAttribute", function, _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        values = [
            ctypes.c_uint64(item.address) if isinstance(item, Pointer) else ctypes.create_string_buffer(item)
            for item in launch.arguments
        ]
        name, extra = ("cuLaunchCooperativeKernel", ()) if building.is_cooperative(code) else ("cuLaunchKernel", (0,))

        def start() -> None:
            pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            call(name, function, *geometry.grid, *geometry.block, shared, stream, ctypes.addressof(pointers), *extra)

        return start

    def launch(self, launch: Launch, stream: int = 0, findings: Sequence[Finding] = ()) -> None:
        if not all(finding.is_advice for finding in findings):
            raise KernelError(list(findings))
        for finding in findings:
            warn_of(launch.code.name, finding)
        self.make_current()
        self.prepared(launch, stream)()

    def _seconds_of(self, work: Callable[[], object], flush: Callable[[], None]) -> float:
        """Between two events, on the GPU's own clock."""
        with contextlib.ExitStack() as stack:
            start, end = events = [call("cuEventCreate", 0) for _ in range(2)]
            for event in events:
                stack.callback(self._release, "cuEventDestroy", event)
            flush()
            call("cuEventRecord", start, 0)
            work()
            call("cuEventRecord", end, 0)
            self.wait("cuEventQuery", end)
            return call("cuEventElapsedTime", start, end) / 1000

    @contextlib.contextmanager
    def stopwatch(self, calls: int = 1) -> Iterator[Callable[[Callable[[], object]], float]]:
        """Gives a function that empties the L2 cache, and then times work that makes this many calls."""

        def flush() -> None:
            for _ in range(min(-(-max(1, calls) // _CALLS_PER_FLUSH), 256)):
                self.fill(spare, 0, size)

        self.make_current()
        spare = self.allocate(size := max(_LEAST_FLUSH, 2 * self.device.l2_bytes))
        try:
            yield functools.partial(self._seconds_of, flush=flush)
        finally:
            self.free(spare)


@functools.cache
def real_gpu() -> RealGpu:
    """Raises CannotRun, with the reason, if there is none to use."""
    required_card()
    try:
        return RealGpu()
    except CannotRun as error:
        raise CannotRun(f"this computer's GPU cannot be used: {error.reason}. Another process may have it") from None
