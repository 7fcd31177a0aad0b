"""Attaches a backend to Numba, and takes it off again."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import config
from numba.cuda.api_util import prepare_shape_strides_dtype
from numba.cuda.cudadrv import devicearray, devices, driver

from warplab.frontends.numba.compiling import compile_patches
from warplab.frontends.numba.context import VirtualRuntime
from warplab.frontends.numba.driver_calls import driver_patches
from warplab.frontends.numba.launching import argument_to_device, launch_patches
from warplab.frontends.numba.twins import Twins
from warplab.frontends.patching import patched
from warplab.gpu.launch import ArrayInfo, Pointer
from warplab.runtime.backend import Backend
from warplab.runtime.real.card import usable_card
from warplab.runtime.real.gpu import RealGpu, real_gpu


@contextmanager
def attached(backend: Backend) -> Iterator[None]:
    """May be nested: a recording goes on top of a virtual GPU as it does on top of a real one."""
    if config.ENABLE_CUDASIM:
        raise RuntimeError("NUMBA_ENABLE_CUDASIM is set, so Numba compiles nothing. Unset it and start again.")
    patches = [*driver_patches(VirtualRuntime(backend)), *compile_patches(backend), *launch_patches(backend)]
    # Numba warns of any grid under 128 blocks, which is nearly every example in a course.
    with patched([*patches, (config, "CUDA_LOW_OCCUPANCY_WARNINGS", 0)]):
        yield


def compiling_afresh(inspect_kernel: Callable[[Any, Any], None]) -> AbstractContextManager[None]:
    """Inside, launches compile twins of their kernels, and leave Numba's caches alone."""
    return patched(Twins(inspect_kernel).patches())


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype, order: str) -> Any:
    shape, strides, dtype = prepare_shape_strides_dtype(shape, None, dtype, order)
    size = driver.memory_size_from_info(shape, strides, dtype.itemsize)
    memory = driver.MemoryPointer(devices.get_context(), driver.binding.CUdeviceptr(address), size)
    return devicearray.DeviceNDArray(shape, strides, dtype, gpu_data=memory)


def attached_backend() -> Backend | None:
    runtime = devices._runtime
    return runtime.context.backend if isinstance(runtime, VirtualRuntime) else None


def backend_in_use() -> Backend | RealGpu:
    """For the front ends that launch by themselves."""
    if not (attached_backend() or usable_card()):
        raise RuntimeError("There is no GPU to run on. Call warplab.use() first, for a virtual one.")
    return attached_backend() or real_gpu()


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
