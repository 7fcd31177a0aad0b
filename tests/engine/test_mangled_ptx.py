"""PTX from a submission is untrusted. Mangled text gives an error with a line, or runs inside its own arrays."""

import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import PTX_HEADER
from warplab.gpu.devices import DEVICES
from warplab.gpu.execution import Execution, Settings
from warplab.gpu.launch import Geometry
from warplab.gpu.loading.program import load_program
from warplab.gpu.memory import Memory
from warplab.gpu.variables import Variables
from warplab.ptx_reader.errors import PtxError

SAMPLE = f"""{PTX_HEADER}
.const .align 4 .u32 table[2][2] = {{{{1, 2}}, {{3, 4}}}};
.global .u64 pointer = generic(table) + 4;
.shared .align 16 .b8 tile[256];
.extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 values);
.func (.param .b32 result) helper(.param .b32 value) {{
    .reg .b32 %r<3>;
    ld.param.b32 %r1, [value]; shl.b32 %r2, %r1, 1; st.param.b32 [result], %r2; ret;
}}
.visible .entry k(.param .u64 out) .maxntid 64, 1, 1 {{
    .local .align 8 .b8 depot[16];
    .reg .pred %p<3>; .reg .b16 %h<3>; .reg .b32 %r<9>; .reg .f32 %f<5>; .reg .b64 %rd<5>;
    .loc 1 7 0
    ld.param.u64 %rd1, [out]; mov.u32 %r1, %tid.x; mad.wide.u32 %rd2, %r1, 4, %rd1;
    mov.u32 %r2, tile; mad.lo.u32 %r3, %r1, 4, %r2; ld.const.u32 %r4, [table+4];
    st.shared.u32 [%r3], %r1; bar.sync 0; ld.shared.v2.f32 {{%f1, %f2}}, [tile];
again:
    fma.rn.f32 %f3, %f1, 0f3F800000, %f2; cvt.rn.f16.f32 %h1, %f3; mov.b32 %r5, {{%h1, %h1}};
    sub.s32 %r4, %r4, 1; setp.gt.s32 %p1|%p2, %r4, 0; @%p1 bra again;
    shfl.sync.bfly.b32 %r6, %r1, 1, 31, -1; vote.sync.ballot.b32 %r7, !%p1, -1;
    {{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r6; call.uni (b), helper, (a); ld.param.b32 %r8, [b]; }}
    st.local.u32 [depot+4], %r8; mov.u64 %rd3, depot; cvta.local.u64 %rd4, %rd3; ld.u32 %r8, [%rd4+4];
    cp.async.ca.shared.global [%r3], [%rd2], 4, %r1; cp.async.wait_all;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%r5, %r6}}, [%r2];
    mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {{%r5, %r6}}, {{%r5, %r6}}, {{%r7}}, {{%r7, %r7}};
    warplab.index.c {{%rd1}}, {{%rd2}}, 0;
    membar.gl; atom.global.add.u32 %r7, [%rd1], 1; selp.u32 %r8, %r8, %r7, %p2; st.global.u32 [%rd2], %r8;
    ret;
}}
.file 1 "sample.cu"
"""
PIECES = re.findall(r"\s+|%?\w+|.", SAMPLE)
POSITIONS = [position for position, piece in enumerate(PIECES) if not piece.isspace()]
ODD = ["-1", "0", "4294967296", "18446744073709551615", "1e999", "0d7FF0000000000000", "_", "\0", "é", '"', "/*", "v4"]
ODD += [
    "pred",
    "b8",
    "f64",
    "param",
    "vprintf",
    "%rd1",
    "%p1",
    "%ntid.x",
    "%clock",
    "k",
    "warplab.jump",
    "brx",
    "{}",
    "()",
]


def kin(piece):
    """Swapping like for like gets past the parser, to the loader and the machine."""
    return sorted({other for other in PIECES if other[0] == piece[0] or (other.isalnum() and piece.isalnum())})


