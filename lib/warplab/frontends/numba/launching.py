"""From `kernel[grid, block](...)` to a `Launch`."""

import contextvars
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.cuda import args as hints
from numba.cuda import dispatcher, types
from numba.cuda.cudadrv import devicearray
from numba.cuda.typing.typeof import Purpose, typeof

from warplab.driver.calls import Driver
from warplab.findings.finding import Finding
from warplab.frontends.arguments import geometry_of, wrong_argument
from warplab.frontends.numba.compiling import VirtualFunction
from warplab.frontends.numba.frozen_globals import stale_globals
from warplab.frontends.patching import Patch
from warplab.gpu.launch import ArrayInfo, Launch, Pointer

_ARRAY_HEADER = 5  # meminfo, parent, size, itemsize and pointer come before the shape and the strides
_launch, _prepare_args = dispatcher._Kernel.launch, dispatcher._Kernel._prepare_args


@dataclass
class _Call:
    names: Iterator[str]
    path: list[str] = field(default_factory=list)  # the argument being flattened, and the tuples around it


_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("call")


def _parameter_names(kernel: Any) -> list[str]:
    """A kernel that came from Numba's disk cache no longer knows its function."""
    known = inspect.getargs(kernel.py_func.__code__).args if hasattr(kernel, "py_func") else []
    return [*known, *(f"argument_{number + 1}" for number in range(len(known), len(kernel.argument_types)))]


def _mismatches(kernel: Any, name: str, values: tuple[Any, ...]) -> Iterator[Finding]:
    """A kernel that was given a signature takes its arguments on trust."""
    if len(values) != len(kernel.argument_types):
        explanation = f"It takes {len(kernel.argument_types)} arguments, and was given {len(values)}."
        yield wrong_argument(name, explanation, "pass one argument for each parameter.")
        return
    for parameter, declared, value in zip(_parameter_names(kernel), kernel.argument_types, values, strict=False):
        if not isinstance(declared, types.Array) or kernel.extensions:
            continue
        actual = typeof(value, Purpose.argument)
        same_kind = isinstance(actual, types.Array) and _reading(actual) == _reading(declared)
        if same_kind and (declared.layout in ("A", actual.layout) or actual.ndim == 0 or _is_both_orders(value)):
            continue
        yield wrong_argument(
            name,
            f"`{parameter}` is declared as {declared} and was given {actual}. A GPU would misread its bytes.",
            "convert the argument, or leave the signature out so that Numba compiles for what it is given.",
        )


def _reading(array: Any) -> tuple[Any, int]:
    """Signed and unsigned integers of one width are laid out alike."""
    return array.dtype.bitwidth if isinstance(array.dtype, types.Integer) else array.dtype, array.ndim


def _is_both_orders(value: Any) -> bool:
    flags = getattr(value, "flags", None)
    return flags is not None and bool(flags["C_CONTIGUOUS"] and flags["F_CONTIGUOUS"])


def _flatten_and_label(kernel: Any, type_: Any, value: Any, stream: Any, afterwards: list, flat: list) -> None:
    call, start = _call.get(), len(flat)
    call.path.append(f"{call.path[0]}[...]" if call.path else next(call.names))
    try:
        _prepare_args(kernel, type_, value, stream, afterwards, flat)
    finally:
        name = call.path.pop()
    added = flat[start:]
    if isinstance(type_, types.Array) and len(added) == _ARRAY_HEADER + 2 * type_.ndim:
        shape, strides = added[_ARRAY_HEADER:][: type_.ndim], added[_ARRAY_HEADER + type_.ndim :]
        array = ArrayInfo(name[:200], tuple(map(int, shape)), tuple(map(int, strides)), int(added[3]))
        flat[start + 4] = Pointer(int(added[4] or 0), array)
    elif isinstance(type_, types.CPointer | types.Record) and len(added) == 1:
        flat[start] = Pointer(int(getattr(added[0], "value", added[0]) or 0))


def _as_argument(value: Any) -> bytes | Pointer:
    if isinstance(value, Pointer):
        return value
    if isinstance(value, bool | np.bool_):
        return bytes([bool(value)])
    if isinstance(value, int | np.integer):
        return (int(value) % 2**64).to_bytes(8, "little")
    return bytes(value)


def argument_to_device(hint: Any, afterwards: list[Callable[[], Any]], stream: Any = 0) -> Any:
    """Numba's own version allocates through cuda.core, which needs the driver."""
    copies_in = getattr(hint, "copy_input", True)
    stream = stream if int(getattr(stream, "handle", stream)) else 0  # there the copy back always waits
    array, was_on_host = devicearray.auto_device(hint.value, stream=stream, copy=copies_in)
    writable = isinstance(hint.value, np.ndarray | np.void) and hint.value.flags["WRITEABLE"]
    if was_on_host and writable and isinstance(hint, hints.Out):
        afterwards.append(lambda: array.copy_to_host(hint.value, stream=stream))
    else:
        afterwards.append(lambda: array)  # keeps it alive until the launch is over
    return array._strided_memory_view_shim


def launch_patches(driver: Driver) -> Iterator[Patch]:
    def launch_kernel(
        kernel: Any, values: tuple[Any, ...], grid: Any, block: Any, stream: Any = 0, shared: int = 0
    ) -> None:
        function = kernel._codelibrary.get_cufunc()
        if mistakes := list(_mismatches(kernel, function.code.name, values)):
            driver.launch(Launch(function.code, function.number, geometry_of(grid, block, shared), ()), 0, mistakes)
            return
        token = _call.set(_Call(iter(_parameter_names(kernel))))
        try:
            _launch(kernel, values, grid, block, stream, shared)
        finally:
            _call.reset(token)

    def launch_flat(stream: Any, settings: Any, function: VirtualFunction, *values: Any) -> None:
        geometry = geometry_of(settings.grid, settings.block, settings.shmem_size)
        launch = Launch(function.code, function.number, geometry, tuple(map(_as_argument, values)))
        advice = list(stale_globals(function.code.name, function.frozen_globals))
        driver.launch(launch, int(getattr(stream, "handle", stream)), advice)

    yield dispatcher._Kernel, "launch", launch_kernel
    yield dispatcher._Kernel, "_prepare_args", _flatten_and_label
    yield dispatcher, "launch", launch_flat
    yield dispatcher, "LaunchConfig", SimpleNamespace
    yield hints.In, "to_device", argument_to_device
    yield hints.Out, "to_device", argument_to_device
