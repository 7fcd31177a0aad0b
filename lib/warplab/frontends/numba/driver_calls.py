"""The calls that Numba makes straight to the CUDA driver, under the driver's own names."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from cuda.bindings import driver as binding
from numba.cuda.cudadrv import devices
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.cudadrv.error import CudaSupportError

from warplab.driver.calls import Driver
from warplab.driver.cuda_names import CALLS
from warplab.driver.real.card import has_real_gpu
from warplab.frontends import nvrtc
from warplab.frontends.numba.context import VirtualRuntime, with_numbas_errors
from warplab.frontends.patching import Patch


@with_numbas_errors()
def _call(call: Callable[..., Any], driver: Driver, *arguments: Any) -> Any:
    return call(driver, *map(int, arguments))


def _driver_version() -> int:
    major, minor = nvrtc.version()
    return 1000 * major + 10 * minor


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise CudaSupportError(f"The virtual GPU does not support the driver call {name}.")

    return refuse


def _as_stream(stream: Any) -> Any:
    if isinstance(stream, numba_driver.Stream):
        return stream
    if stream:
        raise TypeError(f"Expected a Stream object or 0, got {type(stream).__name__}")
    return numba_driver.Stream(binding.CUstream(0))


def _call_back_now(stream: Any, callback: Callable[..., None], arg: Any = None) -> None:
    """The callback may use all that the stream has done, so the host counts as having waited."""
    stream.synchronize()
    callback(stream, 0, arg)


def driver_additions(driver: Driver) -> Iterator[Patch]:
    """Numba makes these attributes only when it first needs them. A call under any other name is refused."""
    yield from ((numba_driver.driver, name, functools.partial(_call, call, driver)) for name, call in CALLS.items())
    yield numba_driver.driver, "cuDriverGetVersion", _driver_version
    yield numba_driver, "_logger", vars(numba_driver).get("_logger") or numba_driver.make_logger()


def driver_patches(driver: Driver) -> Iterator[Patch]:
    runtime, real = VirtualRuntime(driver), numba_driver.driver
    # Beside a real GPU the other calls stay as they are: its arrays may be freed at any moment.
    if not has_real_gpu():
        yield real, "_cuda_python_wrap_fn", _unsupported
    yield real, "get_device", lambda devnum=0: runtime.gpus[devnum]
    yield real, "is_initialized", True
    yield real, "initialization_error", None
    yield numba_driver, "_to_core_stream", _as_stream
    yield numba_driver.Stream, "add_callback", _call_back_now
    yield devices, "_runtime", runtime
    yield devices._DeviceList, "lst", property(lambda _: runtime.gpus)
    yield devices._DeviceList, "current", property(lambda _: runtime.current)
