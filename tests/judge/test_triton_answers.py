"""Triton answers under `check` and `profile`."""

import dataclasses
import linecache

import numpy as np
from triton.runtime.autotuner import Autotuner

import warplab
from support import define, warplab_command
from warplab.exercises.catalog import EXERCISES
from warplab.exercises.judging.judge import judge
from warplab.exercises.plans.answers import record_answer
from warplab.views.verdicts import as_text

MATMUL = """
import triton
import triton.language as tl

TUNING = [triton.Config({"TILE": tile}) for tile in (16, 32)]

@triton.jit
def kernel(a, b, out, M, N, K, TILE: tl.constexpr):
    rows, cols = tl.program_id(1) * TILE + tl.arange(0, TILE), tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, 16):
        k = start + tl.arange(0, 16)
        left = tl.load(a + rows[:, None] * K + k[None, :], (rows[:, None] < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * N + cols[None, :], (k[:, None] < K) & (cols[None, :] < N), 0.0)
        total += tl.dot(left, right)
    tl.store(out + rows[:, None] * N + cols[None, :], total, (rows[:, None] < M) & (cols[None, :] < N))

tuned = triton.autotune(TUNING, ["M", "N", "K"])(kernel)

def matmul(a, b, out):
    (m, k), n = a.shape, b.stride(0)
    tuned[lambda meta: (triton.cdiv(n, meta["TILE"]), triton.cdiv(m, meta["TILE"]))](a, b, out, m, n, k)
"""
SMALL = dataclasses.replace(EXERCISES["matmul"], cases=((3, 5, 2), (17, 33, 9)), grading_cases=())


def verdict_on(source, folder, exercise=SMALL):
    return judge(exercise, record_answer(exercise, define(source, folder, "matmul")))


def test_an_answer_is_tuned_once_at_the_timed_shape_and_only_the_winner_is_in_its_plans(tmp_path, monkeypatch):
    trials, bench = [], Autotuner._bench
    monkeypatch.setattr(Autotuner, "_bench", lambda *given, **rest: trials.append(given[4:]) or bench(*given, **rest))
    answer = define(MATMUL, tmp_path, "matmul")
    submission = record_answer(SMALL, answer)
    assert trials == [(640, 512, 128)] * 2
    assert [len(plan.steps) for plan in submission.plans] == [1, 1, 1]
    assert {code.settings for code in submission.codes} == {"TILE=32, num_warps=4"}
    verdict = judge(SMALL, submission)
    assert verdict.score == 1
    assert "compiled for TILE=32" in as_text(verdict)
    assert (answer.__globals__["tuned"].cache, answer.__globals__["kernel"].device_caches) == ({}, {})


def test_what_the_notebook_has_tuned_does_not_reach_the_judge(tmp_path):
    answer = define(MATMUL, tmp_path, "matmul")
    tuner = answer.__globals__["tuned"]
    tuner.cache[(640, 512, 128, *["float32"] * 3)] = tuner.configs[0]
    assert {code.settings for code in record_answer(SMALL, answer).codes} == {"TILE=32, num_warps=4"}
    assert list(tuner.cache.values()) == [tuner.configs[0]]


def test_tuning_an_unguarded_accumulation_is_refused(tmp_path):
    adding = MATMUL.replace("tl.store", "tl.atomic_add").replace("    tuned[", "    out.zero_()\n    tuned[")
    refused = verdict_on(adding, tmp_path)
    assert refused.score == 0
    assert 'reset_to_zero=["out"]' in as_text(refused)
    assert verdict_on(adding.replace('"K"]', '"K"], restore_value=["out"]'), tmp_path).correct
    cleared_only_by_tuning = adding.replace('"K"]', '"K"], reset_to_zero=["out"]').replace("out.zero_()", "pass")
    plans = record_answer(SMALL, define(cleared_only_by_tuning, tmp_path, "matmul")).plans
    assert [len(plan.steps) for plan in plans] == [1, 1, 1]


def test_a_grid_that_ignores_the_tuner_is_named_beside_the_part_that_nobody_wrote(tmp_path):
    fixed = MATMUL.replace("lambda meta: ", "").replace('meta["TILE"]', "32")
    said = as_text(verdict_on(fixed, tmp_path))
    assert "never written at 9 of 153 places: within row 16 and columns 0 to 8" in said
    assert "stays the same while the autotuner changes its blocks" in said


def test_tf32_rounding_is_told_from_a_mistake(tmp_path):
    on_a100 = dataclasses.replace(SMALL, device="a100", speed=None)
    rounded = verdict_on(MATMUL, tmp_path, on_a100)
    assert not rounded.correct
    assert ("TF32 rounding" in as_text(rounded), "input_precision" in as_text(rounded)) == (True, True)
    assert "TF32" not in as_text(verdict_on(MATMUL.replace("total, (rows", "1.1 * total, (rows"), tmp_path, on_a100))
    assert verdict_on(MATMUL.replace("left, right", 'left, right, input_precision="ieee"'), tmp_path, on_a100).correct


def test_a_blank_kernel_is_not_attempted(tmp_path):
    verdict = verdict_on(MATMUL.replace("total += tl.dot(left, right)", "raise NotImplementedError()"), tmp_path)
    assert (verdict.outcome, verdict.reasons) == (
        "not attempted",
        ["Replace `raise NotImplementedError()` in kernel with your code."],
    )


def test_a_profile_speaks_of_programs_and_of_the_students_lines(tmp_path):
    arrays = (np.ones((40, 40), np.float32) for _ in range(3))
    profile = warplab.profile(define(MATMUL, tmp_path, "matmul"), *arrays)
    assert "programs of 4 warps" in repr(profile)
    assert "Which program touched" in repr(profile.touches("out"))
    lines = profile.lines()
    assert "tl.dot" in lines.source[lines.float32_operations.idxmax()]


def test_a_cached_build_quotes_the_file_that_is_running_now(tmp_path):
    for session in ("first", "second"):
        (folder := tmp_path / session).mkdir()
        arrays = (np.ones((8, 8), np.float32) for _ in range(3))
        lines = warplab.profile(define(MATMUL, folder, "matmul"), *arrays).lines()
        assert any("tl.dot" in source for source in lines.source)
        (folder / "answer_0.py").unlink()
        linecache.clearcache()


def test_it_is_judged_in_the_sandbox(tmp_path):
    body = "    at = tl.program_id(0) * 128 + tl.arange(0, 128)\n"
    body += "    tl.store(out + at, tl.load(x + at, at < n) * 1.8 + 32, at < n)\n"
    (tmp_path / "answer.py").write_text(
        f"import triton\nimport triton.language as tl\n@triton.jit\ndef kernel(x, out, n):\n{body}"
        "def to_fahrenheit(x, out):\n    kernel[(triton.cdiv(x.numel(), 128),)](x, out, x.numel())\n"
    )
    assert "full marks" in warplab_command("check", "to_fahrenheit", tmp_path / "answer.py").stdout


def test_tritons_interpreter_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    untuned = MATMUL.replace("for tile in (16, 32)", "for tile in (16,)")
    assert "TRITON_INTERPRET is set" in as_text(verdict_on(untuned, tmp_path))
