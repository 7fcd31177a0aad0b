"""A host function's run on a virtual GPU, with all that it takes to run it again."""

import contextlib
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warplab.exercises import plan
from warplab.exercises.bench import Job
from warplab.exercises.measuring import Measurement, like_the_virtual_gpus, measure, measure_job, ran_cleanly
from warplab.exercises.recording import StandIn, describe_failure, recording
from warplab.exercises.replay import Replay
from warplab.frontends.selection import current_device, real_gpu_in_use
from warplab.frontends.triton.session import Choices
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code
from warplab.gpu.memory import BadAddress, OutOfMemory
from warplab.ptx.errors import PtxError
from warplab.runtime.launcher import Allowance, TooMuchWork
from warplab.runtime.limits import LaunchError
from warplab.runtime.real.card import Card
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


def _record(run: Profiled, function: Callable[..., Any], args: Sequence[Any], choices: Choices) -> None:
    copies = {id(value): copy for value in args if (copy := _host_copy(value)) is not None}
    stand_ins = {
        key: StandIn(copy.shape, copy.dtype, "C" if copy.flags.c_contiguous else "F") for key, copy in copies.items()
    }
    # A torch tensor stays one, since the function may use torch on it.
    args = [value.detach().cpu().clone() if hasattr(value, "untyped_storage") else value for value in args]
    with recording(run.device, allow_library=True) as current:
        current.recorder.copies_host_memory, current.triton.choices = True, choices
        try:
            run.steps = current.plan(function, [stand_ins.get(id(value), value) for value in args]).steps
        except Exception as error:
            run.failure = describe_failure(current.recorder.refusal or error)
    if current.placeholder:
        run.failure = plan.Failure("unfinished", current.placeholder)
    run.arrays, run.codes, run.stages = list(copies.values()), current.recorder.codes, current.triton.stages


def _measured(
    card: Card, replay: Replay, function: Callable[..., Any], args: Sequence[Any], choices: Choices
) -> Measurement:
    """Of the function as it is compiled for the card. Failing that, of the code that was modelled."""
    verify = like_the_virtual_gpus(replay)
    if ran_cleanly(replay) and card.target != replay.device.target:
        with contextlib.redirect_stdout(io.StringIO()):  # what it prints has been seen
            _record(own := Profiled("", card.as_device(), estimate=False), function, args, choices)
        if not own.failure:
            return measure_job(card, Job(replay.arrays, own.steps, own.codes), own.device, verify)
    return measure(card, replay, verify)


def _run_on(device: Device, name: str, function: Callable[..., Any], args: Sequence[Any], estimate: bool) -> Profiled:
    run, choices = Profiled(name, device, estimate), Choices()
    _record(run, function, args, choices)
    if not run.failure:
        try:
            replay = run.replay()
        except (PtxError, LaunchError, OutOfMemory, BadAddress, TooMuchWork) as error:
            run.failure = plan.Failure("raised", str(error))
            return run
        run.launches = replay.launches
        if run.launches and (card := real_gpu_in_use()):
            run.measured = _measured(card, replay, function, args, choices)
    return run


def run_virtually(
    name: str, function: Callable[..., Any], args: Sequence[Any], device: Device | None, estimate: bool
) -> Profiled:
    """Beside a real GPU the device is still the T4 that the lessons speak of, unless the code needs a newer one."""
    run = _run_on(device or current_device(), name, function, args, estimate)
    if run.failure and not run.is_blank and not device and (card := real_gpu_in_use()):
        newer = sorted(set(card.can_run) - {run.device}, key=lambda other: other != card.nearest)
        runs = (_run_on(other, name, function, args, estimate) for other in newer)
        return next((other for other in runs if not other.failure), run)
    return run
