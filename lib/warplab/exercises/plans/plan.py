"""A plan: all that a host function asked of the GPU, as plain data. A submission: one answer's plans."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from warplab.driver.commands import Command, EnablePeerAccess, Ordinal, RecordEvent, Synchronize, WaitForEvent
from warplab.exercises.plans.values import Value
from warplab.exercises.spec.exercise import Home
from warplab.gpu.launch import ArrayInfo, Code, Geometry, Long, Name, Plain, Size

MAX_STEPS = 10_000
MAX_STREAMS = 1024
MAX_PLANS = 100
MAX_SUBMISSION_BYTES = 64 * 2**20
MAX_MESSAGE = 4000
MAX_ADVICE = 4  # for one launch

Message = Annotated[str, Meta(max_length=MAX_MESSAGE)]
AdviceKind = Literal["launch_shape", "wrong_argument"]


class Place(Plain, frozen=True):
    """Buffers are numbered as they come to exist, starting with the function's own arrays."""

    buffer: Size
    offset: Long = 0
    array: ArrayInfo | None = None


class Allocate(Plain, frozen=True, tag=True):
    size: Size
    gpu: Ordinal = 0


class FindVariable(Plain, frozen=True, tag=True):
    """Makes a module's variable the next buffer."""

    code: Size
    module: Size
    name: str
    gpu: Ordinal = 0


class Free(Plain, frozen=True, tag=True):
    buffer: Size


class Write(Command, frozen=True):
    target: Place
    data: bytes
    is_async: bool = False


class Fill(Command, frozen=True):
    target: Place
    byte: Size
    size: Size


class Copy(Command, frozen=True):
    target: Place
    source: Place
    size: Size
    is_async: bool = False


class Advice(Plain, frozen=True):
    """From the front end, about the line that makes a launch."""

    kind: AdviceKind
    title: Message
    line: Size | None
    source: Message
    explanation: Message
    remedy: Message


class Run(Command, frozen=True):
    code: Size
    module: Size
    geometry: Geometry
    arguments: tuple[bytes | Place, ...]
    advice: Annotated[tuple[Advice, ...], Meta(max_length=MAX_ADVICE)] = ()


# The driver's commands, with places for addresses. Streams and events are numbered from 1, as they are first used.
Ordering = RecordEvent | WaitForEvent | Synchronize | EnablePeerAccess
Step = Allocate | FindVariable | Free | Write | Fill | Copy | Run | Ordering


class Failure(Plain, frozen=True):
    """Why the host function did not finish."""

    kind: Literal["unfinished", "refused", "raised", "unsupported"]
    message: Message


class Plan(Plain, frozen=True):
    sizes: tuple[Size, ...]
    steps: Annotated[tuple[Step, ...], Meta(max_length=MAX_STEPS)] = ()
    failure: Failure | None = None


class Result(Plain, frozen=True):
    """Of one call of an answer that launches nothing."""

    value: Value = None
    failure: Failure | None = None


class Submission(Plain, frozen=True):
    version: Literal[1]
    exercise: Name
    number: float | None = None
    codes: tuple[Code, ...] = ()
    plans: Annotated[tuple[Plan, ...], Meta(max_length=MAX_PLANS)] = ()
    failure: Failure | None = None  # of the answer as a whole
    placeholder: Message = ""  # says where a kernel still holds the lesson's `raise NotImplementedError()`
    text: Name | None = None
    results: Annotated[tuple[Result, ...], Meta(max_length=MAX_PLANS)] = ()


def gpus_named(step: Step) -> tuple[int, ...]:
    if isinstance(step, Command):
        return (step.stream.gpu, step.peer) if isinstance(step, EnablePeerAccess) else (step.stream.gpu,)
    return () if isinstance(step, Free) else (step.gpu,)


def gpus_needed(steps: Iterable[Step], homes: Iterable[Home]) -> int:
    """`homes` are those of the function's own arrays."""
    numbers = [gpu for step in steps for gpu in gpus_named(step)] + [home for home in homes if isinstance(home, int)]
    return 1 + max(numbers, default=0)


class BadSubmission(ValueError):
    pass


def encode(submission: Submission) -> str:
    return msgspec.json.encode(submission).decode()


def decode(text: str | bytes) -> Submission:
    """The text comes from a student's process, so nothing in it is trusted."""
    if len(text) > MAX_SUBMISSION_BYTES:
        raise BadSubmission(f"it is larger than the limit of {MAX_SUBMISSION_BYTES // 2**20} MiB")
    try:
        return msgspec.json.decode(text, type=Submission)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadSubmission(str(error)[:200]) from None
