"""PTX's rarer operands and declarations. NVIDIA's assembler takes each of them, and says what the constants are."""

import numpy as np
import pytest

import warplab
from support import PTX_HEADER, ptx_kernel
from warplab.gpu.loading.program import load_program
from warplab.perf.resources import run_assembler
from warplab.ptx_reader.errors import PtxError
from warplab.ptx_reader.expressions import read_number
from warplab.ptx_reader.literals import literal_bits
from warplab.ptx_reader.tokens import Tokens
from warplab.ptx_reader.types import TYPES

INTEGERS = """
    1 < 2; -1 < 1; -1 < 1U; 2 <= 1; 3 >= 3; 2 > 1 > 0; 1 == 1 != 0; 1 + 2 * 3 - 4; (1 + 2) * 3; 7 - 2 - 1; - -3; +4
    -7 / 2; 7 / -2; -7 / 2U; 7 % 4; -7 % 4; 7 % -4; (-7 % -1) >> 1; 1 << 4 + 1; -16 >> 2; -16U >> 2; -16 >> 2U; 1 << 65
    ~0 >> 60; (.s64) ~0 >> 60; (.u64) -1 >> 60; !0; !7; !0 - 2 >> 1; 6 & 3 | 8 ^ 1; (-8 | 1) >> 1; 2 && 0 || 3; 0 || 0
    1 ? 2 : 3; 0 ? 2 : 1 ? 4 : 5; (1 ? -2 : 3U) >> 1; WARP_SZ * 2; 1 + WARP_SZ; 0b101 + 017 + 0x10; 1.5 < 2.5
    0x8000000000000000 >> 63; 0x7fffffffffffffff * 3
"""
FLOATS = "1.5 * 2.0 + .25; 1.0 / 3.0; -(2.0 - 1e-3); 0d3FF0000000000000 + 1.0; -0d4000000000000000"


def expressions(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(";")]


def machine_code(body, declarations=""):
    registers = ".reg .b64 %a, %v; .reg .b32 %t; ld.param.u64 %a, [out]; mov.u32 %t, %tid.x;"
    text = f"{PTX_HEADER}{declarations}.visible .entry k(.param .u64 out) {{ {registers} {body} st.u64 [%a], %v; }}"
    return run_assembler(text, 75).machine_code


@pytest.mark.parametrize(
    ("name", "expression"),
    [*(("u64", item) for item in expressions(INTEGERS)), *(("f64", item) for item in expressions(FLOATS))],
)
def test_a_constant_is_what_the_assembler_makes_of_it(name, expression):
    tokens = Tokens(expression)
    bits = literal_bits(read_number(tokens), TYPES[name], 1)
    assert tokens.peek().kind == "end"
    ours, other = (machine_code(f"mov.b64 %v, {value}U;") for value in (bits, bits ^ 1))
    assert machine_code(f"mov.{name} %v, {expression};") == ours != other


def test_an_index_counts_elements_for_the_assembler_too():
    table = ".global .u64 table[64];"
    assert machine_code("ld.global.u64 %v, table[3];", table) == machine_code("ld.global.u64 %v, [table+24];", table)


TABLE = ".global .u32 table[4] = {10, 11, 12, 13};"
TWICE = ".func (.reg .b32 y) twice(.reg .b32 x) { add.u32 y, x, x; ret; }"
BYTES = ", ".join(f"{0xFF << shift:#x}(generic(table) + 4)" for shift in range(0, 64, 8))

