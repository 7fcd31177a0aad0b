"""Autotuning: for each device apart, and once for a whole recording."""

import functools
from collections.abc import Callable
from typing import Any

from warplab.driver.current import attached_driver
from warplab.frontends.patching import patched
from warplab.frontends.triton.session import afresh
from warplab.frontends.triton.trials import Tuning, current_tuning, mistakes_of
from warplab.runtime.errors import KernelError


def _keep_the_winner(tuner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """If the kernel's own pruning rules it out at this shape, the first that it allows stands in."""
    tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    allowed = (tuner.early_config_prune or (lambda configs, *_, **__: configs))(tuner.configs, tuner.nargs, **options)
    tuner.configs = [tuner.winner] if tuner.winner in allowed else list(allowed)[:1]


def _shapes(arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
    values = (value for value in (*arguments, *options.values()) if not callable(value))
    return repr([(getattr(value, "shape", value), getattr(value, "dtype", None)) for value in values])


def run(run_tuner: Callable[..., Any], tuner: Any, *arguments: Any, **options: Any) -> Any:
    recording, tuning = afresh.get(), Tuning(tuner, has_fixed_grid=not callable(options.get("grid")))
    if recording:
        recording.borrow(tuner, cache={}, winner=None, trials=[])
        tuning.trials = tuner.trials  # the call that enters the plan is a later one
        call = tuner, _shapes(arguments, options)
    tried = len(tuning.trials)
    token = current_tuning.set(tuning)
    try:
        # A choice on disk is a real GPU's, and ours must not become one.
        with patched([(tuner, "cache_results", False), (tuner, "configs", tuner.configs)]):
            if recording and call in recording.choices:
                tuner.configs = [recording.choices[call]]
            elif recording and recording.settled and tuner.winner:
                _keep_the_winner(tuner, arguments, options)
            result = run_tuner(tuner, *arguments, **options)
    finally:
        current_tuning.reset(token)
    if recording:
        recording.has_tuned |= len(tuning.trials) > tried
        tuner.winner, recording.choices[call] = tuner.winner or tuner.best_config, tuner.best_config
        # The plan holds only the winner's run, so its replay would hide this.
        if mistakes := [finding for finding in mistakes_of(tuning) if finding.kind == "tuning_accumulates"]:
            raise KernelError(mistakes)
    return result


def keeping_devices_apart(run_tuner: Callable[..., Any]) -> Callable[..., Any]:
    """An autotuner's key leaves the device out."""

    @functools.wraps(run_tuner)
    def run_on_this_device(tuner: Any, *arguments: Any, **options: Any) -> Any:
        if not afresh.get():
            device = getattr(attached_driver(), "device", None)
            caches = vars(tuner).setdefault("caches", {})
            caches[getattr(tuner, "last_device", device)] = tuner.cache
            tuner.cache, tuner.last_device = caches.get(device, {}), device
        return run_tuner(tuner, *arguments, **options)

    return run_on_this_device
