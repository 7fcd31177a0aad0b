"""Runs a plan on a real GPU. It is quick to import, since each fault costs a new process."""

import functools
import itertools
import mmap
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from warplab.driver import commands
from warplab.driver.real.building import has_variables
from warplab.driver.real.gpu import RealGpu, real_gpu
from warplab.exercises.plans import plan
from warplab.exercises.plans.playing import Player
from warplab.exercises.spec.exercise import Home
from warplab.exercises.spec.outputs import UNSET_BYTE
from warplab.gpu.launch import Code

_module_numbers = itertools.count(-1, -1)  # apart from those of plain launches


@dataclass(frozen=True)
class Job:
    arrays: Sequence[tuple[np.ndarray, bool]]  # each with whether it is set
    steps: Sequence[plan.Step]
    codes: Sequence[Code]
    unset_byte: int | None = UNSET_BYTE  # None leaves unset memory alone
    homes: Sequence[Home] = ()  # of the arrays, unless all are on the GPU


class _Bench:
    """Holds a plan's memory from before a run until after it, so that no run pays for it."""

    def __init__(self, gpu: RealGpu, job: Job, stack: ExitStack) -> None:
        self._gpu, self._job, self._stack = gpu, job, stack
        homes = job.homes or [0] * len(job.arrays)
        self._arrays = [self._allocate(array.nbytes, home) for (array, _), home in zip(job.arrays, homes, strict=True)]
        self._loaded = stack.enter_context(ExitStack())
        self._has_variables = any(map(has_variables, job.codes))
        self._ready: tuple[Player, list[Callable[[], object]]] | None = None

    def _allocate(self, size: int, home: Home) -> commands.Location:
        if isinstance(home, int):
            self._stack.callback(self._gpu.free, address := self._gpu.allocate(size))
            return address
        memory = np.frombuffer(mmap.mmap(-1, max(1, size), mmap.MAP_PRIVATE), np.uint8, size)
        if home == "pinned":
            self._gpu.pin(memory, owns_its_pages=True)
            self._stack.callback(self._gpu.unpin, memory)
        return memory

    def _load(self) -> tuple[Player, list[Callable[[], object]]]:
        @functools.cache
        def module(_: int) -> int:
            self._loaded.callback(self._gpu.unload, number := next(_module_numbers))
            return number

        self._loaded.close()
        self._loaded.callback((player := Player(self._gpu, self._job.codes, self._arrays, module)).close)
        played = (player.play(step) for step in self._job.steps if not isinstance(step, plan.Free))
        return player, [self._gpu.prepared(command) for command in played if command]

    def _set(self, place: commands.Location, size: int, data: np.ndarray | None) -> None:
        byte = self._job.unset_byte
        if isinstance(place, np.ndarray):
            place[:] = byte or 0 if data is None else data
        elif data is not None:
            self._gpu.submit(commands.Copy(place, data, size))
        elif byte is not None:
            self._gpu.submit(commands.Fill(place, byte, size))

    def reset(self) -> Callable[[], None]:
        """Puts everything as it was before the plan ran, and returns a function that runs it."""
        if not self._ready or self._has_variables:  # only a new module has its variables' first values
            self._ready = self._load()
        player, actions = self._ready
        for place, (array, is_set) in zip(self._arrays, self._job.arrays, strict=True):
            self._set(place, array.nbytes, array.ravel("K").view(np.uint8) if is_set else None)
        for address, size in player.scratch.values():
            self._set(address, size, None)
        return functools.partial(_do, actions)

    def _read(self, place: commands.Location, like: np.ndarray) -> np.ndarray:
        if isinstance(place, np.ndarray):
            data = place.copy()
        else:
            self._gpu.submit(commands.Copy(data := np.empty(like.nbytes, np.uint8), place, like.nbytes))
        return data.view(like.dtype).reshape(like.shape)

    def arrays(self) -> list[np.ndarray]:
        self._gpu.wait()
        return [self._read(place, like) for place, (like, _) in zip(self._arrays, self._job.arrays, strict=True)]


def _do(actions: Sequence[Callable[[], object]]) -> None:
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
