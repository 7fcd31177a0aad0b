"""`triton.testing.do_bench`, in modelled time; and on a real GPU where Triton's own would miss torch."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from triton import testing

from warplab.frontends.numba.session import attached_backend
from warplab.frontends.triton.trials import current_tuning
from warplab.runtime.real.card import usable_card
from warplab.runtime.real.gpu import RUNS, WARM_UPS, RealGpu, real_gpu


def _measured(gpu: RealGpu, call: Callable[[], object]) -> list[float]:
    with gpu.stopwatch() as stopwatch:
        return [stopwatch(call) for _ in range(WARM_UPS + RUNS)][WARM_UPS:]


def do_bench(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    call.apply_defaults()
    given = call.arguments
    if backend := attached_backend():  # one run will do, since modelled time does not vary
        tuning, token = current_tuning.get(), current_tuning.set(None)
        try:
            seconds, launches = backend.benchmark(given["fn"])
        finally:
            current_tuning.reset(token)
        times = [seconds]
        if tuning:
            tuning.trials += launches
    elif not importlib.util.find_spec("torch") and usable_card():
        times = _measured(real_gpu(), given["fn"])
    else:
        return original(*arguments, **options)
    return testing._summarize_statistics([1000 * time for time in times], given["quantiles"], given["return_mode"])