# What threads 0 and 1 leave in %r0.
CASES = {
    "a register plus a constant": ("add.u32 %r0, %t+3, %t+2*4;", "", [11, 13]),
    "a name plus a constant": ("mov.u64 %rd0, table+2*4; ld.global.u32 %r0, [%rd0+(1<2)*4];", TABLE, [13, 13]),
    "an element": ("ld.global.u32 %r0, table[4-2];", TABLE, [12, 12]),
    "an element by a register": ("ld.global.u32 %r0, table[%t+1];", TABLE, [11, 12]),
    "an element's address": ("mov.u64 %rd0, table[3]; ld.global.u32 %r0, [%rd0];", TABLE, [13, 13]),
    "a stored element": (".local .u32 own[2]; st.local.u32 own[%t], 9; ld.local.u32 %r0, own[%t];", "", [9, 9]),
    "a wide register in a narrow store": (
        "mov.b64 %rd0, 0x1ffffff05; st.global.u32 [%own], 0; st.global.u8 [%own], %rd0; ld.global.u32 %r0, [%own];",
        "",
        [5, 5],
    ),
    "a wide register in a float's store": (
        "mov.b64 %rd0, 0x100000005; st.global.f32 [%own], %rd0; ld.global.u32 %r0, [%own];",
        "",
        [5, 5],
    ),
    "128 bits": (
        ".reg .b128 %q<2>; .local .b128 box; mov.b128 %q0, {1, 0x500000004}; st.local.b128 [box], %q0;"
        "ld.local.b128 %q1, [box]; mov.b128 {%rd0, %rd1}, %q1; mov.b64 {_, %r0}, %rd1;",
        "",
        [5, 5],
    ),
    "128 bits for a narrow value": (
        ".reg .b128 %q; .local .b32 box; mov.b128 %q, {-3, 7}; st.local.u8 [box], %q; ld.local.s8 %q, [box];"
        "mov.b128 {%r1, %r2, %r3, %r4}, %q; add.s32 %r0, %r1, %r3;",
        "",
        [-4, -4],
    ),
    "numbered vectors": (".reg .v2 .b32 %v<3>; mov.v2.b32 %v2, {7, %t}; add.u32 %r0, %v2.r, %v2.y;", "", [7, 8]),
    "numbered variables": (".local .u32 box<3>; st.local.u32 [box2], 4; ld.local.u32 %r0, [box2];", "", [4, 4]),
    "an alias": (
        "call (%r0), double, (%t);",
        f"{TWICE} .func (.reg .b32 y) double(.reg .b32 x); .alias double, twice;",
        [0, 2],
    ),
    "an address in bytes": (
        "ld.global.u64 %rd0, [packed]; ld.u32 %r0, [%rd0];",
        f"{TABLE} .global .align 8 .u8 packed[8] = {{{BYTES}}};",
        [11, 11],
    ),
    "a masked constant": ("ld.global.u8 %r0, [high];", ".global .u8 high[1] = {0xFF00(1000 + 546)};", [6, 6]),
    "a special vector": ("mov.v4.u32 {%r1, %r2, %r3, %r4}, %ntid; mad.lo.u32 %r0, %r1, %r2, %r4;", "", [2, 2]),
    "a colour for an axis": ("mov.u32 %r0, %tid.r;", "", [0, 1]),
    "a table with a predicate": (
        "setp.eq.u32 %p1, %t, 9; lop3.or.b32 _|%p0, %t, 1, 1, 0x80, %p1; selp.u32 %r0, 5, 6, %p0;",
        "",
        [6, 5],
    ),
    "a line marker": ('\n#line 7 "other.cu"\nmov.u32 %r0, 3;', "", [3, 3]),
    "the clock's upper half": ("mov.u32 %r1, %clock_hi; mov.u32 %r2, %envreg7; or.b32 %r0, %r1, %r2;", "", [0, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs(name):
    (body, declarations, expected), out = CASES[name], np.full(2, -1, np.int32)
    ptx_kernel(f"{body} st.global.u32 [%own], %r0;", declarations)[1, 2](out)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("expression", "says"),
    [("1 / 0", "divided by zero"), ("1.0 << 2", "floating-point"), ("(" * 9000, "nested"), ("-" * 9000, "nested")],
    ids=lambda value: value[:9],
)
def test_a_bad_constant_is_named(expression, says):
    with pytest.raises(PtxError, match=says):
        load_program((f"{PTX_HEADER}.entry k() {{ .reg .b64 %v; mov.b64 %v, {expression}; }}",), "k")


@pytest.mark.parametrize("device", ["t4", "a100"])
def test_a_tile_of_several_warps(device):
    warplab.use(device)
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int *x) {
    #if __CUDA_ARCH__ < 800
        __shared__ cg::block_tile_memory<128> memory;
        auto block = cg::this_thread_block(memory);
    #else
        auto block = cg::this_thread_block();
    #endif
        extern __shared__ int own[];
        auto tile = cg::tiled_partition<64>(block);
        own[threadIdx.x] = x[threadIdx.x];
        tile.sync();
        x[threadIdx.x] = cg::reduce(tile, own[threadIdx.x ^ 32], cg::plus<int>());
    }"""
    x = np.arange(128, dtype=np.int32)
    warplab.cuda_c(source)["k"][1, 128, 0, 512](x)
    assert x.tolist() == np.arange(128).reshape(2, 64).sum(axis=1).repeat(64).tolist()
