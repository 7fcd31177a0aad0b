"""Autotuning: for each device apart, and once for a whole recording."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.source_map import SourceMap
from warplab.frontends.numba.session import attached_backend
from warplab.frontends.patching import patched
from warplab.frontends.triton.benchmarks import benchmarked
from warplab.frontends.triton.session import afresh
from warplab.gpu import addresses
from warplab.gpu.launch import Pointer
from warplab.perf.analysis import Analysis
from warplab.runtime.errors import KernelError, warn_of
from warplab.runtime.report import LaunchReport


def _accumulations(launch: Analysis) -> Iterator[tuple[str, int]]:
    """Each array that the launch adds to, or reads and later writes, with the op that changes it."""
    assembly, tally = launch.assembly, launch.tally
    adds = assembly.atomics & np.array([".add" in item.opcode for item in assembly.program.instructions])
    for pointer in launch.launch.arguments:
        if isinstance(pointer, Pointer) and pointer.array:
            used = (tally["global_requests"] > 0) & (tally.regions == addresses.region_of(pointer.address))
            loads, stores, sums = (np.flatnonzero(used & kind) for kind in (assembly.loads, assembly.stores, adds))
            if sums.size or (loads.size and stores.size and loads[0] < stores[0]):
                yield pointer.array.name, int(sums[0] if sums.size else stores[0])


def _unguarded_accumulation(tuner: Any, trials: list[LaunchReport]) -> Finding | None:
    if tuner.user_defined_pre_hook or any(config.pre_hook for config in tuner.configs):
        return None
    for launch in filter(None, (trial.analysis for trial in trials)):
        pointers = [item for item in launch.launch.arguments if isinstance(item, Pointer) and item.array]
        regions = {item.array.name: addresses.region_of(item.address) for item in pointers if item.array}
        guarded = {regions.get(name) for name in (*tuner.reset_to_zero, *tuner.restore_value)}
        for name, pc in _accumulations(launch):
            if regions[name] not in guarded:
                return Finding(
                    "tuning_accumulates",
                    f"Autotuning {launch.code.name} changes `{name}` again and again",
                    (SourceMap(launch.code, launch.assembly.program).step(pc, "builds on what is there"),),
                    f"The autotuner runs every configuration on your own arrays. Each run starts from what the last "
                    f"left in `{name}`, so the first call at each new size gives a wrong result.",
                    f'add reset_to_zero=["{name}"] to triton.autotune, or restore_value=["{name}"] if it must start '
                    "from other values than 0.",
                )
    return None


def _keep_the_winner(tuner: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """If the kernel's own pruning rules it out at this shape, the first that it allows stands in."""
    tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    allowed = (tuner.early_config_prune or (lambda configs, *_, **__: configs))(tuner.configs, tuner.nargs, **options)
    tuner.configs = [tuner.winner] if tuner.winner in allowed else list(allowed)[:1]


def _shapes(arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
    values = (value for value in (*arguments, *options.values()) if not callable(value))
    return repr([(getattr(value, "shape", value), getattr(value, "dtype", None)) for value in values])


def run(run_tuner: Callable[..., Any], tuner: Any, *arguments: Any, **options: Any) -> Any:
    recording, trials = afresh.get(), list[LaunchReport]()
    if recording:
        recording.borrow(tuner, cache={}, winner=None)
        call = tuner, _shapes(arguments, options)
    token = benchmarked.set(trials)
    try:
        # A choice on disk is a real GPU's, and ours must not become one.
        with patched([(tuner, "cache_results", False), (tuner, "configs", tuner.configs)]):
            if recording and call in recording.choices:
                tuner.configs = [recording.choices[call]]
            elif recording and recording.settled and tuner.winner:
                _keep_the_winner(tuner, arguments, options)
            result = run_tuner(tuner, *arguments, **options)
    finally:
        benchmarked.reset(token)
    mistake = _unguarded_accumulation(tuner, trials)
    if recording:
        recording.has_tuned |= bool(trials)
        tuner.winner, recording.choices[call] = tuner.winner or tuner.best_config, tuner.best_config
        if mistake:  # the plan holds only the winner's run, so its replay would hide this
            raise KernelError([mistake])
    elif mistake:
        warn_of(tuner.base_fn.__name__, mistake)
    return result


def keeping_devices_apart(run_tuner: Callable[..., Any]) -> Callable[..., Any]:
    """An autotuner's key leaves the device out."""

    @functools.wraps(run_tuner)
    def run_on_this_device(tuner: Any, *arguments: Any, **options: Any) -> Any:
        if not afresh.get():
            device = getattr(attached_backend(), "device", None)
            caches = vars(tuner).setdefault("caches", {})
            caches[getattr(tuner, "last_device", device)] = tuner.cache
            tuner.cache, tuner.last_device = caches.get(device, {}), device
        return run_tuner(tuner, *arguments, **options)

    return run_on_this_device
