"""Numba's devices, contexts and runtime, over the driver."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver as binding
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv import driver as numba_driver

from warplab.driver.attributes import attributes_of
from warplab.driver.calls import Driver
from warplab.driver.cuda_names import FIRST_CONTEXT
from warplab.driver.errors import DriverError
from warplab.gpu.core.native import address_of
from warplab.gpu.devices import MAX_GPUS
from warplab.gpu.memory import host_bytes
from warplab.perf.occupancy import occupancy_of
from warplab.runtime.errors import show_briefly


@contextlib.contextmanager
def with_numbas_errors() -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        translated = numba_driver.CudaAPIError(getattr(binding.CUresult, error.status), error.explanation)
        show_briefly(translated, str(error))
        raise translated from None


class VirtualDevice(numba_driver.Device):
    def __init__(self, driver: Driver, number: int) -> None:
        self._driver, self.id, self.uuid = driver, number, f"GPU-00000000-0000-0000-0000-{number:012}"
        self.primary_context = VirtualContext(self, driver)

    @property
    def name(self) -> str:
        return f"{self._driver.device.title} (virtual)"

    @property
    def compute_capability(self) -> tuple[int, int]:
        return self._driver.device.capability

    def __getattr__(self, attribute: str) -> int:
        if attribute.isupper() and attribute in (known := attributes_of(self._driver.device, self.id)):
            return known[attribute]
        raise AttributeError(f"The virtual GPU has no attribute {attribute}.")

    def reset(self) -> None:
        self.primary_context.reset()


class _MappedMemory(numba_driver.MappedMemory):
    """Numba's own asks the driver for the address, which may be a real driver."""

    def __init__(self, context: Any, address: Any, size: int, finalizer: Any, memory: np.ndarray, owner: Any) -> None:
        numba_driver.AutoFreePointer.__init__(self, context, address, size, finalizer=finalizer)
        self.owned, self._buflen_ = (memory, owner), size
        self.handle = self.host_pointer = self._bufptr_ = address_of(memory)


class VirtualContext(numba_driver.Context):
    def __init__(self, device: VirtualDevice, driver: Driver) -> None:
        super().__init__(weakref.proxy(device), binding.CUcontext(FIRST_CONTEXT + device.id))
        self._driver = driver

    def _owned(self, make: Callable[..., Any], address: int, size: int, *more: Callable[[], None]) -> Any:
        """Numba's array owns the pointer, and the context keeps it alive until the last view has gone."""

        def release() -> None:
            self.allocations.pop(address, None)
            self._driver.free(address)
            for step in more:
                step()

        self.allocations[address] = make(weakref.proxy(self), binding.CUdeviceptr(address), size, finalizer=release)
        return self.allocations[address].own()

    @with_numbas_errors()
    def memalloc(self, size: int) -> Any:
        return self._owned(numba_driver.AutoFreePointer, self._driver.allocate(size), size)

    @with_numbas_errors()
    def _pinned(self, memory: np.ndarray, owner: Any, mapped: bool) -> Any:
        unpin = functools.partial(self._driver.unpin, memory)
        if mapped:
            make = functools.partial(_MappedMemory, memory=memory, owner=owner)
            return self._owned(make, self._driver.map(memory), memory.size, unpin)
        return numba_driver.PinnedMemory(weakref.proxy(self), address_of(memory), memory.size, owner, unpin)

    def mempin(self, owner: Any, pointer: int, size: int, mapped: bool = False) -> Any:
        self._driver.pin(memory := host_bytes(pointer, size))
        return self._pinned(memory, owner, mapped)

    def memhostalloc(self, size: int, mapped: bool = False, portable: bool = False, wc: bool = False) -> Any:
        return self._pinned(memory := self._driver.allocate_pinned(size), memory, mapped)

    def memallocmanaged(self, size: int, attach_global: bool = True) -> Any:
        return self.memhostalloc(size, mapped=True)

    def get_memory_info(self) -> Any:
        return numba_driver.MemoryInfo(*self._driver.free_and_total_bytes())

    def get_active_blocks_per_multiprocessor(self, func: Any, blocksize: int, memsize: int, flags: Any = None) -> int:
        return occupancy_of(self._driver.device, blocksize, func.attrs.regs, func.attrs.shared + memsize).blocks_per_sm

    def get_max_potential_block_size(self, func: Any, *_: Any, **__: Any) -> tuple[Any, int]:
        return binding.CUresult.CUDA_SUCCESS, func.attrs.maxthreads

    def create_module_image(self, *_: Any, **__: Any) -> Any:
        """Numba's own would call the real driver. With none there, some versions of cuda.core then hang."""
        raise NotImplementedError(
            "The virtual GPU loads a module only to launch its kernel. It cannot load Numba's runtime, "
            "so a kernel cannot allocate arrays: use cuda.local.array, or pass one in."
        )

    def create_stream(self) -> Any:
        handle = self._driver.create_stream()
        return numba_driver.Stream(binding.CUstream(handle), functools.partial(self._driver.destroy, handle))

    def create_event(self, timing: bool = True) -> Any:
        handle = self._driver.create_event()
        return numba_driver.Event(binding.CUevent(handle), functools.partial(self._driver.destroy, handle))

    def reset(self) -> None:
        self.allocations.clear()

    def push(self) -> None:
        self._driver.push_gpu(self.device.id)

    def pop(self) -> None:
        self._driver.pop_gpu()

    def prepare_for_use(self) -> None:
        """It always is."""


class Gpus(list):
    """Says how to get more."""

    def __init__(self, driver: Driver, every: list[Any]) -> None:
        super().__init__(every[: driver.backend.count])
        self._driver = driver

    def __getitem__(self, number: Any) -> Any:
        try:
            if isinstance(number, int) and number >= 0:
                self._driver.require_gpu(number)
        except DriverError as error:
            raise IndexError(error.explanation) from None
        return super().__getitem__(number)


class VirtualRuntime:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._every = [devices._DeviceContextManager(VirtualDevice(driver, number)) for number in range(MAX_GPUS)]

    @property
    def gpus(self) -> Gpus:
        return Gpus(self._driver, self._every)

    @property
    def current(self) -> Any:
        return self._every[self._driver.gpu]

    def ensure_context(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def get_or_create_context(self, number: int | None) -> VirtualContext:
        if number is not None:
            self.gpus[int(number)].primary_context.push()
        return self.current.primary_context

    def reset(self) -> None:
        self._driver.restart()
        for gpu in self._every:
            gpu.reset()
