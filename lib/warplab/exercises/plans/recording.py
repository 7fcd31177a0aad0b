"""Calls a host function on arrays that have shapes but no values, and keeps the plan."""

import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from warplab.driver.calls import Driver
from warplab.driver.virtual.page_guard import CLOSED, PageGuard
from warplab.exercises.plans.plan import MAX_MESSAGE, Ask, Failure, Plan, Submission
from warplab.exercises.plans.recorder import Reads, Recorder, Refusal, Unanswered
from warplab.exercises.spec.exercise import Home, KernelExercise, Sizes
from warplab.frontends.host_functions import HostFunction, watching_calls
from warplab.frontends.numba import session
from warplab.frontends.torch import session as torch_session
from warplab.frontends.triton import session as triton_session
from warplab.gpu.core.native import sparse_zeros
from warplab.gpu.devices import Device, device_named
from warplab.ptx_reader.errors import UnsupportedPtx
from warplab.runtime.errors import Explained, Unfinished
from warplab.runtime.user_code import is_user_file, without_colour


@dataclass(frozen=True)
class StandIn:
    shape: Sizes
    dtype: np.dtype
    order: str = "C"
    home: Home = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Recording:
    def __init__(self, device: Device, allow_library: bool, gpus: int) -> None:
        self.recorder, self.placeholder = Recorder(device, gpus), ""
        self.driver, self._allow_library = Driver(self.recorder), allow_library
        self.triton = triton_session.Afresh(self.inspect_kernel)

    def inspect_origin(self, function: Any) -> None:
        if not self._allow_library and (function.__module__ or "").startswith("warplab.kernels"):
            self.recorder.refuse("Your function launches one of the course's own kernels.", "write your own.")

    def inspect_kernel(self, function: Any, captured_arrays: Any = ()) -> None:
        if captured_arrays:
            what = f"The kernel {function.__name__} uses a device array that is not one of its arguments."
            self.recorder.refuse(what, "pass the array to the kernel.")
        self.inspect_origin(function)
        if "NotImplementedError" in function.__code__.co_names:
            self.placeholder = str(Unfinished(function.__name__))

    def _host_touched(self, *_: object) -> bool:
        self.recorder.object_to(
            "Your function reads or writes one of its arrays on the host, where it has no values yet.",
            "only slice it, and copy the slices with copy_to_device and copy_to_host. Let kernels do the work.",
        )
        return False

    def _array_for(self, item: StandIn, guards: ExitStack) -> Any:
        if isinstance(item.home, int):
            with self.driver.on_gpu(item.home):
                return session.array_at(self.recorder.new_buffer(item.nbytes), item.shape, item.dtype, item.order)
        self.recorder.new_host_buffer(memory := sparse_zeros(item.nbytes, np.uint8))
        guards.callback((guard := PageGuard(memory, True, self._host_touched)).open)
        guard.wanted[:] = CLOSED
        guard.arm()
        return memory.view(item.dtype).reshape(item.shape, order="F" if item.order == "F" else "C")

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any], reads: Reads | None) -> None:
        self.recorder.begin(reads)
        self.driver.restart()
        with ExitStack() as guards:
            guards.callback(self.recorder.end)
            stand_ins = {id(item): item for item in arguments if isinstance(item, StandIn)}
            arrays = {key: self._array_for(item, guards) for key, item in stand_ins.items()}
            function(*(arrays.get(id(item), item) for item in arguments))
        if self.recorder.refusal:
            raise self.recorder.refusal

    def plan(
        self, function: Callable[..., Any], arguments: Sequence[Any], sizes: Sizes = (), reads: Reads | None = None
    ) -> Plan:
        """Each distinct StandIn among the arguments becomes a buffer, in order."""
        self.triton.has_tuned = False
        self._call(function, arguments, reads)
        # A call that tunes also clears arrays, which later calls cannot count on.
        if self.triton.has_tuned and not (reads and reads.used):
            self._call(function, arguments, reads)
        self.triton.settled = True
        if isinstance(function, HostFunction) and not self.recorder.steps:
            self.placeholder = f"The function {function.__name__} launches nothing yet. Write its body."
        return Plan(sizes, tuple(self.recorder.steps))

    def failed_plan(self, error: BaseException, sizes: Sizes = ()) -> Plan:
        cause = self.recorder.refusal or error
        return Plan(sizes, tuple(self.recorder.steps) * isinstance(cause, Unanswered), describe_failure(cause))


@contextmanager
def recording(device: Device, allow_library: bool, gpus: int = 1) -> Iterator[Recording]:
    current = Recording(device, allow_library, gpus)
    with (
        session.attached(current.driver),
        torch_session.attached(),
        session.compiling_afresh(current.inspect_kernel),
        triton_session.compiling_afresh(current.triton),
        watching_calls(current.inspect_origin),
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


def sizes_from_comments(exercise: KernelExercise, answer: Any) -> list[str]:
    """The last parameters of a function in C++, if the comments on its pointers give them all."""
    if not isinstance(answer, HostFunction):
        return []
    last = list(inspect.signature(answer).parameters)[len(exercise.parameters) :]
    return last if set(last) <= set(answer.sizes_in(exercise.shapes(*exercise.cases[0]).values())) else []


def wants_sizes(exercise: KernelExercise, answer: Any) -> bool:
    """A pointer has no shape, so a function in C++ may take a case's sizes after its other arguments."""
    count = len(exercise.parameters) + len(exercise.cases[0])
    fits = isinstance(answer, HostFunction) and len(inspect.signature(answer).parameters) == count
    return fits and not sizes_from_comments(exercise, answer)


def record_cases(
    exercise: KernelExercise, answer: Any, cases: Sequence[Sizes], allow_library: bool = False, ask: Ask | None = None
) -> Submission:
    """`ask` knows what the answer reads back, if the exercise lets it."""

    def plan_for(sizes: Sizes) -> Plan:
        stand_ins = [
            StandIn(shape, exercise.dtype(name), home=exercise.home(name))
            for name, shape in exercise.shapes(*sizes).items()
        ]
        numbers, limit = [*exercise.scalars(*sizes).values(), *sizes * takes_sizes], exercise.bytes_to_read(sizes)
        reads = Reads(ask, sizes, limit) if ask and limit else None
        try:
            return current.plan(answer, [*stand_ins, *numbers], sizes, reads)
        except (Exception, SystemExit) as error:
            return current.failed_plan(error, sizes)

    plans, takes_sizes = [], wants_sizes(exercise, answer)
    with recording(device_named(exercise.device), allow_library, exercise.gpus) as current:
        # The last comes first, since an autotuner keeps what it chooses there. Not so where recording runs kernels.
        early = {} if exercise.bytes_to_read(cases[-1]) else {cases[-1]: plan_for(cases[-1])}
        for sizes in cases:
            plans.append(early.get(sizes) or plan_for(sizes))
            if plans[-1].failure:
                break
    return Submission(1, exercise.name, None, tuple(current.recorder.codes), tuple(plans), None, current.placeholder)
