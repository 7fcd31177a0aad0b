"""What a finding advises, done as it is written, must end it and cause no other."""

import itertools
import re
import textwrap

import numpy as np
import pytest

import warplab
from support import define, findings_of

HEAD = """from numba import cuda, int32
@cuda.jit
def put(tile, t, value):
    tile[t] = value
@cuda.jit
def kernel(x, out):
    tile, t, total = cuda.shared.array(64, int32), cuda.threadIdx.x, 0
    tile[t] = 0
    cuda.syncthreads()
"""
WRITES = {
    "plain": "tile[t] = x[t] + turn",
    "guarded": "if t < 40:\n    tile[t] = x[t] + turn",
    "shared out": "for at in range(t, x.size - 9, 64):\n    tile[at] = x[at] + turn",
    "in a function": "put(tile, t, x[t] + turn)",
}
READS = {"plain": "total += tile[63 - t]", "guarded": "if t % 2:\n    total += tile[63 - t]"}
AROUND = {
    "nothing": "turn = 1\n{}",
    "a loop": "for turn in range(x.size // 16):\n{}",
    "an unrolled loop": "for turn in range(3):\n{}",
    "a branch of the whole block": "turn = 1\nif x.size > 3:\n{}",
}
BARRIER = "cuda.syncthreads()"


def run(lines, folder, threads=64):
    x = np.arange(64, dtype=np.int32)
    return findings_of(define("\n".join(lines), folder, "kernel")[1, threads], x, x.copy())


def depth(line):
    return len(line) - len(line.lstrip())


def with_barriers(lines, remedy):
    """Reads the remedy as a student would, and puts each barrier as close to the mistake as its words allow."""
    lines, between = list(lines), re.match(rf"{re.escape(BARRIER)} between lines (\d+) and (\d+)", remedy)
    if "last step of the loop" in remedy:
        loop = next(at for at, line in enumerate(lines) if "for turn" in line)
        end = next(at for at in range(loop + 1, len(lines)) if depth(lines[at]) <= depth(lines[loop]))
        lines.insert(end, " " * depth(lines[loop + 1]) + BARRIER)
    else:
        assert between, remedy
    if between:
        first, last = map(int, between.groups())
        outside = [int(line) for line in re.findall(r"(?:branch|loop) on line (\d+)", remedy)]
        holder = min((line for line in outside if line <= first), default=first)
        assert holder <= first < last
        lines.insert(first, " " * depth(lines[holder - 1]) + BARRIER)
    return lines


def shapes():
    for number, (write, read, around, reads_first) in enumerate(itertools.product(WRITES, READS, AROUND, (0, 1))):
        marks = [pytest.mark.slow] * (number % 7 > 0)
        yield pytest.param(write, read, around, reads_first, marks=marks)


@pytest.mark.parametrize(("write", "read", "around", "reads_first"), list(shapes()))
def test_a_barrier_put_where_it_is_advised(write, read, around, reads_first, tmp_path):
    steps = "\n".join((WRITES[write], READS[read])[:: -1 if reads_first else 1])
    body = AROUND[around].format(steps if around == "nothing" else textwrap.indent(steps, "    "))
    lines = (HEAD + textwrap.indent(f"{body}\nout[t] = total", "    ")).split("\n")
    first, *_ = run(lines, tmp_path)
    assert first.kind == "race"
    assert ("last step of the loop" in first.remedy) == ("loop" in around)
    assert [finding.message for finding in run(with_barriers(lines, first.remedy), tmp_path)] == []


