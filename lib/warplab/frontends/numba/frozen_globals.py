"""Numba copies a global's value into a kernel when it compiles. This notices when the global has moved on."""

import dis
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from warplab.findings.finding import Finding
from warplab.runtime.user_code import calling_step, is_user_file

_MAX_ARRAY_BYTES = 2**16  # a larger one would not fit in constant memory
_PLAIN = (int, float, complex, str, tuple, np.generic)
_GONE = object()


@dataclass(frozen=True)
class Frozen:
    name: str
    value: Any
    current: Callable[[], Any]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (item.argval for item in dis.get_instructions(code) if item.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _cell_reader(cell: Any) -> Callable[[], Any]:
    def read() -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return _GONE

    return read


def freeze_globals(function: Any) -> list[Frozen]:
    if not isinstance(function, FunctionType) or not is_user_file(function.__code__.co_filename):
        return []
    code, namespace = function.__code__, function.__globals__
    readers: dict[str, Callable[[], Any]] = {
        name: lambda name=name: namespace.get(name, _GONE)  # type: ignore[misc]
        for name in _global_names(code)
    }
    readers |= dict(zip(code.co_freevars, map(_cell_reader, function.__closure__ or ()), strict=True))
    frozen = []
    for name, read in readers.items():
        value = read()
        if isinstance(value, np.ndarray) and value.nbytes <= _MAX_ARRAY_BYTES:
            frozen.append(Frozen(name, value.copy(), read))
        elif isinstance(value, _PLAIN) or hasattr(value, "py_func"):
            frozen.append(Frozen(name, value, read))
    return frozen


def _same(then: Any, now: Any) -> bool:
    if isinstance(then, np.ndarray):
        return isinstance(now, np.ndarray) and then.shape == now.shape and then.tobytes() == now.tobytes()
    if isinstance(then, tuple):
        return isinstance(now, tuple) and len(then) == len(now) and all(map(_same, then, now))
    return then is now or (isinstance(then, _PLAIN) and isinstance(now, _PLAIN) and repr(then) == repr(now))


def stale_globals(kernel: str, frozen: list[Frozen]) -> Iterator[Finding]:
    for item in frozen:
        now = item.current()
        if now is not _GONE and not _same(item.value, now):
            shown = all(isinstance(value, _PLAIN) for value in (item.value, now))
            change = f"was {item.value!r}, and is now {now!r}" if shown else "has changed since"
            yield Finding(
                "stale_global",
                f"Stale global `{item.name}` in {kernel}",
                (calling_step("launches"),),
                f"A kernel keeps the globals that it was compiled with. `{item.name}` {change}.",
                "run the kernel's definition again, or pass the value as an argument.",
                is_advice=True,
            )
