"""A host function's run on a virtual GPU, with all that it takes to run it again."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.exercises import plan
from warplab.exercises.measuring import Measurement, like_the_virtual_gpus, measure
from warplab.exercises.recording import StandIn, describe_failure, recording
from warplab.exercises.replay import Replay
from warplab.frontends.selection import real_gpu_in_use
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code
from warplab.gpu.memory import BadAddress, OutOfMemory
from warplab.ptx.errors import PtxError
from warplab.runtime.errors import LaunchError
from warplab.runtime.launcher import Allowance, TooMuchWork
from warplab.runtime.report import LaunchReport
from warplab.runtime.virtual import VirtualGpu

UNNAMED = "Your function"


@dataclass(eq=False)
class Profiled:
    name: str
    device: Device
    estimate: bool
    arrays: Sequence[np.ndarray] = ()
    steps: Sequence[plan.Step] = ()
    codes: Sequence[Code] = ()
    launches: list[LaunchReport] = field(default_factory=list)
    failure: plan.Failure | None = None
    measured: Measurement | None = None  # where there is a real GPU
    stages: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # of Triton's compiler, by PTX

    @property
    def is_blank(self) -> bool:
        return self.failure is not None and self.failure.kind == "unfinished"

    @property
    def status(self) -> str:
        """Empty if all went well."""
        if self.failure:
            return "not written yet" if self.is_blank else "could not run"
        return "has errors" if any(launch.errors for launch in self.launches) else ""

    @property
    def seconds(self) -> float:
        return math.nan if self.failure else sum(launch.seconds for launch in self.launches)

    @property
    def estimated(self) -> bool:
        return any(launch.estimated for launch in self.launches)

    def replay(self, steps: int | None = None, gpu: VirtualGpu | None = None) -> Replay:
        replay = Replay(self.device, Allowance(), estimate=self.estimate, gpu=gpu)
        for array in self.arrays:
            replay.add_array(array)
        replay.run(self.steps[:steps], self.codes)
        return replay


def _host_copy(value: Any) -> np.ndarray | None:
    """A picture may be drawn long after, when the caller's own array has changed."""
    if hasattr(value, "copy_to_host"):
        value = value.copy_to_host()
        return value if value.flags.forc else np.ascontiguousarray(value)
    return np.array(value, order="A") if isinstance(value, np.ndarray) else None


def _record(run: Profiled, function: Callable[..., Any], args: Sequence[Any]) -> None:
    copies = {id(value): copy for value in args if (copy := _host_copy(value)) is not None}
    stand_ins = {
        key: StandIn(copy.shape, copy.dtype, "C" if copy.flags.c_contiguous else "F") for key, copy in copies.items()
    }
    # A torch tensor stays one, since the function may use torch on it.
    args = [value.detach().cpu().clone() if hasattr(value, "untyped_storage") else value for value in args]
    with recording(run.device, allow_library=True) as current:
        current.recorder.copies_host_memory = True
        try:
            run.steps = current.plan(function, [stand_ins.get(id(value), value) for value in args]).steps
        except Exception as error:
            run.failure = describe_failure(current.recorder.refusal or error)
    if current.placeholder:
        run.failure = plan.Failure("unfinished", current.placeholder)
    run.arrays, run.codes, run.stages = list(copies.values()), current.recorder.codes, current.triton.stages


def run_virtually(
    name: str, function: Callable[..., Any], args: Sequence[Any], device: Device, estimate: bool
) -> Profiled:
    run = Profiled(name, device, estimate)
    _record(run, function, args)
    if not run.failure:
        try:
            replay = run.replay()
        except (PtxError, LaunchError, OutOfMemory, BadAddress, TooMuchWork) as error:
            run.failure = plan.Failure("raised", str(error))
            return run
        run.launches = replay.launches
        if run.launches and (gpu := real_gpu_in_use()):
            run.measured = measure(gpu, replay, like_the_virtual_gpus(replay))
    return run
