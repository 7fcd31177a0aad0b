"""Random programs of streams and events, held against a plain graph of the rules in CUDA's programming guide."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warplab.driver.calls import Driver
from warplab.driver.virtual.machine import VirtualMachine
from warplab.gpu.devices import DEVICES

T4, SIZE = DEVICES["t4"], 12
STREAMS = [(gpu, kind) for gpu in (0, 1) for kind in ("default", "first", "second", "non-blocking")]

streams, events = st.sampled_from(STREAMS), st.integers(0, 1)
spans = st.tuples(st.integers(0, SIZE - 3), st.integers(1, 3))
steps = st.one_of(
    st.tuples(st.sampled_from(["write", "read"]), streams, spans),
    st.tuples(st.sampled_from(["write", "read"]), streams, spans),
    st.tuples(st.just("record"), streams, events),
    st.tuples(st.just("wait"), streams, st.tuples(st.integers(0, 1), events)),
    st.tuples(st.sampled_from(["sync stream", "sync event", "sync gpu"]), streams, events),
)


def first_race_by_graph(program):
    before, recorded, host, queued = {}, {}, set(), []

    def comes_after(stream, earlier):
        kinds = {stream[1], earlier[1]}
        return stream == earlier or (stream[0] == earlier[0] and "default" in kinds and "non-blocking" not in kinds)

    def with_their_past(nodes):
        return set().union(*(before[node] | {node} for node in nodes if node is not None))

    for now, (action, stream, detail) in enumerate(program):
        in_line = [node for node in queued if comes_after(stream, program[node][1])]
        if action == "sync event":
            host |= with_their_past([recorded.get((stream[0], detail))])
        elif action == "sync gpu":
            host |= with_their_past(node for node in queued if program[node][1][0] == stream[0])
        elif action == "sync stream":
            host |= with_their_past(node for node in in_line if stream[1] == "default" or program[node][1] == stream)
        else:
            before[now] = host | with_their_past([*in_line, recorded.get(detail) if action == "wait" else None])
            if action == "record":
                recorded[stream[0], detail] = now
            for other, _, span in (program[node] for node in queued if node not in before[now]):
                both = {action, other}
                if both in ({"write"}, {"read", "write"}) and span[0] < sum(detail) and detail[0] < sum(span):
                    return now
            queued.append(now)
    return None


def first_race_by_driver(program):
    driver, found, handles, marks = Driver(VirtualMachine(T4, 2)), [], {}, {}
    driver.backend.race_listener, array = found.extend, driver.allocate(SIZE)
    for gpu, kind in STREAMS:
        with driver.on_gpu(gpu):
            handles[gpu, kind] = 0 if kind == "default" else driver.create_stream(kind != "non-blocking")
            marks |= {(gpu, number): driver.create_event() for number in (0, 1)}
    for now, (action, stream, detail) in enumerate(program):
        handle = handles[stream]
        with driver.on_gpu(stream[0]):
            match action:
                case "write":
                    driver.fill(array + detail[0], 1, detail[1], handle)
                case "read":
                    driver.copy(driver.allocate_pinned(detail[1]), array + detail[0], detail[1], handle)
                case "record":
                    driver.record_event(marks[stream[0], detail], handle)
                case "wait":
                    driver.wait_for_event(handle, marks[detail])
                case "sync stream":
                    driver.synchronize_stream(handle)
                case "sync event":
                    driver.synchronize_event(marks[stream[0], detail])
                case "sync gpu":
                    driver.synchronize()
        if found:
            return now
    return None


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=6, max_size=30))
def test_a_race_is_found_exactly_where_the_graph_has_one(program):
    """Each race is taken out in turn, so that what follows it is tried too."""
    while (race := first_race_by_graph(program)) is not None:
        assert first_race_by_driver(program) == race
        program = program[:race] + program[race + 1 :]
    assert first_race_by_driver(program) is None


@pytest.mark.parametrize(
    ("copies", "times"),
    [
        (["in", "out"], 1),
        (["in", "in"], 2),
        (["out", "out"], 2),
        (["in", "out", "in", "out"], 2),
        (["in, pageable", "out"], 2),
        (["out, pageable", "in"], 2),
        (["0 to 1", "1 to 2", "2 to 0"], 1),
        (["0 to 1", "0 to 2"], 2),
        (["1 to 0", "2 to 0"], 2),
    ],
)
def test_copies_overlap_as_far_as_there_are_engines(copies, times):
    driver, size = Driver(VirtualMachine(T4, 3)), 62_000

    def on(gpu):
        with driver.on_gpu(int(gpu)):
            return driver.allocate(size)

    for copy in copies:
        host = np.empty(size, np.uint8) if "pageable" in copy else driver.allocate_pinned(size)
        sides = (on(copy[-1]), on(copy[0])) if " to " in copy else (on(0), host) if "in" in copy else (host, on(0))
        driver.copy(*sides, size, driver.create_stream())
    assert driver.backend.finish() == pytest.approx(times * 10e-6)
