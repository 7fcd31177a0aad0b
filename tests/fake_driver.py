"""CUDA's driver API, with a virtual GPU behind it. It holds its caller to the rules in NVIDIA's reference."""

import contextlib
import ctypes
import itertools
from dataclasses import replace

from cuda.bindings import driver

from warplab.gpu.devices import DEVICES, STATIC_SHARED_LIMIT
from warplab.gpu.launch import Code, Geometry, Launch
from warplab.gpu.loading.program import load_program
from warplab.gpu.memory import host_bytes
from warplab.runtime import real
from warplab.runtime.virtual import VirtualGpu

_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxGetCurrent", "cuCtxSetCurrent")


class Refused(Exception):
    pass


class FakeDriver:
    """Its GPU is half as fast as modelled, so that a measured time cannot be mistaken for a modelled one."""

    def __init__(self, device):
        model = DEVICES[device]
        halved = {name: getattr(model, name) / 2 for name in ("clock_hz", "dram_bytes_per_second")}
        self.gpu = VirtualGpu(replace(model, launch_seconds=2 * model.launch_seconds, **halved), checks=False)
        self.calls, self.refusals, self.ptx_of, self.modules, self.events = [], {}, {}, {}, {}
        self._context, self._handles, self._functions, self._shared = 0, itertools.count(1), {}, {}

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(driver, name)

        def call(*arguments):
            self.calls.append(name)
            if not self.has_a_real_one:  # the real binding converts its arguments before it misses the library
                with contextlib.suppress(RuntimeError):
                    getattr(driver, name)(*arguments)
            try:
                if not self._context and not name.startswith(_NEED_NO_CONTEXT):
                    raise Refused("INVALID_CONTEXT")
                if name in self.refusals:
                    raise Refused(self.refusals[name])
                result = getattr(self, f"_{name}")(*arguments)
            except Refused as error:
                return (getattr(driver.CUresult, f"CUDA_ERROR_{error}"),)
            return driver.CUresult.CUDA_SUCCESS, *(
                () if result is None else result if type(result) is tuple else [result]
            )

        return call

    has_a_real_one = real.has_real_gpu()

    def _cuInit(self, flags):
        assert flags == 0

    def _cuDeviceGetCount(self):
        return 1

    def _cuDriverGetVersion(self):
        return 12040

    def _cuDeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def _cuCtxGetDevice(self):
        return driver.CUdevice(0)

    def _cuDeviceGetName(self, length, device):
        return f"Fake {self.gpu.device.title}\0".encode().ljust(length)

    def _cuDeviceGetAttribute(self, attribute, device):
        major, minor = self.gpu.device.capability
        return {"MAJOR": major, "MINOR": minor, "SIZE": self.gpu.device.l2_bytes}[attribute.name.rpartition("_")[2]]

    def _cuCtxGetCurrent(self):
        return driver.CUcontext(self._context)

    def _cuDevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(1)

    def _cuCtxSetCurrent(self, context):
        self._context = int(context)

    def _cuMemAlloc(self, size):
        if not size:
            raise Refused("INVALID_VALUE")
        return driver.CUdeviceptr(self.gpu.allocate(size))

    def _cuMemFree(self, address):
        self.gpu.free(address)

    def _cuMemcpyHtoD(self, target, source, size):
        self.gpu.write(target, host_bytes(source, size))

    def _cuMemcpyDtoH(self, target, source, size):
        host_bytes(target, size)[:] = self.gpu.read(source, size)

    def _cuMemcpyDtoD(self, target, source, size):
        self.gpu.copy(target, source, size)

    def _cuMemsetD8(self, target, byte, size):
        self.gpu.fill(target, byte, size)
        self.gpu.timeline.add(0, "kernel", size / self.gpu.device.dram_bytes_per_second)

    def _cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        self.modules[handle := next(self._handles)] = self.ptx_of[image]
        return driver.CUmodule(handle)

    def _cuModuleUnload(self, module):
        del self.modules[int(module)]
        self.gpu.unload(int(module))

    def _code(self, module, name):
        return Code(name.decode()[:200], name.decode(), "ptx", self.modules[int(module)])

    def _cuModuleGetFunction(self, module, name):
        self._functions[handle := next(self._handles)] = int(module), self._code(module, name)
        return driver.CUfunction(handle)

    def _cuModuleGetGlobal(self, module, name):
        address, size = self.gpu.variable(self._code(module, name), int(module), name.decode())
        return driver.CUdeviceptr(address), size

    def _cuFuncSetAttribute(self, function, attribute, value):
        assert attribute.name.endswith("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self._shared[int(function)] = value

    def _cuLaunchKernel(self, function, x, y, z, width, height, depth, shared, stream, parameters, extra):
        module, code = self._functions[int(function)]
        if shared > self._shared.get(int(function), STATIC_SHARED_LIMIT):
            raise Refused("INVALID_VALUE")
        sizes = [size for _, size in load_program(code.ptx, code.entry).parameters]
        values = tuple(map(ctypes.string_at, (ctypes.c_void_p * len(sizes)).from_address(parameters), sizes))
        self.gpu.launch(Launch(code, module, Geometry((x, y, z), (width, height, depth), shared), values), stream)

    def _cuEventCreate(self, flags):
        self.events[handle := next(self._handles)] = None
        return driver.CUevent(handle)

    def _cuEventDestroy(self, event):
        del self.events[int(event)]

    def _cuEventRecord(self, event, stream):
        self.events[int(event)] = self.gpu.timeline.now(stream)

    def _cuEventSynchronize(self, event):
        self._finished = int(event)

    def _cuEventElapsedTime(self, start, end):
        if self._finished != int(end):
            raise Refused("NOT_READY")
        return 1000 * (self.events[int(end)] - self.events[int(start)])


@contextlib.contextmanager
def plugged_in(monkeypatch, device="t4"):
    """The machine code is really made; only running it is left to its PTX."""
    fake, machine_code = FakeDriver(device), real.machine_code

    def remembered(texts, *options):
        fake.ptx_of[cubin := machine_code(texts, *options)] = texts
        return cubin

    monkeypatch.setattr(real, "driver", fake)
    monkeypatch.setattr(real, "machine_code", remembered)
    try:
        real.has_real_gpu.cache_clear(), real.real_gpu.cache_clear()
        yield fake
    finally:
        real.has_real_gpu.cache_clear(), real.real_gpu.cache_clear()
