"""Each kernel is wrong when `faulty` is true, on the lines marked `here`. Its twin must stay silent."""

import math

import numpy as np
import pytest
from numba import cuda, float32, int32

import warplab
from support import findings_of, marked_lines
from warplab.runtime.errors import KernelAdvice, KernelError

pytestmark = pytest.mark.usefixtures("every_way")

CASES = {}


def case(kind, grid, block, *arrays, says=""):
    def register(make):
        CASES[make.__name__] = make, kind, (grid, block), arrays, says
        return make

    return register


def floats(*shape):
    return lambda: np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1


def zeros(*shape, dtype=np.int32):
    return lambda: np.zeros(shape, dtype)


def unset(*shape):
    return lambda: cuda.device_array(shape, np.float32)


@case("out_of_bounds", 2, 8, floats(13), says="`x[13]` in kernel, block 1")
def missing_guard(faulty):
    def kernel(x):
        i = cuda.grid(1)
        if faulty or i < x.size:
            x[i] = 0  # here

    return kernel


@case("out_of_bounds", 1, (5, 2), floats(4, 4), unset(2, 5), says="`x[0, 4]`")
def past_the_row_but_inside_the_array(faulty):
    def kernel(x, out):
        col, row = cuda.grid(2)
        out[row, col] = x[row, col if faulty else col % 4]  # here

    return kernel


@case("out_of_bounds", 1, 4, floats(5, 3), unset(4), says="its index on axis 1 must be from 0 to 2")
def past_the_end_of_the_last_row(faulty):
    def kernel(x, out):
        t = cuda.threadIdx.x
        col = t if faulty else t % 3
        out[t] = x[-1, col]  # here

    return kernel


@case("out_of_bounds", 1, 4, floats(4), says="`tile` has shape (4, 3)")
def shared_index(faulty):
    def kernel(x):
        tile, t = cuda.shared.array((4, 3), float32), cuda.threadIdx.x
        tile[0 if faulty else t, t if faulty else 0] = x[t]  # here

    return kernel


@case("out_of_bounds", 1, 4, floats(4), says="`own[3]`")
def local_index_in_a_device_function(faulty):
    @cuda.jit
    def put(own, at):
        own[at] = 1

    def kernel(x):
        own, t = cuda.local.array(3, float32), cuda.threadIdx.x
        put(own, t % 3)
        own[t if faulty else 0] = x[t]  # here
        x[t] = own[t % 3]

    return kernel


