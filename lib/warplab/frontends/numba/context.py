"""Numba's device, context and runtime, over a backend."""

import contextlib
import itertools
import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver as binding
from numba.cuda.cudadrv import devices, driver

from warplab.gpu import devices as limits
from warplab.gpu.core.native import address_of
from warplab.gpu.devices import Device
from warplab.gpu.memory import OutOfMemory
from warplab.perf.occupancy import occupancy_of
from warplab.runtime.backend import Backend

_handles = itertools.count(16)  # 0, 1 and 2 are CUDA's default streams


def _attributes(device: Device) -> dict[str, int]:
    return {
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_GRID, strict=True)},
        **dict.fromkeys(("CAN_MAP_HOST_MEMORY", "COOPERATIVE_LAUNCH", "MANAGED_MEMORY", "CONCURRENT_KERNELS"), 1),
        **dict.fromkeys(("PCI_DOMAIN_ID", "PCI_BUS_ID", "PCI_DEVICE_ID", "KERNEL_EXEC_TIMEOUT", "TCC_DRIVER"), 0),
        "ASYNC_ENGINE_COUNT": 2,
        "CLOCK_RATE": int(device.clock_hz / 1000),
        "COMPUTE_CAPABILITY_MAJOR": device.capability[0],
        "COMPUTE_CAPABILITY_MINOR": device.capability[1],
        "L2_CACHE_SIZE": device.l2_bytes,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": device.blocks_per_sm,
        "MAX_REGISTERS_PER_BLOCK": limits.REGISTERS_PER_SM,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": limits.REGISTERS_PER_SM,
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.STATIC_SHARED_LIMIT,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": device.shared_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": device.shared_per_sm,
        "MAX_THREADS_PER_BLOCK": limits.MAX_THREADS_PER_BLOCK,
        "MAX_THREADS_PER_MULTIPROCESSOR": device.threads_per_sm,
        "MULTIPROCESSOR_COUNT": device.sm_count,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": device.float32_lanes // device.float64_lanes,
        "TOTAL_CONSTANT_MEMORY": limits.CONSTANT_LIMIT,
        "WARP_SIZE": 32,
    }


class VirtualDevice(driver.Device):
    id = 0
    uuid = "GPU-00000000-0000-0000-0000-000000000000"

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.primary_context = VirtualContext(self, backend)

    @property
    def name(self) -> str:
        return f"{self._backend.device.title} (virtual)"

    @property
    def compute_capability(self) -> tuple[int, int]:
        return self._backend.device.capability

    def __getattr__(self, attribute: str) -> int:
        if attribute.isupper() and attribute in (known := _attributes(self._backend.device)):
            return known[attribute]
        raise AttributeError(f"The virtual GPU has no attribute {attribute}.")

    def reset(self) -> None:
        self.primary_context.reset()


class VirtualContext(driver.Context):
    def __init__(self, device: VirtualDevice, backend: Backend) -> None:
        super().__init__(weakref.proxy(device), binding.CUcontext(1))
        self.backend = backend
        self.device_addresses: dict[int, int] = {}  # of mapped host memory

    def _owned(self, make: Callable[..., Any], pointer: Any, size: int, address: int, **extra: Any) -> Any:
        """Numba's array owns the pointer, and the context keeps it alive until the last view has gone."""

        def release() -> None:
            self.allocations.pop(address, None)
            self.backend.free(address)

        memory = self.allocations[address] = make(weakref.proxy(self), pointer, size, finalizer=release, **extra)
        return memory

    def memalloc(self, size: int) -> Any:
        try:
            address = self.backend.allocate(size)
        except OutOfMemory as error:
            raise driver.CudaAPIError(binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY, str(error)) from None
        return self._owned(driver.AutoFreePointer, binding.CUdeviceptr(address), size, address).own()

    def mempin(self, owner: Any, pointer: int, size: int, mapped: bool = False) -> Any:
        if not mapped:
            return driver.PinnedMemory(weakref.proxy(self), pointer, size, owner=owner)
        address = self.device_addresses[pointer] = self.backend.map_host_memory(pointer, size)
        return self._owned(driver.MappedMemory, pointer, size, address, owner=owner).own()

    def memhostalloc(self, size: int, mapped: bool = False, portable: bool = False, wc: bool = False) -> Any:
        pages = np.frombuffer(mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE), np.uint8)
        return self.mempin(pages, address_of(pages), size, mapped)

    def memallocmanaged(self, size: int, attach_global: bool = True) -> Any:
        return self.memhostalloc(size, mapped=True)

    def get_memory_info(self) -> Any:
        return driver.MemoryInfo(*self.backend.free_and_total_bytes())

    def get_active_blocks_per_multiprocessor(self, func: Any, blocksize: int, memsize: int, flags: Any = None) -> int:
        return occupancy_of(self.backend.device, blocksize, func.attrs.regs, func.attrs.shared + memsize).blocks_per_sm

    def get_max_potential_block_size(self, func: Any, *_: Any, **__: Any) -> tuple[Any, int]:
        return binding.CUresult.CUDA_SUCCESS, func.attrs.maxthreads

    def create_module_image(self, *_: Any, **__: Any) -> Any:
        """Numba's own would call the real driver. With none there, some versions of cuda.core then hang."""
        raise NotImplementedError(
            "The virtual GPU loads a module only to launch its kernel. It cannot load Numba's runtime, "
            "so a kernel cannot allocate arrays: use cuda.local.array, or pass one in."
        )

    def create_stream(self) -> Any:
        return driver.Stream(binding.CUstream(next(_handles)))

    def create_event(self, timing: bool = True) -> Any:
        return driver.Event(binding.CUevent(next(_handles)))

    def synchronize(self) -> None:
        self.backend.timeline.synchronize()

    def reset(self) -> None:
        self.allocations.clear()

    def push(self) -> None:
        """There is one context, and it is always current."""

    pop = prepare_for_use = push


class VirtualRuntime:
    def __init__(self, backend: Backend) -> None:
        self.device = VirtualDevice(backend)
        self.context = self.device.primary_context
        self.gpus = [devices._DeviceContextManager(self.device)]

    def ensure_context(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def get_or_create_context(self, number: int | None) -> VirtualContext:
        return self.gpus[int(number or 0)].get_primary_context()

    def reset(self) -> None:
        self.device.reset()
