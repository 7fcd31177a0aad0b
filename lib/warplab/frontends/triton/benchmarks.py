"""`triton.testing.do_bench`, in modelled time; and on a real GPU where Triton's own would miss torch."""

import contextvars
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from triton import testing

from warplab.frontends.numba.session import attached_backend
from warplab.runtime.real.card import usable_card
from warplab.runtime.real.gpu import RUNS, WARM_UPS, RealGpu, real_gpu
from warplab.runtime.report import LaunchReport

benchmarked = contextvars.ContextVar[list[LaunchReport] | None]("benchmarked", default=None)  # for an autotuner


def _measured(gpu: RealGpu, call: Callable[[], object]) -> list[float]:
    with gpu.stopwatch() as stopwatch:
        return [stopwatch(call) for _ in range(WARM_UPS + RUNS)][WARM_UPS:]


def do_bench(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    call.apply_defaults()
    given = call.arguments
    if backend := attached_backend():  # one run will do, since modelled time does not vary
        seconds, launches = backend.benchmark(given["fn"])
        times = [seconds]
        if (trials := benchmarked.get()) is not None:
            trials += launches
    elif not importlib.util.find_spec("torch") and usable_card():
        times = _measured(real_gpu(), given["fn"])
    else:
        return original(*arguments, **options)
    return testing._summarize_statistics([1000 * time for time in times], given["quantiles"], given["return_mode"])