@st.composite
def mangled(draw):
    pieces = list(PIECES)
    for position in draw(st.lists(st.sampled_from(POSITIONS), min_size=1, max_size=2)):
        pieces[position] = draw(st.sampled_from(kin(PIECES[position])) | st.sampled_from([*ODD, "", *"{}[](),;"]))
    return "".join(pieces)


def load_and_run(text):
    """Without ptxas, which would turn most of these away first."""
    program, memory = load_program((text,), "k"), Memory(2**26)
    neighbour, out = memory.allocate(256), memory.allocate(256)
    variables = Variables(memory, 0)
    if sum(variable.size for variable in program.variables) > 2**24 or program.static_shared_bytes > 2**16:
        return None
    variables.load(program.variables, program.function_addresses)
    arguments = out.to_bytes(8, "little").ljust(program.parameter_bytes, b"\0")
    geometry, limits = Geometry((2, 1, 1), (40, 1, 1)), Settings(resident_blocks=2, budget=5000)
    execution = Execution(program, geometry, arguments, memory, variables.addresses, DEVICES["a100"], limits)
    for _ in execution.run():
        pass
    assert (memory.read(neighbour, 256) == 255).all()
    return execution


def check(text):
    try:
        load_and_run(text)
    except PtxError as error:
        assert 1 <= error.line <= text.count("\n") + 1
        assert "PTX line" in str(error)


def test_the_sample_itself_runs_to_its_end():
    execution = load_and_run(SAMPLE)
    assert execution.stop is None
    assert execution.blocks_done == 2


QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@settings(QUICK, max_examples=400)
@given(mangled())
def test_mangled_text(text):
    check(text)


@pytest.mark.slow
@settings(QUICK, max_examples=6000)
@given(mangled())
def test_much_mangled_text(text):
    check(text)


@settings(QUICK, max_examples=100)
@given(st.integers(0, len(SAMPLE)), st.text(max_size=8))
def test_cut_short_or_with_anything_inserted(position, extra):
    check(SAMPLE[:position] + extra)
    check(SAMPLE[:position] + extra + SAMPLE[position:])


def entry(body):
    return f"{PTX_HEADER}.entry k(.param .u64 out) {{ .reg .b64 %rd<4000000000>; .reg .pred %p; {body} }}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (entry("{" * 5000), "nested"),
        (
            entry(
                "".join(f"a{n}: " + "mov.b64 %rd1, 0; " for n in range(99))
                + "".join(f"@%p bra a{n};" for n in range(98, -1, -1))
            ),
            "nested",
        ),
        (entry(".local .b8 big[1000000];"), "local memory"),
        (entry(".shared .b8 huge[99999999999];"), "limit"),
        (entry("".join(f"mov.b64 %rd{n}, 0;" for n in range(33000))), "registers"),
        (entry("ld.param.u64 %rd1, [out+8];"), "outside the kernel's parameters"),
        (entry("bra;"), "is not a label"),
        (entry("bra nowhere;"), "`nowhere` is not a label"),
        (entry("mov.b64 %rd1, missing;"), "`missing` is not declared"),
        (entry("add.wrongly.u64 %rd1, %rd1, 1;"), "`add.wrongly.u64`"),
        ("/* " * 100_000, "unexpected character"),
        (" " * (2**24 + 1), "16 MiB"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_limits_and_mistakes_are_named(text, reason):
    with pytest.raises(PtxError, match=reason):
        load_program((text,), "k")


@pytest.mark.parametrize("distance", [-(2**63), -(2**41), -4, 256, 2**32, 2**39, 2**47, 2**63 - 1])
def test_no_address_reaches_host_memory(distance):
    canary = np.zeros(4, np.uint32)
    body = f"ld.param.u64 %rd1, [out]; st.u32 [%rd1+{distance}], 1; st.global.u32 [{canary.ctypes.data}], 1;"
    load_and_run(entry(body))
    assert not canary.any()
