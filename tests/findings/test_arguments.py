"""A bare pointer carries neither strides nor a structure's layout."""

import numpy as np
import pytest
import triton
import triton.language as tl

import warplab
from support import findings_of

MATRIX = np.arange(24, dtype=np.float32).reshape(4, 6)
C_KERNELS = """
__global__ void sized(const float *x, float *out, int rows, int cols) {}
__global__ void strided(const float *x, float *out, int rows, int ldx) {}
struct Body { char kind; double mass; float x, y; };
__global__ void bodies(const Body *all) {}
__global__ void body(Body one) {}
__global__ void raw(const void *all) {}
"""
MEMBERS = [("kind", "i1"), ("mass", "f8"), ("x", "f4"), ("y", "f4")]


@triton.jit
def sized(x, out, rows, cols):
    pass


@triton.jit
def strided(x, out, rows, stride_x: tl.constexpr):
    pass


def verdicts(findings):
    return [(finding.kind, finding.severity) for finding in findings]


@pytest.mark.parametrize("language", ["cuda_c", "triton"])
@pytest.mark.parametrize(
    ("kernel", "view", "out", "numbers", "says"),
    [
        ("sized", lambda x: x, MATRIX, (4, 6), None),
        ("sized", lambda x: x[1:3], MATRIX, (2, 6), None),
        ("sized", lambda x: x[1:2, :3], MATRIX, (1, 3), None),
        ("sized", lambda x: x[:, :3], MATRIX, (4, 3), "a strided view"),
        ("sized", lambda x: x[:, 2], MATRIX, (4, 1), "strides are (6,)"),
        ("strided", lambda x: x[:, :3], MATRIX, (4, 6), None),
        ("sized", "transposed", MATRIX, (6, 4), "`x` is transposed"),
        ("strided", "transposed", MATRIX, (6, 6), None),
        ("strided", "transposed", MATRIX, (4, 4), "`x` is transposed"),
        ("sized", "transposed", MATRIX.T, (6, 4), None),
    ],
)
def test_strides_that_the_kernel_cannot_know(language, kernel, view, out, numbers, says):
    x = warplab.to_device(MATRIX.T) if view == "transposed" else view(warplab.to_device(MATRIX))
    launch = warplab.cuda_c(C_KERNELS)[kernel][1, 1] if language == "cuda_c" else globals()[kernel][(1,)]
    findings = findings_of(launch, x, out, *numbers)
    assert verdicts(findings) == [("wrong_argument", "advice")] * bool(says)
    assert all(says in finding.message for finding in findings)


@pytest.mark.parametrize("by_value", [False, True])
@pytest.mark.parametrize(
    ("dtype", "severity", "says"),
    [
        (np.dtype(MEMBERS, align=True), None, ""),
        (np.dtype([("class", "i1"), ("m", "f8"), ("place", "f4", 2)], align=True), None, ""),
        (np.dtype(MEMBERS), "error", "align=True"),
        (np.dtype([*MEMBERS[:2], *MEMBERS[:1:-1]], align=True), "advice", "`y` starts at byte 16 in NumPy, and at 20"),
    ],
    ids=["the same", "other names", "packed", "swapped"],
)
def test_a_structure_is_compared_with_the_compilers(dtype, severity, says, by_value):
    module, array = warplab.cuda_c(C_KERNELS), np.zeros(3, dtype)
    findings = findings_of(module["body"][1, 1], array[0]) if by_value else findings_of(module["bodies"][1, 1], array)
    assert verdicts(findings) == [("wrong_argument", severity)] * bool(severity)
    assert all(says in finding.message for finding in findings)


def test_any_structure_may_go_to_a_pointer_without_a_type():
    assert findings_of(warplab.cuda_c(C_KERNELS)["raw"][1, 1], np.zeros(3, MEMBERS)) == []
