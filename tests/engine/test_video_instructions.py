"""Each expectation follows the PTX ISA's own description. NumPy judges CUDA's intrinsics that become them."""

import numpy as np
import pytest

import warplab
from engine.test_integer_instructions import clamp, compare, parts
from exact import signed


def merged(c, value, bits, position):
    return c & ~(2**bits - 1 << bits * position) | value % 2**bits << bits * position


def packed(values, bits):
    return sum(value % 2**bits << bits * position for position, value in enumerate(values))


CASES = {
    "vadd.s32.u32.s32.sat %d, %a, %b": lambda a, b, c: clamp(a + signed(b, 32), 32, True),
    "vsub.u32.s32.u32.sat %d, %a.b3, %b.h0": lambda a, b, c: max(0, parts(a, 8, True)[3] - b % 2**16),
    "vabsdiff.u32.u32.u32.add %d, %a, %b, %c": lambda a, b, c: abs(a - b) + c,
    "vmin.s32.s32.s32.max %d, %a, %b, %c": lambda a, b, c: max(min(signed(a, 32), signed(b, 32)), signed(c, 32)),
    "vmax.s32.u32.u32.sat %d.b2, %a.h1, %b.b0, %c": lambda a, b, c: merged(c, min(max(a >> 16, b % 256), 127), 8, 2),
    "vshl.u32.u32.u32.clamp.add %d, %a, %b, %c": lambda a, b, c: (a << min(b, 32)) + c,
    "vshr.u32.u32.u32.clamp.add %d, %a, %b, %c": lambda a, b, c: (a >> min(b, 32)) + c,
    "vshr.s32.s32.u32.wrap %d, %a, %b.h1": lambda a, b, c: signed(a, 32) >> (b >> 16) % 32,
    "vset.s32.u32.lt.add %d, %a, %b, %c": lambda a, b, c: (signed(a, 32) < b) + c,
    "vmad.u32.u32.u32.sat.shr15 %d, %a, %b, %c": lambda a, b, c: min(a * b + c >> 15, 2**32 - 1),
    "vmad.s32.s32.u32.sat %d, -%a.h0, %b, %c": lambda a, b, c: clamp(signed(c, 32) - signed(a, 16) * b, 32, True),
    "vmad.s32.s32.s32 %d, %a, %b, -%c": lambda a, b, c: a * b - c,
    "vmad.u32.u32.u32.po.shr7 %d, %a.b0, %b.b1, %c": lambda a, b, c: a % 256 * (b >> 8 & 255) + c + 1 >> 7,
    "vadd2.s32.s32.s32.sat %d, %a, %b, %c": lambda a, b, c: packed(
        (clamp(x + y, 16, True) for x, y in zip(parts(a, 16, True), parts(b, 16, True), strict=True)), 16
    ),
    "vsub2.u32.u32.u32 %d.h1, %a.h03, %b.h21, %c": lambda a, b, c: merged(c, a - b, 16, 1),
    "vavrg4.s32.s32.s32 %d.b0, %a, %b, %c": lambda a, b, c: merged(
        c, (total := signed(a, 8) + signed(b, 8)) + (total >= 0) >> 1, 8, 0
    ),
    "vabsdiff4.u32.u32.u32.add %d.b31, %a, %b, %c": lambda a, b, c: (
        c + sum(abs(parts(a, 8, False)[at] - parts(b, 8, False)[at]) for at in (1, 3))
    ),
    "vset4.u32.u32.ge %d, %a.b0123, %b, %c": lambda a, b, c: packed(
        (x >= y for x, y in zip(parts(a, 8, False)[::-1], parts(b, 8, False), strict=True)), 8
    ),
}


@pytest.mark.parametrize("text", CASES)
def test_instruction_at_its_edges(text, l4):
    compare(text, 32, ("u32",) * 3, CASES[text])


@pytest.mark.parametrize("device", ["t4", "a100"])
def test_cudas_intrinsics_on_bytes(device):
    warplab.use(device)
    source = """__global__ void k(const unsigned *a, const unsigned *b, unsigned *apart, unsigned *sum) {
        int t = threadIdx.x;
        apart[t] = __vabsdiffu4(a[t], b[t]);
        sum[t] = __vsadu4(a[t], b[t]);
    }"""
    a, b = np.random.default_rng(0).integers(0, 256, (2, 64, 4), np.uint8)
    apart, total = np.zeros((2, 64), np.uint32)
    warplab.cuda_c(source)["k"][1, 64](a.view(np.uint32), b.view(np.uint32), apart, total)
    expected = abs(a.astype(int) - b)
    assert (apart.view(np.uint8).tolist(), total.tolist()) == (expected.ravel().tolist(), expected.sum(axis=1).tolist())
