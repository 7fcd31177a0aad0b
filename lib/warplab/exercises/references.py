"""Runs a reference kernel on a virtual device: for a speed level, or for a number that students predict."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from warplab.exercises.exercise import Reference
from warplab.gpu.devices import device_named

if TYPE_CHECKING:
    from warplab.exercises.replay import Replay


def run_reference(
    reference: Reference, *arrays: np.ndarray, device: str = "t4", scalars: Iterable[float] = ()
) -> Replay:
    """Compiled here and now, so that a change of compiler moves it together with the answer.

    The result has the `.launches` and their modelled `.seconds`.
    """
    # The catalog imports this file, and listing the exercises should not wait for the compilers.
    from warplab.exercises.recording import StandIn, recording
    from warplab.exercises.replay import Replay
    from warplab.runtime.launcher import Allowance

    launcher = pkgutil.resolve_name(f"warplab.kernels.{reference}") if isinstance(reference, str) else reference
    with recording(device_named(device), allow_library=True) as current:
        plan = current.plan(launcher, [*(StandIn(array.shape, array.dtype) for array in arrays), *scalars])
    replay = Replay(device_named(device), Allowance(), checks=False)
    for array in arrays:
        replay.add_array(np.ascontiguousarray(array))
    replay.run(plan.steps, current.recorder.codes)
    if errors := [finding for launch in replay.launches for finding in launch.errors]:
        raise RuntimeError(f"The reference kernel {reference} failed: {errors[0].message}")
    return replay
