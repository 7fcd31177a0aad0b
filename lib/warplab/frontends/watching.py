"""Plain launches on a real GPU: a limit on Numba's waits, and advice once a kernel has killed the context."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from numba.cuda.cudadrv import driver

from warplab.driver.real.calls import CannotRun, ContextLost, Hung, is_done
from warplab.driver.real.gpu import RealGpu
from warplab.frontends.patching import Patch, patched
from warplab.notebook.cell_ends import after_each_cell

# Each call that blocks, with the query that asks the same. Those on a stream or an event take it as their argument.
_WAITS = {
    **dict.fromkeys(("cuCtxSynchronize", "cuMemcpyDtoH", "cuMemcpyHtoD"), ("cuStreamQuery", False)),
    "cuStreamSynchronize": ("cuStreamQuery", True),
    "cuEventSynchronize": ("cuEventQuery", True),
}


def _limited(gpu: RealGpu, name: str, query: str, has_handle: bool) -> Callable[..., Any]:
    def wait_and_call(*arguments: Any) -> Any:
        try:
            gpu.wait(query, arguments[0] if has_handle else 0)
        except Hung:
            raise
        except CannotRun:  # the call will fail too, with the error that Numba's users know
            pass
        return driver.driver._check_cuda_python_error(name, getattr(driver.binding, name)(*arguments))

    return wait_and_call


def _limits(gpu: RealGpu) -> Iterator[Patch]:
    return ((driver.driver, name, _limited(gpu, name, *wait)) for name, wait in _WAITS.items())


class _AfterEachCell:
    """Whatever launched the kernel. It speaks once unasked, and then whenever a cell fails."""

    def __init__(self) -> None:
        self._has_spoken = False

    def __call__(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        try:
            is_done("cuStreamQuery", 0)
        except ContextLost as lost:
            if (error or not self._has_spoken) and not isinstance(error, ContextLost):
                print(lost, file=sys.stderr)
            self._has_spoken = True
        except CannotRun:  # as when the user's code has closed the context
            pass


@contextlib.contextmanager
def watched(gpu: RealGpu, limits_waits: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(patched((), additions=_limits(gpu) if limits_waits else ()))
        stack.enter_context(after_each_cell(_AfterEachCell()))
        yield
