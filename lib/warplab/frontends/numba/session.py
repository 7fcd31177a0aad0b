"""Attaches a driver to Numba, and takes it off again."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import config
from numba.cuda.api_util import prepare_shape_strides_dtype
from numba.cuda.cudadrv import devicearray, devices
from numba.cuda.cudadrv import driver as numba_driver

from warplab.driver import current
from warplab.driver.calls import Driver
from warplab.frontends.numba.compiling import compile_patches
from warplab.frontends.numba.driver_calls import driver_additions, driver_patches
from warplab.frontends.numba.launching import argument_to_device, launch_patches
from warplab.frontends.numba.twins import Twins
from warplab.frontends.patching import patched
from warplab.gpu.launch import ArrayInfo, Pointer


@contextmanager
def attached(driver: Driver) -> Iterator[None]:
    """Makes it the current driver, for Numba and all the other front ends."""
    if config.ENABLE_CUDASIM:
        raise RuntimeError("NUMBA_ENABLE_CUDASIM is set, so Numba compiles nothing. Unset it and start again.")
    patches = [*driver_patches(driver), *compile_patches(driver), *launch_patches(driver)]
    # Numba warns of any grid under 128 blocks, which is nearly every example in a course.
    patches.append((config, "CUDA_LOW_OCCUPANCY_WARNINGS", 0))
    with patched(patches, driver_additions(driver)), current.attached(driver):
        yield


def compiling_afresh(inspect_kernel: Callable[[Any, Any], None]) -> AbstractContextManager[None]:
    """Inside, launches compile twins of their kernels, and leave Numba's caches alone."""
    return patched(Twins(inspect_kernel).patches())


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype, order: str) -> Any:
    shape, strides, dtype = prepare_shape_strides_dtype(shape, None, dtype, order)
    size = numba_driver.memory_size_from_info(shape, strides, dtype.itemsize)
    memory = numba_driver.MemoryPointer(devices.get_context(), numba_driver.binding.CUdeviceptr(address), size)
    return devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)


def home_of(array: Any) -> int:
    """The number of the GPU that a device array is on."""
    return int(array.gpu_data.context.device.id) if array.size else 0


def is_pinned(array: np.ndarray) -> bool:
    """Whether it is, or is a view of, a `cuda.pinned_array` or `cuda.mapped_array`."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, numba_driver.PinnedMemory | numba_driver.MappedOwnedPointer)


def pointer_to(name: str, view: Any) -> Pointer:
    """`view` is from `array_argument`."""
    return Pointer(view.ptr or 0, ArrayInfo(name, view.shape, view._layout.strides_in_bytes, view.dtype.itemsize))


def array_argument(value: Any, stream: Any, copies_back: list[Callable[[], Any]]) -> Any:
    """A host or device array on the device, as Numba would pass it to one of its own kernels."""
    return argument_to_device(cuda.InOut(value), copies_back, stream)


def quieten_small_grids() -> None:
    config.CUDA_LOW_OCCUPANCY_WARNINGS = 0


def forget_launch_configurations() -> None:
    """Numba caches them with their streams, which belong to the device that made them."""
    cuda.dispatcher.CUDADispatcher.configure.cache_clear()
