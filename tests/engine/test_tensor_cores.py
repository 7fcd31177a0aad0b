"""The fragments are laid out by the PTX ISA's tables, one formula per shape, and checked against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import warplab
from support import findings_of

pytestmark = pytest.mark.usefixtures("every_way")

GROUP, PLACE = np.divmod(np.arange(32)[:, None], 4)

# For each shape: the row and column of a lane's i-th element of A, then of B.
LAYOUTS = {
    "half.m16n8k8": (lambda i: (GROUP + 8 * (i >= 2), 2 * PLACE + i % 2), lambda i: (2 * PLACE + i, GROUP + 0 * i)),
    "half.m16n8k16": (
        lambda i: (GROUP + 8 * np.isin(i, (2, 3, 6, 7)), 2 * PLACE + i % 2 + 8 * (i >= 4)),
        lambda i: (2 * PLACE + i % 2 + 8 * (i >= 2), GROUP + 0 * i),
    ),
    "tf32.m16n8k8": (lambda i: (GROUP + 8 * (i % 2), PLACE + 4 * (i >= 2)), lambda i: (PLACE + 4 * i, GROUP + 0 * i)),
    "f64.m8n8k4": (lambda i: (GROUP + 0 * i, PLACE + i), lambda i: (PLACE + i, GROUP + 0 * i)),
    "byte.m8n8k16": (lambda i: (GROUP + 0 * i, 4 * PLACE + i), lambda i: (4 * PLACE + i, GROUP + 0 * i)),
    "byte.m16n8k32": (
        lambda i: (GROUP + 8 * (i // 4 % 2), 4 * PLACE + i % 4 + 16 * (i >= 8)),
        lambda i: (4 * PLACE + i % 4 + 16 * (i >= 4), GROUP + 0 * i),
    ),
}
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64}
DTYPES |= {"s8": np.int8, "s32": np.int32, "e4m3": ml_dtypes.float8_e4m3fn}


@pytest.mark.parametrize(
    ("layout", "element", "total"),
    [
        ("half.m16n8k8", "f16", "f32"),
        ("half.m16n8k16", "f16", "f16"),
        ("half.m16n8k16", "bf16", "f32"),
        ("tf32.m16n8k8", "tf32", "f32"),
        ("f64.m8n8k4", "f64", "f64"),
        ("byte.m8n8k16", "s8", "s32"),
        ("byte.m16n8k32", "s8", "s32"),
        ("byte.m16n8k32", "e4m3", "f32"),
    ],
)
def test_mma(l4, layout, element, total):
    shape = layout.partition(".")[2]
    m, k, random = int(shape[1 : shape.index("n")]), int(shape.partition("k")[2]), np.random.default_rng(0)
    a, b, c = (random.integers(-4, 5, size) for size in ((m, k), (k, 8), (m, 8)))
    in_c = GROUP + 8 * (np.arange(m // 4) >= 2), 2 * PLACE + np.arange(m // 4) % 2
    fragments = [
        a[LAYOUTS[layout][0](np.arange(m * k // 32))].astype(DTYPES[element]),
        b[LAYOUTS[layout][1](np.arange(k // 4))].astype(DTYPES[element]),
        c[in_c].astype(DTYPES[total]),
    ]
    size = 8 if element == "f64" else 4
    table = np.hstack([np.ascontiguousarray(fragment).view(f"u{size}") for fragment in fragments])
    ends = np.cumsum([fragment.nbytes // 32 // size for fragment in fragments])
    names = [f"{{{', '.join(f'%r{i}' for i in range(*span))}}}" for span in zip((0, *ends), ends, strict=False)]
    loads = " ".join(f"ld.global.b{8 * size} %r{i}, [%row+{size * i}];" for i in range(ends[2]))
    stores = " ".join(f"st.global.b{8 * size} [%row+{size * i}], %r{i};" for i in range(ends[1], ends[2]))
    kernel = warplab.ptx(f""".version 8.4\n.target sm_89\n.address_size 64
        .visible .entry k(.param .u64 table) {{
            .reg .b{8 * size} %r<16>; .reg .b64 %row; .reg .b32 %t;
            ld.param.u64 %row, [table]; mov.u32 %t, %tid.x; mad.wide.u32 %row, %t, {size * ends[2]}, %row; {loads}
            mma.sync.aligned.{shape}.row.col.{total}.{element}.{element}.{total} {names[2]}, {", ".join(names)};
            {stores}
        }}""")["k"]
    kernel[1, 32](table)
    np.testing.assert_array_equal(table[:, ends[1] :].copy().view(DTYPES[total]), (a @ b + c)[in_c])


PIPELINE = """
#include <cuda_fp16.h>
extern "C" __global__ void k(const half *a, const half *b, float *out) {
    __shared__ __align__(16) half left[16 * 16], right[16 * 8];
    int t = threadIdx.x;
    unsigned l = __cvta_generic_to_shared(left), r = __cvta_generic_to_shared(right), x[4], y[2];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(l + 16 * t), "l"(a + 8 * t));
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" :: "r"(r + 8 * t), "l"(b + 4 * t));
    asm volatile("cp.async.commit_group;");
    asm volatile("cp.async.wait_group PENDING;");
    __syncthreads();
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(l + t % 16 * 32 + t / 16 * 16));
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
        : "=r"(y[0]), "=r"(y[1]) : "r"(r + t * 16));
    float d[4] = {};
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    for (int i = 0; i < 4; i++) out[(t / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}"""


def operands():
    random = np.random.default_rng(1)
    a, b = (random.normal(size=shape).astype(np.float16) for shape in ((16, 16), (16, 8)))
    return a, b, np.zeros((16, 8), np.float32)


def test_a_tile_goes_from_global_memory_through_ldmatrix_to_mma(a100):
    a, b, out = operands()
    warplab.cuda_c(PIPELINE.replace("PENDING", "0"))["k"][1, 32](a, b, out)
    np.testing.assert_allclose(out, a.astype(np.float64) @ b, atol=1e-5)


def test_using_a_copy_that_is_still_in_flight_is_found(a100):
    (finding,) = findings_of(warplab.cuda_c(PIPELINE.replace("PENDING", "1"))["k"][1, 32], *operands())
    assert finding.kind == "uninitialized"
    assert "`right[" in finding.message
    assert "cp.async" in finding.message


def test_a_short_copy_fills_with_zeros_and_reads_no_further(a100):
    source = """extern "C" __global__ void k(const unsigned char *in, uint4 *out) {
        __shared__ uint4 box[17];
        int t = threadIdx.x;
        unsigned to = __cvta_generic_to_shared(box + t);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
            :: "r"(to), "l"(in + (t > 5 ? 0 : 16)), "r"(t) : "memory");
        out[t] = box[t];
    }"""
    data, out = np.arange(1, 22, dtype=np.uint8), np.zeros((17, 16), np.uint8)
    warplab.cuda_c(source)["k"][1, 17](data, out)
    np.testing.assert_array_equal(out, [np.pad(data[0 if t > 5 else 16 :][:t], (0, 16 - t)) for t in range(17)])
