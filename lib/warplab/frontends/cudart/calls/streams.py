"""Streams, events, and host functions that run in a stream's order."""

import functools
from typing import Any

from warplab.frontends.cudart.graph import Action
from warplab.frontends.cudart.link import Verb
from warplab.frontends.cudart.runtime import Event, Runtime, Stream
from warplab.frontends.cudart.table import call, require
from warplab.frontends.cudart.values import Ref

_NON_BLOCKING, _DISABLE_TIMING = 1, 2
_PRIORITIES = 0, -5  # the least and the greatest. The model runs kernels in the order in which they were launched
_MODELLED = "cudaEventElapsedTime gives modelled times. The host's own clocks measure the virtual GPU, not a real one."


@call("cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority")
def create_stream(runtime: Runtime, result: Ref, flags: int = 0, priority: int = 0) -> None:
    require(flags <= _NON_BLOCKING, f"There are no flags {flags}.")
    handle, priority = runtime.driver.create_stream(not flags), min(_PRIORITIES[0], max(_PRIORITIES[1], priority))
    result.set(runtime.streams.add(Stream(handle, runtime.driver.gpu, flags, priority)))


@call("cudaStreamDestroy")
def destroy_stream(runtime: Runtime, stream: Ref) -> None:
    runtime.driver.destroy(runtime.streams.take(stream).handle)


def _getter(name: str, field_name: str) -> None:
    @call(name)
    def get(runtime: Runtime, stream: Ref, result: Ref) -> None:
        default = Stream(runtime.stream(stream), runtime.driver.gpu)
        result.set(getattr(runtime.streams.get(stream, default), field_name))


_getter("cudaStreamGetDevice", "gpu")
_getter("cudaStreamGetFlags", "flags")
_getter("cudaStreamGetId", "handle")
_getter("cudaStreamGetPriority", "priority")


@call("cudaDeviceGetStreamPriorityRange")
def get_priorities(runtime: Runtime, least: Ref, greatest: Ref) -> None:
    least.set_if_given(_PRIORITIES[0])
    greatest.set_if_given(_PRIORITIES[1])


@call("cudaStreamSetAttribute")
def advise_stream(runtime: Runtime, stream: Ref, *_: Any) -> None:
    """They tune the cache and the scheduler, and change no result."""
    runtime.stream(stream)


def _uncaptured(runtime: Runtime, handle: int) -> int:
    """The driver's stream, for a call that no graph can hold."""
    if capture := runtime.captures.get(stream := runtime.stream(handle)):
        runtime.refuse_in_capture([capture])
    return stream


@call("cudaStreamSynchronize cudaStreamQuery")
def synchronize_stream(runtime: Runtime, handle: Ref) -> None:
    """A query always says that the work is done, and from then on the host knows it."""
    runtime.driver.synchronize_stream(_uncaptured(runtime, handle))
    runtime.waited()


@call("cudaEventCreate cudaEventCreateWithFlags")
def create_event(runtime: Runtime, result: Ref, flags: int = 0) -> None:
    result.set(runtime.events.add(Event(runtime.driver.create_event(), not flags & _DISABLE_TIMING)))


@call("cudaEventDestroy")
def destroy_event(runtime: Runtime, event: Ref) -> None:
    runtime.driver.destroy(runtime.events.take(event).handle)


@call("cudaEventRecord cudaEventRecordWithFlags")
def record_event(runtime: Runtime, handle: Ref, stream: Ref, is_external: int = 0) -> None:
    event, queue = runtime.events[handle], runtime.stream(stream)
    capture = None if is_external else runtime.captures.get(queue)
    event.captured = (capture, capture.tails[queue]) if capture else None
    if not capture:
        runtime.enqueue(stream, "EventRecord", functools.partial(runtime.driver.record_event, event.handle))


@call("cudaStreamWaitEvent")
def wait_for_event(runtime: Runtime, stream: Ref, handle: Ref, _: int) -> None:
    """By an event of a capture, a stream joins that capture."""
    event, queue = runtime.events[handle], runtime.stream(stream)
    if not event.captured or event.captured[0] not in runtime.captures.values():
        runtime.enqueue(stream, "WaitEvent", lambda queue: runtime.driver.wait_for_event(queue, event.handle))
        return
    capture, nodes = event.captured
    require(queue, "The default stream cannot be captured.", "cudaErrorStreamCaptureImplicit")
    require(
        runtime.captures.setdefault(queue, capture) is capture,
        "That joins two captures.",
        "cudaErrorStreamCaptureMerge",
    )
    capture.tails[queue] = list(dict.fromkeys([*capture.tails.get(queue, ()), *nodes]))


@call("cudaEventSynchronize cudaEventQuery")
def synchronize_event(runtime: Runtime, handle: Ref) -> None:
    require(not runtime.events[handle].captured, "It was recorded in a capture.", "cudaErrorCapturedEvent")
    runtime.driver.synchronize_event(runtime.events[handle].handle)
    runtime.waited()


@call("cudaEventElapsedTime")
def time_between(runtime: Runtime, milliseconds: Ref, *handles: Ref) -> None:
    start, end = (runtime.events[handle] for handle in handles)
    require(start.is_timed and end.is_timed, "An event was made without timing.", "cudaErrorInvalidResourceHandle")
    milliseconds.set(1000 * runtime.driver.seconds_between(start.handle, end.handle))
    runtime.note(_MODELLED)


def calling_back(runtime: Runtime, function: int, *arguments: int) -> Action:
    """It may tell any thread that the stream's work is done, so from then on the host knows it."""

    def call_back(stream: int) -> None:
        runtime.driver.synchronize_stream(stream)
        runtime.host.apply_guards()
        runtime.is_in_callback = True
        runtime.link.order(Verb.CALL, function, *arguments)
        runtime.is_in_callback = False

    require(function, "It needs a function.")
    return call_back


@call("cudaLaunchHostFunc")
def launch_on_the_host(runtime: Runtime, stream: Ref, function: Ref, data: Ref) -> None:
    runtime.enqueue(stream, "Host", calling_back(runtime, function, data))


@call("cudaStreamAddCallback")
def add_callback(runtime: Runtime, stream: Ref, function: Ref, data: Ref, _: int) -> None:
    """Unlike a host function, it is called after a fault too."""
    queue, status = _uncaptured(runtime, stream), runtime.values.number(runtime.fault or "cudaSuccess")
    calling_back(runtime, function, stream, status, data)(queue)
