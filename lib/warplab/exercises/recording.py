"""Calls a host function on arrays that have shapes but no values, and keeps the plan."""

import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from warplab.exercises.exercise import KernelExercise, Sizes
from warplab.exercises.plan import MAX_MESSAGE, Failure, Plan, Submission
from warplab.exercises.recorder import Recorder, Refusal
from warplab.frontends.numba import session
from warplab.frontends.triton import session as triton_session
from warplab.frontends.user_code import is_user_file, without_colour
from warplab.gpu.devices import Device, device_named
from warplab.ptx.errors import UnsupportedPtx
from warplab.runtime.errors import Explained, Unfinished


@dataclass(frozen=True)
class StandIn:
    shape: Sizes
    dtype: np.dtype
    order: str = "C"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Recording:
    def __init__(self, device: Device, allow_library: bool) -> None:
        self.recorder, self.placeholder = Recorder(device), ""
        self._allow_library = allow_library
        self.triton = triton_session.Afresh(self.inspect_kernel)

    def inspect_kernel(self, function: Any, captured_arrays: Any = ()) -> None:
        if captured_arrays:
            what = f"The kernel {function.__name__} uses a device array that is not one of its arguments."
            self.recorder.refuse(what, "pass the array to the kernel.")
        if not self._allow_library and (function.__module__ or "").startswith("warplab.kernels"):
            self.recorder.refuse("Your function launches one of the course's own kernels.", "write your own.")
        if "NotImplementedError" in function.__code__.co_names:
            self.placeholder = str(Unfinished(function.__name__))

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.recorder.begin()
        stand_ins = {id(item): item for item in arguments if isinstance(item, StandIn)}
        arrays = {
            key: session.array_at(self.recorder.new_buffer(item.nbytes), item.shape, item.dtype, item.order)
            for key, item in stand_ins.items()
        }
        function(*(arrays.get(id(item), item) for item in arguments))
        if self.recorder.refusal:
            raise self.recorder.refusal

    def plan(self, function: Callable[..., Any], arguments: Sequence[Any], sizes: Sizes = ()) -> Plan:
        """Each distinct StandIn among the arguments becomes a buffer, in order."""
        self.triton.has_tuned = False
        self._call(function, arguments)
        if self.triton.has_tuned:  # a call that tunes also clears arrays, which later calls cannot count on
            self._call(function, arguments)
        self.triton.settled = True
        return Plan(sizes, tuple(self.recorder.steps))


@contextmanager
def recording(device: Device, allow_library: bool) -> Iterator[Recording]:
    current = Recording(device, allow_library)
    with (
        session.attached(current.recorder),
        session.compiling_afresh(current.inspect_kernel),
        triton_session.compiling_afresh(current.triton),
        warnings.catch_warnings(),
    ):
        # Stock nbgrader gives no marks to a cell that warned, and the verdict says what matters.
        warnings.simplefilter("ignore")
        yield current


def describe_failure(error: BaseException) -> Failure:
    if isinstance(error, Refusal | UnsupportedPtx):
        return Failure("refused" if isinstance(error, Refusal) else "unsupported", str(error)[:MAX_MESSAGE])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    if isinstance(error, NotImplementedError) and frames and not error.args:
        error = Unfinished(frames[-1].name)
    if isinstance(error, Unfinished):
        return Failure("unfinished", str(error))
    text = getattr(error, "plain_words", None) or without_colour(str(error)).strip()
    place = f"\n  line {frames[-1].lineno}  {frames[-1].line}" if frames else ""
    if hasattr(error, "plain_words") or isinstance(error, Explained):
        text += "" if "\n  " in text else place
    else:
        is_plain = text == "'function' object is not subscriptable"
        hint = "\nTry: put @cuda.jit above the kernel, or @triton.jit." * is_plain
        text = f"Your code raised {type(error).__name__}.{place}\n{text}{hint}"
    return Failure("raised", text[:MAX_MESSAGE].encode(errors="replace").decode())


def record_cases(
    exercise: KernelExercise, answer: Any, cases: Sequence[Sizes], allow_library: bool = False
) -> Submission:
    def plan_for(sizes: Sizes) -> Plan:
        stand_ins = [StandIn(shape, exercise.dtype(name)) for name, shape in exercise.shapes(*sizes).items()]
        try:
            return current.plan(answer, [*stand_ins, *exercise.scalars(*sizes).values()], sizes)
        except (Exception, SystemExit) as error:
            return Plan(sizes, failure=describe_failure(current.recorder.refusal or error))

    plans = []
    with recording(device_named(exercise.device), allow_library) as current:
        last = plan_for(cases[-1])  # first, since an autotuner keeps what it chooses there for the other shapes
        for position, sizes in enumerate(cases, 1):
            plans.append(plan_for(sizes) if position < len(cases) else last)
            if plans[-1].failure:
                break
    return Submission(1, exercise.name, None, tuple(current.recorder.codes), tuple(plans), None, current.placeholder)
