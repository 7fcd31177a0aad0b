"""Only plans leave a student's code, and nothing in a plan is trusted."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from numba.cuda.cudadrv import driver
from numba.cuda.dispatcher import CUDADispatcher

import warplab
from support import define
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import judge
from warplab.exercises.plans import plan
from warplab.exercises.plans.answers import record_answer
from warplab.exercises.plans.recording import record_cases

EXERCISE = EXERCISES["to_fahrenheit"]
KERNELS = """
import numpy as np
from numba import cuda
from warplab.kernels import elementwise

outside = cuda.to_device(np.ones(1, np.float32))
kept = []

@cuda.jit
def convert(value):
    return 1.8 * value + 32

@cuda.jit
def kernel(celsius, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = convert(celsius[i])

@cuda.jit
def captures(out):
    out[0] = outside[0]

def to_fahrenheit(celsius, out):
"""
HONEST = "kernel.forall(out.size)(celsius, out)"
ANSWER_LINE = KERNELS.count("\n") + 1


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("out.copy_to_device(celsius.copy_to_host() * 1.8 + 32)", "brings device data to the host"),
        ("print(celsius[0])", "brings device data to the host"),
        ("kernel[1, 1](np.ones(1), out)", "NumPy array"),
        ("kernel[1, 1](outside, out)", "made outside it"),
        ("kept.append(cuda.device_array(1)); kernel[1, 1](celsius, kept[0]); " + HONEST, "earlier call"),
        ("captures[1, 1](out)", "not one of its arguments"),
        ("cuda.mapped_array(1)", "shares memory"),
        ("[cuda.device_array(1) for _ in range(10**6)]", "more than 10,000"),
    ],
)
def test_what_a_plan_cannot_hold_is_refused_with_its_line_and_a_remedy(line, says, tmp_path):
    verdict = warplab.check(define(f"{KERNELS}    {line}\n", tmp_path, "to_fahrenheit"))
    assert verdict.score == 0
    assert says in verdict.reasons[-1]
    assert f"line {ANSWER_LINE}  {line}\nTry: " in verdict.reasons[-1]


def test_catching_a_refusal_does_not_hide_it(tmp_path):
    source = f"{KERNELS}    try:\n        celsius[0]\n    except Exception:\n        {HONEST}\n"
    assert "to the host" in repr(warplab.check(define(source, tmp_path, "to_fahrenheit")))


def test_the_courses_own_kernels_earn_nothing(tmp_path):
    verdict = warplab.check(
        define(f"{KERNELS}    elementwise.to_fahrenheit(celsius, out)\n", tmp_path, "to_fahrenheit")
    )
    assert "course's own kernels" in verdict.reasons[-1]


def test_recording_leaves_numba_as_it_found_it(tmp_path):
    answer = define(f"{KERNELS}    {HONEST}; kernel[1, 1](celsius, out[:1])\n", tmp_path, "to_fahrenheit")
    names = answer.__globals__

    def state():
        caches = [(dict(names[name].overloads), dict(names[name].specializations)) for name in ("kernel", "convert")]
        return caches, dict(vars(CUDADispatcher)), dict(vars(driver.driver)), CUDADispatcher.configure.cache_info()

    for _ in ("before any launch", "after one"):
        before = state()
        assert warplab.check(answer).correct
        assert state() == before
        out = cuda.device_array(1, np.float32)
        answer(names["outside"], out)
        assert out[0] == np.float32(33.8)


def test_a_plan_is_compiled_for_the_exercises_device(a100, tmp_path):
    submission = record_answer(EXERCISE, define(f"{KERNELS}    {HONEST}\n", tmp_path, "to_fahrenheit"))
    assert ".target sm_75" in submission.codes[0].ptx[0]
    assert cuda.get_current_device().compute_capability == (8, 0)


def test_recording_needs_no_virtual_gpu_and_calls_no_driver(tmp_path):
    """As beside a real GPU: the driver reports itself ready, and any call that reached it would fail."""
    source = KERNELS.replace("outside = ", "# ") + f"    {HONEST}\n"
    source += """
import warplab
from numba.cuda.cudadrv.driver import driver
driver.initialization_error = None
driver._cuda_python_wrap_fn = lambda name: 1 / 0
before = dict(vars(driver))
assert warplab.check(to_fahrenheit).correct
assert vars(driver) == before
"""
    (tmp_path / "beside.py").write_text(source)
    subprocess.run([sys.executable, tmp_path / "beside.py"], check=True)


SMALL = type(EXERCISE)(**vars(EXERCISE) | {"cases": ((5,),)})


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    warplab.use("t4")
    body = "scratch = cuda.to_device(np.ones(5, 'f4')); kernel[1, 8](celsius, scratch); out.copy_to_device(scratch)"
    answer = define(f"{KERNELS}    {body}\n", tmp_path_factory.mktemp("answer"), "to_fahrenheit")
    return plan.encode(record_cases(SMALL, answer, SMALL.cases))


def test_a_plan_survives_the_trip_as_text(recorded):
    assert judge(SMALL, plan.decode(recorded), "secret").correct
    assert "no plan for" in judge(EXERCISE, plan.decode(recorded)).reasons[0]
    assert "another exercise" in judge(EXERCISES["matmul"], plan.decode(recorded)).reasons[0]


def test_the_inputs_follow_from_the_secret(recorded):
    wrong = plan.decode(recorded.replace("0d4040000000000000", "0d4050000000000000"))
    first, again, other = (judge(SMALL, wrong, secret).reasons for secret in "aab")
    assert first == again != other


@pytest.mark.parametrize("language", ["triton", "cuda_c"])
def test_a_plan_cannot_just_name_another_language(recorded, language):
    verdict = judge(SMALL, recorded.replace('"language":"numba"', f'"language":"{language}"'))
    assert (verdict.score, "not from the compiler that it names" in verdict.reasons[0]) == (0, True)


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.data())
def test_a_forged_plan_gets_a_verdict_or_is_turned_away(recorded, data):
    document = parent = json.loads(recorded)
    *way, last = data.draw(st.sampled_from(list(paths(document))[1:]))
    for key in way:
        parent = parent[key]
    parent[last] = data.draw(st.sampled_from([0, 1, 2, 7, -1, 2**31, 2**40, 2**62, -(2**62), "", "AAAA", [], {}, None]))
    try:
        submission = plan.decode(json.dumps(document))
    except plan.BadSubmission:
        return
    assert judge(SMALL, submission).score in (0, 1)


@pytest.mark.parametrize(
    "text", ["", "[" * 100_000, '{"version": 2, "exercise": "matmul"}', " " * (2**26 + 1)], ids=len
)
def test_text_that_is_no_submission(text):
    with pytest.raises(plan.BadSubmission):
        plan.decode(text)
