"""Runs a plan on a real GPU, and times it. Only a plan that has just run cleanly on a virtual one may come here."""

import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from warplab.exercises import plan
from warplab.exercises.replay import Replay
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.gpu.loading.program import link, load_program
from warplab.perf.model import format_seconds
from warplab.runtime.real import RUNS, WARM_UPS, CannotRun, RealGpu

_UNSET = 0xFF  # NaN as a float

_module_numbers = itertools.count(-1, -1)  # apart from those of plain launches

Verify = Callable[[list[np.ndarray]], bool]  # gets the function's arrays, as they end up


@dataclass(frozen=True)
class Measurement:
    gpu: str
    times: tuple[float, ...] = ()
    is_verified: bool = False
    skipped: str = ""  # why there are no times

    @property
    def seconds(self) -> float | None:
        """The median, if the results were right."""
        return statistics.median(self.times) if self.is_verified else None

    def __str__(self) -> str:
        if self.skipped:
            return f"Not measured on this computer's {self.gpu}: {self.skipped}."
        median, low, high = (format_seconds(pick(self.times)) for pick in (statistics.median, min, max))
        results = "Its results are right too." if self.is_verified else "Its results there are NOT the expected ones."
        return (
            f"Measured on this computer's {self.gpu}: {median}, the median of {len(self.times)} runs from {low} to "
            f"{high}, each with an empty L2 cache. {results}"
        )


class _Bench:
    """Holds a plan's memory from before the first run until after the last, so that no run pays for it."""

    def __init__(self, gpu: RealGpu, replay: Replay, stack: ExitStack) -> None:
        self._gpu, self._replay, self._stack = gpu, replay, stack
        self.arrays = [self._allocate(array.nbytes) for array, _ in replay.arrays]
        sizes = {at: step.size for at, step in enumerate(replay.steps) if isinstance(step, plan.Allocate)}
        self._scratch = {at: self._allocate(size) for at, size in sizes.items()}
        self._modules: dict[int, int] = {}

    def _allocate(self, size: int) -> int:
        self._stack.callback(self._gpu.free, address := self._gpu.allocate(size))
        return address

    def _module(self, number: int) -> int:
        if number not in self._modules:
            self._modules[number] = next(_module_numbers)
            self._stack.callback(self._gpu.unload, self._modules[number])
        return self._modules[number]

    def reset(self) -> list[Callable[[], None]]:
        """Puts everything as it was before the plan ran, and returns the plan's steps."""
        gpu, replay, buffers, actions = self._gpu, self._replay, list(self.arrays), list[Callable[[], None]]()
        for address, (array, is_set) in zip(buffers, replay.arrays, strict=True):
            if is_set:
                gpu.write(address, array.ravel("K"))
            else:
                gpu.fill(address, _UNSET, array.nbytes)
        if any(map(_has_variables, replay.codes)):
            self._modules.clear()

        def at(place: plan.Place) -> int:
            return buffers[place.buffer] + place.offset

        for position, step in enumerate(replay.steps):
            match step:
                case plan.Allocate():
                    buffers.append(self._scratch[position])
                case plan.FindVariable(code, module, name):
                    buffers.append(gpu.variable(replay.codes[code], self._module(module), name)[0])
                case plan.Write(target, data):
                    actions.append(functools.partial(gpu.write, at(target), np.frombuffer(data, np.uint8)))
                case plan.Fill(target, byte, size):
                    actions.append(functools.partial(gpu.fill, at(target), byte, size))
                case plan.Copy(target, source, size):
                    actions.append(functools.partial(gpu.copy, at(target), at(source), size))
                case plan.Run(code, module, geometry, arguments):
                    values = tuple(item if isinstance(item, bytes) else Pointer(at(item)) for item in arguments)
                    actions.append(gpu.prepared(Launch(replay.codes[code], self._module(module), geometry, values)))
        return actions


def _has_variables(code: Code) -> bool:
    return any(variable.space == "global" for variable in load_program(code.ptx, code.entry).variables)


def _do(actions: Sequence[Callable[[], None]]) -> None:
    for action in actions:
        action()


def _timed_runs(gpu: RealGpu, replay: Replay, runs: int) -> tuple[list[float], list[np.ndarray]]:
    with gpu.stopwatch() as stopwatch, ExitStack() as stack:
        bench = _Bench(gpu, replay, stack)
        times = [stopwatch(functools.partial(_do, bench.reset())) for _ in range(runs)]
        pairs = zip(bench.arrays, replay.arrays, strict=True)
        return times, [gpu.read(at, like.nbytes).view(like.dtype).reshape(like.shape) for at, (like, _) in pairs]


def measure(gpu: RealGpu, replay: Replay, verify: Verify) -> Measurement:
    title, target = gpu.device.title, max((link(code.ptx).target for code in replay.codes), default=0)
    if any(launch.errors or launch.estimated for launch in replay.launches):
        return Measurement(title, skipped="only what has run in full, and cleanly, on the virtual GPU is tried on it")
    if target > gpu.device.target:
        return Measurement(title, skipped=f"the kernels are for sm_{target}, and it is an sm_{gpu.device.target}")
    try:
        times, arrays = _timed_runs(gpu, replay, WARM_UPS + RUNS)
    except CannotRun as error:
        return Measurement(title, skipped=str(error))
    return Measurement(title, tuple(times[WARM_UPS:]), verify(arrays))


def are_alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Floats may differ by what another order of sums, or a GPU's quick exp, would explain."""
    if ours.dtype.kind not in "fc":
        return ours.tobytes() == theirs.tobytes()
    share = max(1e-3, 4 * float(np.finfo(ours.dtype).eps))
    return np.allclose(ours, theirs, share, share * float(abs(ours[np.isfinite(ours)]).max(initial=0)), equal_nan=True)


def like_the_virtual_gpus(replay: Replay) -> Verify:
    return lambda arrays: all(are_alike(replay.values(at, array), array) for at, array in enumerate(arrays))