# The body, the words of its remedy, and the body once they are followed.
IN_NUMBA = {
    "a second barrier": (
        "for turn in range(x.size):\n    tile[t] = turn\n    SYNC\n    total += tile[63 - t]\nout[t] = total",
        "as the last step of the loop",
        "for turn in range(x.size):\n    tile[t] = turn\n    SYNC\n    total += tile[63 - t]\n    SYNC\nout[t] = total",
    ),
    "both under a guard": (
        "if t < 50:\n    tile[t] = x[t]\n    out[t] = tile[49 - t]",
        "end that branch",
        "if t < 50:\n    tile[t] = x[t]\nSYNC\nif t < 50:\n    out[t] = tile[49 - t]",
    ),
    "in the two arms": (
        "if t == 0:\n    tile[0] = x[9]\nelse:\n    out[t] = tile[0]",
        "end that branch",
        "if t == 0:\n    tile[0] = x[9]\nSYNC\nif t != 0:\n    out[t] = tile[0]",
    ),
    "after a return": (
        "if t >= 50:\n    return\ntile[t] = x[t]\nout[t] = tile[49 - t]",
        "end that branch",
        "if t < 50:\n    tile[t] = x[t]\nSYNC\nif t < 50:\n    out[t] = tile[49 - t]",
    ),
    "in an uneven loop": (
        "for at in range(t, 2 * x.size - 9, 64):\n    tile[t] = at\n    total += tile[63 - t]\nout[t] = total",
        "let every thread run every round",
        "for start in range(0, 2 * x.size - 9, 64):\n    if start + t < 119:\n        tile[t] = start + t\n    SYNC\n"
        "    if start + t < 119:\n        total += tile[63 - t]\n    SYNC\nout[t] = total",
    ),
    "a tree": (
        "half = x.size // 2\nwhile half:\n    if t < half:\n        tile[t] += tile[t + half] + 1\n    half //= 2",
        "between the rounds of the loop, outside the branch on line 12",
        "half = x.size // 2\nwhile half:\n    if t < half:\n        tile[t] += tile[t + half] + 1\n    SYNC\n"
        "    half //= 2",
    ),
    "a scan in place": (
        "for gap in range(1, x.size, 9):\n    if t >= gap:\n        tile[t] += tile[t - gap] + 1\n    SYNC",
        "test again after the barrier. So let all threads read into a variable, meet at cuda.syncthreads(), and only",
        "for gap in range(1, x.size, 9):\n    if t >= gap:\n        total = tile[t - gap]\n    SYNC\n"
        "    if t >= gap:\n        tile[t] += total + 1\n    SYNC",
    ),
    "a shift in place": (
        "tile[t] = tile[(t + 1) % 64] + t",
        "Try: let all threads read into a variable, meet at cuda.syncthreads(), and only then write.",
        "total = tile[(t + 1) % 64]\nSYNC\ntile[t] = total + t",
    ),
    "one warp's steps": (
        "if t < 32:\n    tile[t] += tile[t + 16] + 1\n    tile[t] += tile[t + 8]",
        "read into a variable, call cuda.syncwarp(), write, and call cuda.syncwarp() again",
        "if t < 32:\n    for gap in (16, 8):\n        total = tile[t + gap] + 1\n        cuda.syncwarp()\n"
        "        tile[t] += total\n        cuda.syncwarp()",
    ),
    "a lost update": ("out[t % 4] += 1", "cuda.atomic.add", "cuda.atomic.add(out, t % 4, 1)"),
    "a guarded barrier": (
        "if t < 9:\n    SYNC\nout[t] = 1",
        "move cuda.syncthreads() out of the branch",
        "SYNC\nout[t] = 1",
    ),
    "an early return": (
        "if t > 9:\n    return\nSYNC\nout[t] = 1",
        "keep every thread until the last barrier",
        "SYNC\nif t <= 9:\n    out[t] = 1",
    ),
    "a guarded shuffle": (
        "if t < 16:\n    total = cuda.shfl_xor_sync(-1, t, 1)\ncuda.syncwarp()\nout[t] = total",
        "move line 11 out of its branch",
        "other = cuda.shfl_xor_sync(-1, t, 1)\nif t < 16:\n    total = other\ncuda.syncwarp()\nout[t] = total",
    ),
    "a lane outside its mask": ("cuda.syncwarp(0xFF)", "name in the mask every lane", "cuda.syncwarp(0xFFFFFFFF)"),
    "no guard": ("out[t + 1] = 1", "guard this access", "if t + 1 < out.size:\n    out[t + 1] = 1"),
    "a guard with the wrong bound": (
        "if t + 1 <= out.size:\n    out[t + 1] = 1",
        "`if t + 1 <= out.size:`, lets this thread through. Make it test this very index, and against `out.shape[0]`",
        "if t + 1 < out.shape[0]:\n    out[t + 1] = 1",
    ),
    "a barrier that is not called": (
        "part = cuda.shared.array(64, int32)\npart[t] = t\ncuda.syncthreads\nout[t] = part[63 - t]",
        "`cuda.syncthreads` on line 12 has no brackets",
        "part = cuda.shared.array(64, int32)\npart[t] = t\nSYNC\nout[t] = part[63 - t]",
    ),
    "no lower guard": ("out[t] = x[t - 1]", "guard the lower edge", "if t > 0:\n    out[t] = x[t - 1]"),
    "an unset sum": (
        "part = cuda.shared.array(64, int32)\nout[t] = part[t] + 1",
        "give it a value first",
        "part = cuda.shared.array(64, int32)\npart[t] = 0\nout[t] = part[t] + 1",
    ),
}


