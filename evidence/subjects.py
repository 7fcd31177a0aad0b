"""The kernels that are timed, by name. The tests model the very same jobs."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from evidence import microbenchmarks
from ladders import rows, running
from ladders.cases import Array
from warplab.driver.real.card import Card
from warplab.exercises.course.ladders import families, timed_arrays, timed_exercise, timed_scalars, timed_sizes
from warplab.exercises.plans.bench import Job
from warplab.exercises.plans.recording import StandIn, recording
from warplab.exercises.spec.exercise import KernelExercise, Sizes
from warplab.gpu.devices import Device, device_named

Maker = Callable[[Device], Job]

# An exercise's sizes are for the virtual GPU, and leave a large card half idle. These ladders run at full size too.
_GEMMS = ("gemm", "triton_gemm", "wmma_gemm", "mma_gemm", "async_gemm", "tma_gemm", "wgmma_gemm", "cluster_gemm")
_LARGE: dict[str, Sizes] = dict.fromkeys(_GEMMS, (4096, 4096, 4096)) | {
    "triton_flash": (32, 4096),
    "reduction": (2**26,),
    "scan": (2**25,),
    "histogram": (2**26,),
    "transpose": (8192, 4096),
    "softmax": (16384, 2048),
    "convolution": (4096, 4096),
}


def built_for(card: Card) -> Device:
    """The card, as far as the virtual GPU can run its code."""
    return replace(card.as_device(), capability=card.nearest.capability)


def problem_of(kind: str, family: str) -> tuple[KernelExercise, Sizes]:
    return timed_exercise(family), _LARGE[family] if kind == "large" else timed_sizes(family)


def _job(
    device: Device, function: Callable[..., Any], arrays: Sequence[np.ndarray] = (), scalars: Iterable[float] = ()
) -> Job:
    """Arrays that the function makes hold zeros, as they do when they are modelled."""
    with recording(device, allow_library=True) as current:
        steps = current.plan(function, [*(StandIn(array.shape, array.dtype) for array in arrays), *scalars]).steps
    return Job([(array, True) for array in arrays], steps, current.recorder.codes, unset_byte=0)


def _rung(kind: str, family: str, rung: Callable[..., Any], device: Device) -> Job:
    _, sizes = problem_of(kind, family)
    return _job(device, rung, timed_arrays(family, sizes), timed_scalars(family, sizes))


def _published(subject: rows.Subject, device: Device) -> Job:
    def launch() -> None:
        given = running.case_of(subject).arguments
        made = [cuda.device_array(item.shape, item.dtype) if isinstance(item, Array) else item for item in given]
        running.launch(subject, device, made)

    return _job(device, launch)


def _microbenchmark(name: str, times: int, device: Device) -> Job:
    return _job(device, lambda: microbenchmarks.BENCHMARKS[name].launch(device, times))


def _makers(device: Device) -> Iterator[tuple[str, Maker]]:
    for name in microbenchmarks.BENCHMARKS:
        yield from ((f"micro/{name}/{times}", functools.partial(_microbenchmark, name, times)) for times in (1, 2))
    for name, family in families():
        exercise, sizes = problem_of("ladder", name)
        is_fixed = not exercise.bytes_to_read(sizes)  # else its launches depend on its results
        if device_named(exercise.device).target <= device.target and is_fixed:
            for kind, rung in itertools.product(("ladder", "large")[: 1 + (name in _LARGE)], family.LADDER):
                yield f"{kind}/{name}/{rung.__name__}", functools.partial(_rung, kind, name, rung)
    for row in rows.timings():
        yield f"published/{row.program} {row.problem}/{row.kernel}", functools.partial(_published, row)


def subjects(device: Device) -> dict[str, Maker]:
    """Those that it can run, as KIND/LADDER/KERNEL."""
    return dict(_makers(device))
