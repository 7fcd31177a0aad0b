import numpy as np
import pytest

import warplab
from support import ptx_kernel

LANES = np.arange(32)
VALUES = (LANES * 37 + 11) % 23


def run(body, values=VALUES, declarations="", target=75, threads=32):
    """Each thread starts with its value in %r0, and ends with its result in %r1."""
    out = np.array(values, np.int32)
    kernel = ptx_kernel(f"ld.global.u32 %r0, [%own];\n{body}\nst.global.u32 [%own], %r1;", declarations, target)
    kernel[1, threads](out)
    return out


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("distance", [0, 3, 7])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffles_stay_in_their_segment(mode, distance, width):
    within = LANES % width
    wanted = {
        "up": within - distance,
        "down": within + distance,
        "bfly": within ^ distance,
        "idx": distance + 0 * within,
    }
    inside = (wanted[mode] >= 0) & (wanted[mode] < width)
    control = (32 - width) << 8 | (0 if mode == "up" else 31)
    result = run(f"shfl.sync.{mode}.b32 %r1|%p0, %r0, {distance}, {control}, -1; @!%p0 neg.s32 %r1, %r1;")
    np.testing.assert_array_equal(result, np.where(inside, VALUES[(LANES - within + wanted[mode]) % 32], -VALUES))


def test_a_shuffle_meets_its_twin_in_the_other_arm_of_a_branch():
    body = """setp.lt.u32 %p0, %t, 16; @%p0 bra low;
        add.u32 %r2, %r0, 100; shfl.sync.bfly.b32 %r1, %r2, 16, 31, -1; bra done;
    low: shfl.sync.bfly.b32 %r1, %r0, 16, 31, -1;
    done:"""
    np.testing.assert_array_equal(run(body), np.concatenate([VALUES[16:] + 100, VALUES[:16]]))


def mask_of(lanes):
    return np.uint32(sum(1 << lane for lane in np.flatnonzero(lanes).tolist())).view(np.int32)


def test_votes_count_only_their_members():
    halves = "setp.lt.u32 %p1, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p1; setp.gt.u32 %p0, %r0, 9;"
    expected = [mask_of((VALUES > 9) & (lane // 16 == LANES // 16)) for lane in LANES]
    np.testing.assert_array_equal(run(f"{halves} vote.sync.ballot.b32 %r1, %p0, %r2;"), expected)
    for mode, test, outcome in (("all", "%p1", LANES < 16), ("any", "!%p1", LANES >= 16), ("uni", "%p1", LANES >= 0)):
        result = run(f"{halves} vote.sync.{mode}.pred %p2, {test}, %r2; selp.u32 %r1, 1, 0, %p2;")
        np.testing.assert_array_equal(result, outcome)


def test_match():
    np.testing.assert_array_equal(run("match.any.sync.b32 %r1, %r0, -1;"), [mask_of(v == VALUES) for v in VALUES])
    assert (run("match.all.sync.b32 %r1|%p0, %r0, -1;") == 0).all()
    assert (run("match.all.sync.b32 %r1|%p0, %r0, -1;", [5] * 32) == -1).all()


@pytest.mark.parametrize(
    ("opcode", "reduce"), [("add.s32", np.add), ("min.s32", np.minimum), ("xor.b32", np.bitwise_xor)]
)
def test_reductions_leave_out_exited_lanes(a100, opcode, reduce):
    result = run(f"setp.ge.u32 %p0, %t, 21; @%p0 exit; redux.sync.{opcode} %r1, %r0, -1;", VALUES - 7, target=80)
    assert (result[:21] == reduce.reduce(VALUES[:21] - 7)).all()


def test_lanes_reconverge_after_a_branch_whose_arm_lies_after_the_join():
    body = """setp.lt.u32 %p0, %t, 5; @%p0 bra far;
    join: activemask.b32 %r1; bra end;
    far: activemask.b32 %r2; bra join;
    end: @%p0 xor.b32 %r1, %r1, %r2;"""
    np.testing.assert_array_equal(run(body), np.where(LANES < 5, ~0b11111, -1))


def test_lanes_that_continue_early_wait_for_the_others():
    body = """mov.u32 %r1, -1; mov.u32 %r3, 0;
    top: activemask.b32 %r2; and.b32 %r1, %r1, %r2; add.u32 %r3, %r3, 1;
        setp.gt.u32 %p1, %r3, 4; @%p1 bra end;
        setp.lt.u32 %p0, %t, 9; @%p0 bra top;
        add.u32 %r0, %r0, 1; bra top;
    end:"""
    assert (run(body) == -1).all()


def test_barrier_reductions():
    values = np.arange(100) % 3
    test = "setp.ne.u32 %p0, %r0, 0;"
    assert (run(f"{test} bar.red.popc.u32 %r1, 0, %p0;", values, threads=100) == 66).all()
    for mode, predicate, expected in (("and", "%p0", 0), ("or", "!%p0", 1)):
        body = f"{test} bar.red.{mode}.pred %p1, 0, {predicate}; selp.u32 %r1, 1, 0, %p1;"
        assert (run(body, values, threads=100) == expected).all()


def test_named_barriers_pair_a_producer_with_a_consumer():
    body = """mov.u32 %r1, 0; mov.u32 %r2, box; and.b32 %r3, %t, 31; mad.lo.u32 %r2, %r3, 4, %r2;
        shr.u32 %r4, %t, 5; setp.eq.u32 %p0, %r4, 2; setp.eq.u32 %p1, %r4, 0;
        @%p0 st.shared.u32 [%r2], %r0; @%p0 bar.arrive 3, 64;
        @%p1 bar.sync 3, 64; @%p1 ld.shared.u32 %r1, [%r2];"""
    result = run(body, np.arange(96), ".shared .align 4 .b8 box[128];", threads=96)
    np.testing.assert_array_equal(result[:32], np.arange(64, 96))


def test_branch_by_index():
    body = """rem.u32 %r2, %t, 3;
    targets: .branchtargets a, b, c;
        brx.idx %r2, targets;
    a: mov.u32 %r1, 10; bra end;
    b: mov.u32 %r1, 20; bra end;
    c: mov.u32 %r1, 30;
    end:"""
    np.testing.assert_array_equal(run(body), 10 + 10 * (LANES % 3))


def test_special_registers():
    source = """extern "C" __global__ void k(int *out) {
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        unsigned lane, below;
        asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt;" : "=r"(lane), "=r"(below));
        long long before = clock64();
        bool consistent = lane == thread % warpSize && __popc(below) == lane;
        out[block * 105 + thread] = consistent && clock64() > before ? block * 105 + thread : -1;
    }"""
    out = np.zeros(24 * 105, np.int32)
    warplab.cuda_c(source)["k"][(2, 3, 4), (5, 7, 3)](out)
    np.testing.assert_array_equal(out, np.arange(out.size))
