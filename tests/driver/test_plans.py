"""Streams, events and host arrays in plans: profiled, judged, forged, and measured on a GPU."""

import json

import numpy as np
import pytest
from numba import cuda

import warplab
from fakes.in_process import plugged_in
from warplab.driver.real.card import usable_card
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import Hardware, judge
from warplab.exercises.plans import measuring, plan
from warplab.exercises.plans.recording import record_cases
from warplab.kernels import all_reduce, elementwise, pipeline
from warplab.views.verdicts import as_text

N = 2**16
ONE_WAY = 4 * N / 6.2e9


def arrays(make):
    samples, out = make(N, np.float32), make(N, np.float32)
    samples[:] = 1
    return samples, out


def submission_of(name, launcher):
    exercise = EXERCISES[name]
    return record_cases(exercise, launcher, exercise.all_cases(grading=False), allow_library=True)


def test_pinned_pieces_overlap_and_pageable_ones_do_not():
    pinned, pageable = (
        warplab.profile(pipeline.softened, *arrays(make), transfers=True) for make in (cuda.pinned_array, np.empty)
    )
    kernels = pinned.to_pandas().seconds
    assert pageable.seconds == pytest.approx(2 * ONE_WAY + kernels.sum())
    assert kernels.min() > ONE_WAY / 8, "so the SMs are the busiest engine"
    assert pinned.seconds == pytest.approx(2 * ONE_WAY / 8 + kernels.sum())


def test_the_card_draws_a_row_for_each_stream_only_where_there_are_several():
    profile = warplab.profile(pipeline.softened, *arrays(cuda.pinned_array), transfers=True)
    rows = [line.split()[-1] for line in repr(profile).splitlines() if line.startswith("stream ")]
    starts = [row.index(">") for row in rows]
    assert (len(rows), starts) == (8, sorted(set(starts)))
    assert all(row.index(">") < row.index("K") < row.index("<") for row in rows)
    assert "<img" in profile._repr_html_()
    plain = warplab.profile(elementwise.to_fahrenheit, *arrays(np.empty))
    assert "<img" not in plain._repr_html_()
    assert "default  KKK" in repr(plain.timeline())
    assert profile.touches(launch=3, block=0).png


def test_without_transfers_a_pinned_argument_is_a_device_array_as_before():
    profile = warplab.profile(lambda x, out: out.copy_to_host(), *arrays(cuda.pinned_array))
    assert "pass transfers=True" in profile.problem


def test_a_profile_shows_a_race_between_copies_with_its_lines():
    def both_ways(samples, out):
        on_gpu = cuda.to_device(samples, stream=cuda.stream())
        on_gpu.copy_to_host(out, stream=cuda.stream())

    profile = warplab.profile(both_ways, *arrays(cuda.pinned_array), transfers=True)
    first = both_ways.__code__.co_firstlineno
    assert [f"line {line} " in profile.problem for line in (first + 1, first + 2)] == [True, True]
    assert "with errors" in repr(profile)


def test_a_plan_from_before_streams_gets_the_same_verdict():
    text = plan.encode(submission_of("to_fahrenheit", elementwise.to_fahrenheit))
    released = json.loads(text)
    for step in (step for recorded in released["plans"] for step in recorded["steps"]):
        del step["site"], step["stream"]
        assert set(step) == {"type", "code", "module", "geometry", "arguments"}
    verdicts = [judge(EXERCISES["to_fahrenheit"], given).as_json() for given in (text, json.dumps(released))]
    assert verdicts[0] == verdicts[1]
    assert verdicts[0]["score"] == 1


HOST, FAR = {"buffer": 0}, {"buffer": 0, "offset": 2**40}


@pytest.mark.parametrize(
    ("step", "says"),
    [
        ({"type": "Allocate", "size": 4, "gpu": 1}, "a GPU that does not exist"),
        ({"type": "Allocate", "size": 4, "gpu": -1}, "cannot be used"),
        ({"type": "Synchronize", "scope": "gpu", "stream": {"gpu": 7}}, "a GPU that does not exist"),
        ({"type": "EnablePeerAccess", "peer": 1}, "a GPU that does not exist"),
        ({"type": "Fill", "target": HOST, "byte": 0, "size": 4}, "without a copy"),
        ({"type": "Copy", "target": {"buffer": 1}, "source": HOST, "size": 4}, "without a copy"),
        ({"type": "Copy", "target": {"buffer": 2}, "source": FAR, "size": 4}, "past the end of a host array"),
        ({"type": "Copy", "target": {"buffer": 1, "offset": -4}, "source": {"buffer": 2}, "size": 4}, "past the end"),
    ],
)
def test_a_forged_step_is_refused(step, says):
    forged = {"sizes": [1], "steps": [{"type": "Allocate", "size": 4}, step]}
    verdict = judge(EXERCISES["softened"], json.dumps({"version": 1, "exercise": "softened", "plans": [forged]}))
    assert (verdict.score, says in as_text(verdict)) == (0, True), as_text(verdict)


def test_too_many_streams_are_refused_both_in_recording_and_in_a_forgery():
    def wasteful(samples, out):
        for _ in range(plan.MAX_STREAMS + 1):
            cuda.stream().synchronize()

    assert "more than 1,024 streams" in as_text(judge(EXERCISES["softened"], submission_of("softened", wasteful)))
    steps = [{"type": "Synchronize", "scope": "stream", "stream": {"handle": n}} for n in range(2000)]
    forged = {"version": 1, "exercise": "softened", "plans": [{"sizes": [1], "steps": steps}]}
    assert "too many streams" in as_text(judge(EXERCISES["softened"], json.dumps(forged)))


def test_a_ring_is_marked_above_a_gather_and_takes_about_what_its_links_do():
    gather, ring = (
        judge(EXERCISES["all_reduce"], submission_of("all_reduce", launcher))
        for launcher in (all_reduce.through_one, all_reduce.ring)
    )
    whole = 4 * 262_144 / 6.2e9
    assert (gather.score, ring.score) == (0.4, 1)
    assert 6 * whole < gather.seconds < 6.5 * whole
    assert 1.5 * whole < ring.seconds < 1.8 * whole


def test_a_gpu_is_given_the_same_streams_and_events(monkeypatch):
    monkeypatch.setattr(measuring, "RUNS", 1)
    with plugged_in() as fake:
        warplab.use()
        verdicts = [
            judge(EXERCISES[name], submission_of(name, launcher), hardware=Hardware(usable_card()))
            for name, launcher in (("emphasised", pipeline.emphasised), ("all_reduce", all_reduce.ring))
        ]
        assert verdicts[0].measured_seconds == pytest.approx(2 * verdicts[0].seconds, rel=0.01)
        assert "only work for one GPU is measured" in as_text(verdicts[1])
        assert fake.calls.count("cuStreamCreate") == fake.calls.count("cuStreamDestroy") == pipeline.PIECES
        assert fake.calls.count("cuMemHostRegister") == fake.calls.count("cuMemHostUnregister") == 2
        assert "has 1 of the 4 GPUs" in warplab.use(gpus=4)