@case("out_of_bounds", 1, 8, zeros(2, 4), says="updates")
def atomic_index(faulty):
    def kernel(bins):
        cuda.atomic.add(bins, (0, cuda.threadIdx.x // (1 if faulty else 2)), 1)  # here

    return kernel


@case("out_of_bounds", 1, 4, lambda: cuda.to_device(np.zeros(10))[2:5], says="shape (3,)")
def past_a_slice_of_a_larger_array(faulty):
    def kernel(x):
        x[cuda.threadIdx.x % (4 if faulty else 3)] = 1  # here

    return kernel


@case("negative_index", 1, 8, floats(8), unset(8), says="`x[-1]`")
def left_edge_wraps(faulty):
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = x[-1] + (x[i - 1] if faulty or i > 0 else 0)  # here

    return kernel


@case("negative_index", 1, 8, floats(2, 8), unset(8))
def last_row_beside_a_conditional(faulty):
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = x[-1, i - 1 if faulty or i > 0 else 0]  # here

    return kernel


def rotation(distance):
    def make(faulty):
        def kernel(x):
            tile, t = cuda.shared.array(64, float32), cuda.threadIdx.x
            tile[t] = x[t]  # here
            if faulty and distance == 32:
                cuda.syncwarp()
            elif not faulty:
                cuda.syncthreads() if distance == 32 else cuda.syncwarp()
            x[t] = tile[t ^ distance]  # here

        return kernel

    return make


CASES["within_a_warp"] = rotation(1), "race", (1, 64), [floats(64)], "shared array `tile["
CASES["between_warps"] = rotation(32), "race", (1, 64), [floats(64)], "between lines"


@case("race", 1, 32, floats(32))
def half_warps_meet_apart(faulty):
    def kernel(x):
        tile, t = cuda.shared.array(32, float32), cuda.threadIdx.x
        tile[t] = x[t]  # here
        cuda.syncwarp(0xFFFF if t < 16 else 0xFFFF0000)
        x[t] = tile[t ^ (16 if faulty else 8)]  # here

    return kernel


@case("race", 1, 64, floats(3, 64), unset(64), says="next round")
def missing_second_barrier(faulty):
    def kernel(x, out):
        tile, t, total = cuda.shared.array(64, float32), cuda.threadIdx.x, float32(0)
        for row in range(x.shape[0]):
            tile[t] = x[row, t]  # here
            cuda.syncthreads()
            total += tile[63 - t]  # here
            if not faulty:
                cuda.syncthreads()
        out[t] = total

    return kernel


def neighbour_block(step):
    """With step 1 this run reads before the write, and with -1 after it."""

    def make(faulty):
        def kernel(x, out):
            b = cuda.blockIdx.x
            x[b] = -b  # here
            cuda.syncthreads()
            if 0 <= b + step < x.size:
                out[b] = x[b + step if faulty else b]  # here

        return kernel

    return make


for step in (1, -1):
    CASES[f"between_blocks_{step}"] = neighbour_block(step), "race", (2, 1), [floats(2), floats(2)], "two kernels"


@case("race", 1, 64, zeros(1))
def lost_update(faulty):
    def kernel(total):
        if faulty:
            total[0] += 1  # here
        else:
            cuda.atomic.add(total, 0, 1)

    return kernel


@case("race", 2, 64, zeros(1), says="either may come last")
def different_values_to_one_flag(faulty):
    def kernel(flag):
        flag[0] = cuda.threadIdx.x if faulty else 1  # here

    return kernel


@case("race", 3, 32, zeros(1))
def one_block_clears_the_total(faulty):
    def kernel(total):
        if faulty and cuda.grid(1) == 0:
            total[0] = 0  # here
        cuda.syncthreads()
        cuda.atomic.add(total, 0, 1)  # here

    return kernel


@case("race", 1, 64, zeros(64, dtype=np.uint8))
def neighbouring_bytes(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        x[t // 2 if faulty else t] = t  # here

    return kernel


@case("race", 1, 2, floats(2))
def a_byte_inside_a_word(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        x[t] = 9  # here
        x.view(np.uint8)[4 * (1 - t if faulty else t) + 2] = 3  # here

    return kernel


def lock(missing):
    def make(faulty):
        narrow = faulty and missing == "scope"
        acquires, releases = not faulty or missing != "acquire", not faulty or missing != "release"

        def kernel(mutex, total):
            while cuda.atomic.compare_and_swap(mutex, 0, 1) != 0:
                pass
            if acquires:
                cuda.threadfence_block() if narrow else cuda.threadfence()
            total[0] += 1  # here
            if releases:
                cuda.threadfence_block() if narrow else cuda.threadfence()
            cuda.atomic.exch(mutex, 0, 0)

        return kernel

    return make


for missing in ("acquire", "release", "scope"):
    CASES[f"lock_without_{missing}"] = lock(missing), "race", (3, 40), [zeros(1), zeros(1)], "threadfence"


@case("race", 5, 32, zeros(5), zeros(1), zeros(32))
def last_block_sums_the_others(faulty):
    def kernel(parts, done, out):
        is_last, t = cuda.shared.array(1, int32), cuda.threadIdx.x
        if t == 0:
            parts[cuda.blockIdx.x] = 7  # here
            if not faulty:
                cuda.threadfence()
            is_last[0] = cuda.atomic.add(done, 0, 1) == cuda.gridDim.x - 1
        cuda.syncthreads()
        if is_last[0]:
            out[t] = parts[t % 5]  # here

    return kernel


@case("race", 4, 32, zeros(128), zeros(128))
def missing_grid_sync(faulty):
    def kernel(x, out):
        grid, i = cuda.cg.this_grid(), cuda.grid(1)
        x[i] = i  # here
        if not faulty:
            grid.sync()
        out[i] = x[127 - i]  # here
        grid.sync()
        x[i] = 0

    return kernel


@case("uninitialized", 1, 8, floats(5), unset(1), says="shared array `part[")
def unfilled_shared_cells(faulty):
    def kernel(x, out):
        part, copy, t = cuda.shared.array(8, float32), cuda.shared.array(8, float32), cuda.threadIdx.x
        if t < x.size:
            part[t] = x[t]
        cuda.syncthreads()
        copy[t] = 2 * part[t]  # here
        cuda.syncthreads()
        if t == 0:
            total = float32(0)
            for k in range(8 if faulty else x.size):
                total += copy[k]
            out[0] = total  # here

    return kernel


def padding_through_the_math_library(dtype):
    def make(faulty):
        def kernel(x):
            tile, t = cuda.shared.array(32, dtype), cuda.threadIdx.x
            if t < 10:
                tile[t] = x[t] + 1
            cuda.syncwarp()
            tile[t] = math.sin(tile[t]) / math.log(tile[t])  # here
            cuda.syncwarp()
            if t < 10 + faulty:
                x[t] = tile[t]  # here

        return kernel

    return make


for dtype in (np.float32, np.float64):
    make = padding_through_the_math_library(dtype)
    CASES[f"padding_in_{dtype.__name__}"] = make, "uninitialized", (1, 32), [floats(32)], "`tile[10]`"


@case("uninitialized", 1, 1, floats(4))
def an_unset_value_loses_a_comparison(faulty):
    def kernel(x):
        part, best = cuda.shared.array(4, float32), float32(0)
        for i in range(3):
            part[i] = x[i]
        cuda.syncthreads()
        for i in range(x.size - 1 + faulty):
            if part[i] > best:  # here
                best = math.sin(x[i])
        x[0] = best  # here

    return kernel


@case("uninitialized", 1, 8, unset(8), says="array `out[0]`")
def adding_into_a_fresh_array(faulty):
    def kernel(out):
        i = cuda.grid(1)
        out[i] = i + (out[i] if faulty else 0)  # here

    return kernel


@case("uninitialized", 1, 8, zeros(1))
def histogram_never_cleared(faulty):
    def kernel(out):
        bins = cuda.shared.array(1, int32)
        if not faulty:
            bins[0] = 0
        cuda.syncthreads()
        cuda.atomic.add(bins, 0, 1)  # here
        cuda.syncthreads()
        out[0] = bins[0]

    return kernel


@case("uninitialized", 1, 32, floats(20), unset(1), says="had exited")
def shuffle_from_an_exited_lane(faulty):
    def kernel(x, out):
        t = cuda.threadIdx.x
        if faulty and t >= x.size:
            return
        total = x[t] if t < x.size else float32(0)
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)  # here
        if t == 0:
            out[0] = total  # here

    return kernel


@case("barrier_divergence", 1, 64, floats(64), says="goes past it")
def barrier_under_a_guard(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        if t < 40 or not faulty:
            cuda.syncthreads()  # here
        x[t] = t  # here

    return kernel


@case("barrier_divergence", 1, 64, floats(64))
def a_barrier_in_each_arm(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        if (t if faulty else cuda.blockIdx.x) < 32:
            for _ in range(x.size // 64):
                cuda.syncthreads()  # here
        else:
            x[t] = 1
            cuda.syncthreads()  # here

    return kernel


@case("barrier_divergence", 1, 32, floats(32), says="0x0000ffff")
def outside_its_own_mask(faulty):
    def kernel(x):
        if faulty or cuda.threadIdx.x < 16:
            cuda.syncwarp(0xFFFF)  # here

    return kernel


@case("exit_before_barrier", 1, 64, floats(40), says="Thread 40 has already returned")
def early_return(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        if faulty and t >= x.size:
            return
        cuda.syncthreads()  # here
        if t < x.size:
            x[t] = 0

    return kernel


@case("deadlock", 1, 32, floats(32))
def half_a_warp_waits_for_the_other(faulty):
    def kernel(x):
        if cuda.threadIdx.x < 16:
            cuda.syncwarp(0xFFFFFFFF if faulty else 0xFFFF)  # here
        cuda.syncthreads()  # here

    return kernel


@case("deadlock", 2, 2, zeros(1), says="spins")
def lock_never_released(faulty):
    def kernel(mutex):
        while cuda.atomic.compare_and_swap(mutex, 0, 1) != 0:  # here
            pass
        if not faulty:
            cuda.atomic.exch(mutex, 0, 0)

    return kernel


@case("deadlock", 1, 32, floats(32), says="out of its branch")
def shuffle_under_a_guard(faulty):
    def kernel(x):
        t = cuda.threadIdx.x
        value = x[t]
        if t < 16:
            value += cuda.shfl_down_sync(0xFFFFFFFF if faulty else 0xFFFF, value, 8 - t // 8 * 8)  # here
        x[t] = value + cuda.ballot_sync(0xFFFFFFFF, value > 3)  # here

    return kernel


@case("runaway", 1, 32, zeros(32), says="`i` stands still, or only comes back")
def loop_that_steps_over_its_end(faulty):
    def kernel(x):
        i = x[cuda.threadIdx.x] + 0
        while i != (7 if faulty else 8):  # here
            i = (i + 2) % 4 if faulty else i + 2  # here
        x[cuda.threadIdx.x] = i

    return kernel


@case("runaway", 2, 32, zeros(100), zeros(1), says="`at` stands still")
def stride_of_zero(faulty):
    def kernel(x, total):
        at, stride = cuda.grid(1), cuda.blockDim.x * (cuda.blockIdx.y if faulty else cuda.gridDim.x)
        while at < x.size:  # here
            cuda.atomic.add(total, 0, x[at] + 1)
            at += stride  # here

    return kernel


@case("runaway", 1, 32, zeros(100), zeros(1), says="`at` stands still")
def step_forgotten(faulty):
    def kernel(x, total):
        at = cuda.grid(1)
        while at < x.size:  # here
            cuda.atomic.add(total, 0, x[at] + 1)
            if not faulty:
                at += 32

    return kernel


@case("runaway", 1, 32, zeros(32), says="134,217,728 instructions")
def loop_that_runs_away_from_its_end(faulty):
    def kernel(x):
        i = x[cuda.threadIdx.x] + 5
        while i != 0:  # here
            i = i + (i > 0) * (3 if faulty else -1)  # here
        x[cuda.threadIdx.x] = i

    return kernel


@case("launch_shape", 2, 32, floats(48, 5), says="all within `x[0:48, 0]`")
def flat_launch(faulty):
    def kernel(x):
        row, col = cuda.grid(2)  # here
        if row < x.shape[0]:
            for at in range(col, col + 1 if faulty else x.shape[1], cuda.gridsize(2)[1]):
                x[row, at] = 0  # here

    return kernel


@case("launch_shape", 3, (4, 4), floats(12, 12), says="all within `x[0:4, 0:12]`")
def flat_grid_of_square_blocks(faulty):
    def kernel(x):
        col, row = cuda.grid(2)  # here
        for part in range(1 if faulty else 3):
            x[row + 4 * part, col] = 0  # here

    return kernel


def two_dynamic_arrays(faulty):
    def kernel(x):
        left, right, t = cuda.shared.array(0, float32), cuda.shared.array(0, int32), cuda.threadIdx.x
        start = 0 if faulty else 32
        left[t] = x[t]  # here
        right[start + t] = t  # here
        cuda.syncthreads()
        x[t] = left[31 - t] * right[start + 31 - t]  # here

    return kernel


def sized_in_elements(faulty):
    def kernel(x):
        tile, t = cuda.shared.array(0, float32), cuda.threadIdx.x
        if faulty or t < tile.size:
            tile[t] = x[t]  # here

    return kernel


CASES["two_dynamic_arrays"] = two_dynamic_arrays, "aliased_shared", (1, 32, 0, 256), [floats(32)], "`right[31]`"
CASES["sized_in_elements"] = sized_in_elements, "out_of_bounds", (1, 32, 0, 32), [floats(32)], "elements: 32 * 4"
CASES["given_no_size"] = sized_in_elements, "out_of_bounds", (1, 32), [floats(32)], "gives it 0 bytes"
CASES["sized_for_one_too_few"] = sized_in_elements, "out_of_bounds", (1, 33, 0, 128), [floats(33)], "guard this access"


@case("out_of_bounds", 1, 4, floats(8), says="overflows int32")
def index_that_wraps(faulty):
    def kernel(x):
        at = cuda.threadIdx.x * 1_200_000_000
        if (at := int32(at) if faulty else at) < x.size:
            x[at] = 0  # here

    return kernel


def launch(name, faulty):
    make, _, configuration, arrays, _ = CASES[name]
    kernel = cuda.jit(make(faulty))
    return kernel, findings_of(kernel[configuration], *(array() for array in arrays))


@pytest.mark.parametrize("name", CASES)
def test_the_mistake_is_found_at_its_lines(name):
    kernel, findings = launch(name, faulty=True)
    _, kind, _, _, says = CASES[name]
    assert {finding.kind for finding in findings} == {kind}
    assert says in findings[0].message
    if kind == "runaway":
        assert set(findings[0].lines) <= set(marked_lines(kernel))
    else:
        assert findings[0].lines == marked_lines(kernel)


@pytest.mark.parametrize("name", CASES)
def test_its_twin_is_silent(name):
    assert [finding.message for finding in launch(name, faulty=False)[1]] == []


def test_a_message_in_full():
    kernel, (finding,) = launch("missing_guard", faulty=True)
    assert finding.message == (
        "Out of bounds on `x[13]` in kernel, block 1\n"
        f"  line {marked_lines(kernel)[0]}  thread 5 writes   x[i] = 0  # here\n"
        "`x` has shape (13,), so its index must be from 0 to 12. 2 more like it.\n"
        "Try: guard this access, so that only threads whose index is inside the array make it."
    )


def test_a_large_launch_is_rehearsed_on_copies_too():
    @cuda.jit
    def shift(x):
        col, row = cuda.grid(2)
        if row < x.shape[0] - 1 and 0 < col <= x.shape[1]:
            x[row, col] += 1

    x = cuda.to_device(np.zeros((256, 250), np.int32))
    (finding,) = findings_of(shift[(16, 16), (16, 16)], x)
    assert "`x[0, 250]`" in finding.message
    assert x.copy_to_host().sum() == 255 * 250


def test_a_race_names_both_threads():
    _, (finding,) = launch("between_warps", faulty=True)
    assert "thread 0 reads" in finding.message
    assert "thread 32 writes" in finding.message


def test_a_plain_launch_raises_on_an_error_and_warns_of_advice():
    with pytest.raises(KernelError, match="Race on array `total"):
        cuda.jit(lost_update(True))[1, 64](zeros(1)())
    with pytest.warns(KernelAdvice, match="Negative index"):
        cuda.jit(left_edge_wraps(True))[1, 8](floats(8)(), floats(8)())


def test_with_checks_off_only_a_stray_address_raises():
    warplab.use("t4", checks=False)
    cuda.jit(lost_update(True))[1, 64](zeros(1)())
    with pytest.raises(KernelError, match=r"array `x\[13\]`"):
        cuda.jit(missing_guard(True))[2, 8](floats(13)())


def test_a_lock_gives_the_right_total():
    total = zeros(1)()
    cuda.jit(lock("")(False))[5, 96](zeros(1)(), total)
    assert total[0] == 480


STEP = 1


def test_a_global_that_changed_after_compiling(monkeypatch):
    @cuda.jit
    def step():
        return STEP

    @cuda.jit
    def advance(x):
        x[0] += step()

    assert findings_of(advance[1, 1], zeros(1)()) == []
    monkeypatch.setitem(globals(), "STEP", 10)
    (finding,) = findings_of(advance[1, 1], zeros(1)())
    assert (finding.kind, finding.severity) == ("stale_global", "advice")
    assert "`STEP` was 1, and is now 10" in finding.message


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([np.ones(4)], "float64"),
        ([np.ones((2, 2), np.float32)], "2d"),
        ([np.ones(4, np.float32), 3], "takes 1 arguments"),
        ([3], "int64"),
    ],
)
def test_arguments_that_do_not_fit_a_signature(arguments, says):
    @cuda.jit("void(float32[:])")
    def clear(x):
        x[0] = 0

    (finding,) = findings_of(clear[1, 1], *arguments)
    assert finding.kind == "wrong_argument"
    assert says in finding.message
    assert findings_of(clear[1, 1], np.ones(4, np.float32)) == []
