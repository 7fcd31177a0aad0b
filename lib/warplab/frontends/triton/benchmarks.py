"""`triton.testing.do_bench`, in modelled time; and on a real GPU where Triton's own would miss torch."""

import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from triton import testing

from warplab.driver.current import attached_driver, driver_in_use
from warplab.driver.real.card import usable_card
from warplab.frontends.triton.trials import current_tuning


def do_bench(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    call.apply_defaults()
    given = call.arguments
    if not attached_driver() and (importlib.util.find_spec("torch") or not usable_card()):
        return original(*arguments, **options)
    tuning, token = current_tuning.get(), current_tuning.set(None)
    try:
        times, launches = driver_in_use().backend.benchmark(given["fn"])
    finally:
        current_tuning.reset(token)
    if tuning:
        tuning.trials += launches
    return testing._summarize_statistics([1000 * time for time in times], given["quantiles"], given["return_mode"])