@pytest.mark.parametrize("name", IN_NUMBA)
def test_in_numba(name, tmp_path):
    faulty, words, mended = (text.replace("SYNC", BARRIER) for text in IN_NUMBA[name])
    before, after = (run([HEAD + textwrap.indent(body, "    ")], tmp_path) for body in (faulty, mended))
    assert words in before[0].message
    assert ("loop" in before[0].remedy) <= bool(re.search("for |while ", faulty) or "uneven loop" in before[0].remedy)
    assert [finding.message for finding in after] == []


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("if (t <= 64) x[t] = 1;", "line 3, `if (t <= 64) x[t] = 1;`, lets this thread through"),
        ("if (t > 64) return;\nx[t] = 1;", "line 3, `if (t > 64) return;`, lets this thread through"),
        ("if (t < 64) x[t - 1] = 1;", "this very index, and against 0."),
        ("if (t % 2 == 0) x[t] = 1;", "guard this access"),
        (
            "__shared__ int s[96]; s[t] = t;\n__syncthreads;\nif (t < 64) x[t] = s[95 - t];",
            "write __syncthreads() there",
        ),
    ],
)
def test_a_wrong_guard_or_an_uncalled_barrier_in_c(body, says):
    kernel = warplab.cuda_c(f"__global__ void k(int *x) {{\nint t = threadIdx.x;\n{body}\n}}")["k"]
    assert says in findings_of(kernel[1, 96], np.zeros(64, np.int32))[0].remedy


COPY = "__pipeline_memcpy_async(tile + t, x + t, 4);"
WAIT = "__pipeline_commit(); __pipeline_wait_prior(0);"
IN_C = {
    "a copy that nobody waits for": (f"{COPY}\nout[t] = tile[t];", f"{COPY}\n{WAIT} out[t] = tile[t];"),
    "a barrier for a wait": (
        f"{COPY} __syncthreads();\nout[t] = tile[63 - t];",
        f"{COPY} __syncthreads();\n{WAIT} __syncthreads(); out[t] = tile[63 - t];",
    ),
    "a wait that comes too late": (
        f"{COPY} __syncthreads();\nout[t] = tile[63 - t];\n{WAIT}",
        f"{COPY} __syncthreads();\n{WAIT} __syncthreads(); out[t] = tile[63 - t];\n{WAIT}",
    ),
    "a wait after the barrier": (
        f"{COPY} __syncthreads(); {WAIT}\nout[t] = tile[63 - t];",
        f"{COPY} __syncthreads(); {WAIT}\n{WAIT} __syncthreads(); out[t] = tile[63 - t];",
    ),
}


def run_c(body, blocks=1):
    source = f"""#include <cuda_pipeline_primitives.h>
    __global__ void k(int *x, int *out) {{ __shared__ int tile[64]; int t = threadIdx.x; {body} }}"""
    return findings_of(warplab.cuda_c(source)["k"][blocks, 64], np.ones(64, np.int32), np.ones(64, np.int32))


@pytest.mark.parametrize("name", IN_C)
def test_waiting_for_a_copy(name, a100):
    before, after = map(run_c, IN_C[name])
    assert all(finding.remedy.startswith("before line 3, wait with cp.async.wait_all") for finding in before)
    assert (len(before), after) == (1, [])


def test_widening_an_atomics_scope():
    (finding,) = run_c("atomicAdd_block(x, 1);", blocks=3)
    assert "without _block" in finding.remedy
    assert run_c("atomicAdd(x, 1);", blocks=3) == run_c("atomicAdd_block(x + blockIdx.x, 1);", blocks=3) == []
