"""Calls to the driver, and the ways in which a GPU fails."""

import time
from typing import Any

from cuda.bindings import driver

from warplab.runtime.errors import Explained

WAIT_SECONDS = 60
_SPINNING_SECONDS = 0.01  # a sleep would add to the time of a short wait
_RESTART = (
    "Try: restart Python (in a notebook: restart the kernel, or Colab's session).\n"
    "warplab.check or warplab.profile will then find the line, on the virtual GPU."
)

# After one of these, every call in the process fails with it.
_FATAL = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "used an address outside its arrays",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "used a misaligned address",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": "used an address in the wrong kind of memory",
    "CUDA_ERROR_ASSERT": "failed an assertion",
    "CUDA_ERROR_HARDWARE_STACK_ERROR": "overflowed its stack",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": "ran an illegal instruction",
    "CUDA_ERROR_INVALID_PC": "jumped to an address with no code",
    "CUDA_ERROR_LAUNCH_FAILED": "crashed",
    "CUDA_ERROR_LAUNCH_TIMEOUT": "ran for longer than a GPU with a screen allows",
}


class CannotRun(Explained):
    """This GPU, or its driver, turned something down."""

    def __init__(self, reason: str, status: str = "") -> None:
        super().__init__(reason, status)
        self.reason, self.status = reason, status

    def __str__(self) -> str:
        return f"{self.reason[:1].upper()}{self.reason[1:]}."


class ContextLost(CannotRun):
    def __str__(self) -> str:
        return (
            f"On the GPU, {self.reason}.\n"
            "It may have been launched some time ago, since launches do not wait.\n"
            f"CUDA now refuses everything in this process, and the arrays on the GPU are lost.\n{_RESTART}"
        )


class Hung(CannotRun):
    def __str__(self) -> str:
        return (
            f"On the GPU, {self.reason}.\n"
            "It is probably in an endless loop, or waits for a thread that never comes.\n"
            f"If it is meant to take this long, warplab.use(checks=False) lifts the limit.\n{_RESTART}"
        )


def _checked(name: str, status: Any) -> None:
    if status.name in _FATAL:
        raise ContextLost(f"a kernel {_FATAL[status.name]} ({status.name})", status.name)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CannotRun(f"the call {name} gave {status.name}", status.name)


def call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    _checked(name, status)
    return results[0] if len(results) == 1 else results


def release(name: str, handle: Any) -> None:
    """After a fault this fails too, and must not hide it."""
    getattr(driver, name)(handle)


def is_done(query: str, handle: Any) -> bool:
    """`query` is cuStreamQuery or cuEventQuery."""
    (status,) = getattr(driver, query)(handle)
    if status == driver.CUresult.CUDA_ERROR_NOT_READY:
        return False
    _checked(query, status)
    return True


def wait(query: str, handle: Any) -> None:
    """The driver's own waits have no limit, and cannot be interrupted."""
    start = time.monotonic()
    while not is_done(query, handle):
        if (waited := time.monotonic() - start) > WAIT_SECONDS:
            raise Hung(f"a kernel has not finished in {WAIT_SECONDS:g} seconds")
        if waited > _SPINNING_SECONDS:
            time.sleep(waited / 200)
