"""Attaches a backend to Numba, and takes it off again."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba import cuda
from numba.cuda import config
from numba.cuda.cudadrv import devices

from warplab.frontends.numba.compiling import compile_patches
from warplab.frontends.numba.context import VirtualRuntime
from warplab.frontends.numba.driver_calls import driver_patches
from warplab.frontends.numba.launching import launch_patches
from warplab.frontends.numba.patching import patched
from warplab.runtime.backend import Backend


@contextmanager
def attached(backend: Backend) -> Iterator[None]:
    """May be nested: a recording goes on top of a virtual GPU as it does on top of a real one."""
    if config.ENABLE_CUDASIM:
        raise RuntimeError(
            "NUMBA_ENABLE_CUDASIM is set, so Numba compiles nothing. Unset it and start again."
        )
    patches = [*driver_patches(VirtualRuntime(backend)), *compile_patches(backend), *launch_patches(backend)]
    # Numba warns of any grid under 128 blocks, which is nearly every example in a course.
    with patched([*patches, (config, "CUDA_LOW_OCCUPANCY_WARNINGS", 0)]):
        yield


def attached_backend() -> Backend | None:
    runtime = devices._runtime
    return runtime.context.backend if isinstance(runtime, VirtualRuntime) else None


def real_gpu_name() -> str | None:
    """Only meaningful while nothing is attached."""
    if not cuda.is_available() or not len(cuda.gpus):
        return None
    name = cuda.get_current_device().name
    return name.decode() if isinstance(name, bytes) else name


def quieten_small_grids() -> None:
    config.CUDA_LOW_OCCUPANCY_WARNINGS = 0


def forget_launch_configurations() -> None:
    """Numba caches them with their streams, which belong to the device that made them."""
    cuda.dispatcher.CUDADispatcher.configure.cache_clear()
