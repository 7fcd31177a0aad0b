"""Runs a plan on a real GPU. It is quick to import, since each fault costs a new process."""

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from warplab.exercises import plan
from warplab.exercises.outputs import UNSET_BYTE
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.runtime.real.building import has_variables
from warplab.runtime.real.gpu import RealGpu, real_gpu

_module_numbers = itertools.count(-1, -1)  # apart from those of plain launches


@dataclass(frozen=True)
class Job:
    arrays: Sequence[tuple[np.ndarray, bool]]  # each with whether it is set
    steps: Sequence[plan.Step]
    codes: Sequence[Code]
    unset_byte: int | None = UNSET_BYTE  # None leaves unset memory alone


class _Bench:
    """Holds a plan's memory from before the first run until after the last, so that no run pays for it."""

    def __init__(self, gpu: RealGpu, job: Job, stack: ExitStack) -> None:
        self._gpu, self._job, self._stack = gpu, job, stack
        self._arrays = [self._allocate(array.nbytes) for array, _ in job.arrays]
        sizes = {at: step.size for at, step in enumerate(job.steps) if isinstance(step, plan.Allocate)}
        self._scratch = {at: self._allocate(size) for at, size in sizes.items()}
        self._modules: dict[int, int] = {}
        self._has_variables = any(map(has_variables, job.codes))

    def _allocate(self, size: int) -> int:
        self._stack.callback(self._gpu.free, address := self._gpu.allocate(size))
        return address

    def _module(self, number: int) -> int:
        if number not in self._modules:
            self._modules[number] = next(_module_numbers)
            self._stack.callback(self._gpu.unload, self._modules[number])
        return self._modules[number]

    def _unset(self, address: int, size: int) -> None:
        if self._job.unset_byte is not None:
            self._gpu.fill(address, self._job.unset_byte, size)

    def reset(self) -> Callable[[], None]:
        """Puts everything as it was before the plan ran, and returns a function that runs it."""
        gpu, job, buffers, actions = self._gpu, self._job, list(self._arrays), list[Callable[[], None]]()
        for address, (array, is_set) in zip(buffers, job.arrays, strict=True):
            if is_set:
                gpu.write(address, array.ravel("K"))
            else:
                self._unset(address, array.nbytes)
        if self._has_variables:
            self._modules.clear()

        def at(place: plan.Place) -> int:
            return buffers[place.buffer] + place.offset

        for position, step in enumerate(job.steps):
            match step:
                case plan.Allocate(size):
                    buffers.append(self._scratch[position])
                    self._unset(buffers[-1], size)
                case plan.FindVariable(code, module, name):
                    buffers.append(gpu.variable(job.codes[code], self._module(module), name)[0])
                case plan.Write(target, data):
                    actions.append(functools.partial(gpu.write, at(target), np.frombuffer(data, np.uint8)))
                case plan.Fill(target, byte, size):
                    actions.append(functools.partial(gpu.fill, at(target), byte, size))
                case plan.Copy(target, source, size):
                    actions.append(functools.partial(gpu.copy, at(target), at(source), size))
                case plan.Run(code, module, geometry, arguments):
                    values = tuple(item if isinstance(item, bytes) else Pointer(at(item)) for item in arguments)
                    actions.append(gpu.prepared(Launch(job.codes[code], self._module(module), geometry, values)))
        return functools.partial(_do, actions)

    def arrays(self) -> list[np.ndarray]:
        pairs = zip(self._arrays, self._job.arrays, strict=True)
        return [self._gpu.read(at, like.nbytes).view(like.dtype).reshape(like.shape) for at, (like, _) in pairs]


def _do(actions: Sequence[Callable[[], None]]) -> None:
    for action in actions:
        action()


def run_once(job: Job, reads_back: bool = True) -> list[np.ndarray]:
    """The arrays, as they end up."""
    with ExitStack() as stack:
        (bench := _Bench(gpu := real_gpu(), job, stack)).reset()()
        gpu.wait()
        return bench.arrays() if reads_back else []


def timed_runs(job: Job, runs: int) -> tuple[list[float], list[np.ndarray]]:
    calls = sum(not isinstance(step, plan.Allocate | plan.Free) for step in job.steps)
    with (gpu := real_gpu()).stopwatch(calls) as stopwatch, ExitStack() as stack:
        bench = _Bench(gpu, job, stack)
        return [stopwatch(bench.reset()) for _ in range(runs)], bench.arrays()
