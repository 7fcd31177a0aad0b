"""The runs that an autotuner makes, and the mistakes that they show."""

import contextvars
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.findings.finding import Finding
from warplab.findings.source_map import SourceMap
from warplab.gpu import addresses
from warplab.gpu.launch import Pointer
from warplab.perf.analysis import Analysis
from warplab.runtime.report import LaunchReport
from warplab.runtime.user_code import calling_step

_SAME_OUTPUT = 0.95  # of the bytes. Long trials are sampled


@dataclass
class Tuning:
    tuner: Any
    has_fixed_grid: bool
    trials: list[LaunchReport] = field(default_factory=list)


current_tuning = contextvars.ContextVar[Tuning | None]("tuning", default=None)  # not set during a trial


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


def _unguarded_accumulation(tuner: Any, trials: list[LaunchReport]) -> Iterator[Finding]:
    if tuner.user_defined_pre_hook or any(config.pre_hook for config in tuner.configs):
        return
    for launch in filter(None, (trial.analysis for trial in trials)):
        pointers = [item for item in launch.launch.arguments if isinstance(item, Pointer) and item.array]
        regions = {item.array.name: addresses.region_of(item.address) for item in pointers if item.array}
        guarded = {regions.get(name) for name in (*tuner.reset_to_zero, *tuner.restore_value)}
        for name, pc in _accumulations(launch):
            if regions[name] not in guarded:
                yield Finding(
                    "tuning_accumulates",
                    f"Autotuning {launch.code.name} changes `{name}` again and again",
                    (SourceMap(launch.code, launch.assembly.program).step(pc, "builds on what is there"),),
                    f"The autotuner runs every configuration on your own arrays. Each run starts from what the last "
                    f"left in `{name}`, so the first call at each new size gives a wrong result.",
                    f'add reset_to_zero=["{name}"] to triton.autotune, or restore_value=["{name}"] if it must start '
                    "from other values than 0.",
                    is_advice=True,
                )
                return


def _stored_bytes(launch: Analysis) -> float:
    return float(launch.tally["bytes"][launch.assembly.stores & (launch.tally["global_requests"] > 0)].sum())


def _grid_left_behind(trials: list[LaunchReport]) -> Iterator[Finding]:
    launches = sorted(filter(None, (trial.analysis for trial in trials)), key=_stored_bytes)
    constants = {launch.code.settings.partition("num_warps")[0] for launch in launches}
    if len(constants) > 1 and _stored_bytes(least := launches[0]) < _SAME_OUTPUT * _stored_bytes(most := launches[-1]):
        yield Finding(
            "launch_shape",
            f"The grid of {least.code.name} stays the same while the autotuner changes its blocks",
            (calling_step("launches"),),
            f"With {least.code.settings} it writes {_stored_bytes(least) / _stored_bytes(most):.0%} of what it writes "
            f"with {most.code.settings}. The rest is never written, and the tuner prefers whichever does less.",
            'make the grid a function of the configuration, as in lambda meta: (triton.cdiv(n, meta["BLOCK"]),).',
            is_advice=True,
        )


def mistakes_of(tuning: Tuning) -> Iterator[Finding]:
    yield from _unguarded_accumulation(tuning.tuner, tuning.trials)
    if tuning.has_fixed_grid:
        yield from _grid_left_behind(tuning.trials)


def tuning_mistakes() -> list[Finding]:
    """For the launch of the winner, which the tuner makes after its trials."""
    return list(mistakes_of(tuning)) if (tuning := current_tuning.get()) else []
