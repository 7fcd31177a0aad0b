# %% [markdown]
# # Tiled matrix multiplication
#
# After this lesson you can count a kernel's memory traffic, and cut it many times over by having the threads of
# a block share what they load. You need kernels, blocks and guards from
# [Your first kernel](../01_execution_model/01_first_kernel.ipynb). Allow about 90 minutes.

# %%
import matplotlib.pyplot as plt
import numpy as np
from numba import cuda, float32

import warplab

warplab.use()

# %% [markdown]
# ## One thread per result
#
# Matrix multiplication, or **GEMM**, is most of the work in a neural network. Each element of `out = a @ b` is
# a row of `a` times a column of `b`, so we give each element a thread.
#
# For a matrix it helps to arrange the threads in two dimensions. Blocks and grids may be given as `(x, y)`
# pairs, and `cuda.grid(2)` returns a thread's `x` and `y` in the whole grid. The sum starts as `float32(0)`,
# since a bare `0.0` is a float64, which most GPUs compute far more slowly.


# %%
@cuda.jit
def naive_kernel(a, b, out):
    row, col = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


def blocks_for(length, threads):
    return (length + threads - 1) // threads


def naive(a, b, out):
    rows, cols = out.shape
    naive_kernel[(blocks_for(rows, 16), blocks_for(cols, 16)), (16, 16)](a, b, out)


n = 256
a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
out = cuda.device_array((n, n), dtype=np.float32)
naive(cuda.to_device(a), cuda.to_device(b), out)

print("matches NumPy:", np.allclose(out.copy_to_host(), a @ b))
print(f"each thread: {2 * n} loads, {2 * n} operations")
print(f"all threads: {2 * n**3 * 4:,} bytes loaded, from {a.nbytes + b.nbytes:,} bytes of input")

# %% [markdown]
# Device arrays live in **global memory**, which is large and slow. This kernel loads from it once for every
# operation, and fetches each input 256 times. There are two things to improve: what a load costs, and how many
# there are.
#
# ## Cheaper loads
#
# A GPU runs threads in groups of 32, called **warps**, taking them in order of `x` first. When a warp loads, it
# makes one **request**, and memory answers in **sectors** of 32 bytes. Threads that read neighbouring elements
# share sectors; the load is then **coalesced**.
#
# Arrays are stored row by row. In `naive_kernel`, `x` picks the row, so neighbouring threads read `a` a whole
# row apart. Let `x` pick the column instead:


# %%
@cuda.jit
def coalesced_kernel(a, b, out):
    col, row = cuda.grid(2)  # the only change
    if row < out.shape[0] and col < out.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


def coalesced(a, b, out):
    rows, cols = out.shape
    coalesced_kernel[(blocks_for(cols, 16), blocks_for(rows, 16)), (16, 16)](a, b, out)


def both(a, b, out):
    naive(a, b, out)
    coalesced(a, b, out)


warplab.profile(both, a, b, out)

# %% [markdown]
# Both kernels make as many requests, but far fewer sectors answer the second one's. *Limited by* names the
# busiest part of the GPU, which is now the arithmetic that turns each load's indices into an address. Making
# fewer loads will cut that too.
#
# ## Fewer loads
#
# A 16 × 16 block needs only 16 rows of `a` and 16 columns of `b`, yet each of its threads loads its own copy.
# They could share. Every block has a little **shared memory**, which is fast, and which all of its threads see.
# Long rows would not fit, so the block works in rounds, on one square **tile** of each input at a time:
#
# 1. Each thread copies **one** element of `a` and **one** of `b` into the two tiles.
# 2. Each thread adds its row of the first tile, times its column of the second, to its total.
# 3. The block moves on to the next pair of tiles.
#
# The kernel below does no arithmetic. It only marks the elements that one block would copy in each round.

# %%
TILE = 16


@cuda.jit
def mark_tiles(a, b, out):
    col, row = cuda.grid(2)
    if cuda.blockIdx.x == 2 and cuda.blockIdx.y == 1:
        for step in range(a.shape[1] // TILE):
            a[row, step * TILE + cuda.threadIdx.x] = step
            b[step * TILE + cuda.threadIdx.y, col] = step
        out[row, col] = 0


marks = [cuda.to_device(np.full(shape, np.nan)) for shape in ((48, 64), (64, 64), (48, 64))]
mark_tiles[(4, 3), (TILE, TILE)](*marks)

figure, panels = plt.subplots(1, 3, figsize=(9, 3), layout="constrained")
for axes, name, marked in zip(panels, ("a", "b", "out"), marks, strict=True):
    marked = marked.copy_to_host()
    axes.imshow(marked, cmap="Oranges" if name == "out" else "Blues", vmin=-2, vmax=6)
    for top, left in np.argwhere(~np.isnan(marked[::TILE, ::TILE])) * TILE:
        label = "block\n(2, 1)" if name == "out" else f"round\n{marked[top, left]:.0f}"
        axes.text(left + 7.5, top + 7.5, label, ha="center", va="center")
    axes.set(title=name, xticks=range(0, 64, TILE), yticks=range(0, len(marked), TILE))

# %% [markdown]
# To fill its square of `out`, the block walks across `a` and down `b`. Tiles with the same round number are in
# shared memory together.
#
# ## Predict
#
# In the plain kernel, a thread made 512 loads from global memory to multiply two 256 × 256 matrices.
# **How many does a thread make with 16 × 16 tiles?**

# %% answer="tiled_loads"
# BEGIN SOLUTION
#: tiled_loads = ...
tiled_loads = 2 * 256 // 16
# END SOLUTION

# %% check="tiled_loads" points=1
warplab.check(tiled_loads, "tiled_loads")

# %% [markdown]
# Larger tiles save more, but take more room. **How many bytes of shared memory does a block need with
# 32 × 32 tiles of float32?**

# %% answer="tile_bytes"
# BEGIN SOLUTION
#: tile_bytes = ...
tile_bytes = 2 * 32 * 32 * 4
# END SOLUTION

# %% check="tile_bytes" points=1
warplab.check(tile_bytes, "tile_bytes")

# %% [markdown]
# ## Write the tiled kernel
#
# You need two new tools:
#
# - `cuda.shared.array((TILE, TILE), float32)` gives each block one array in shared memory. Its shape must be a
#   constant, and it does not start at zero.
# - `cuda.syncthreads()` is a **barrier**: no thread passes it until the whole block has arrived. Without one, a
#   thread cannot know how far the others have got. Every thread of the block must reach it.
#
# **The task.** `matmul(a, b, out)` gets float32 device arrays with shapes `(rows, depth)`, `(depth, cols)` and
# `(rows, cols)`. It launches your kernel, which fills `out` with `a @ b`. The three sizes may be anything from
# 1 upwards, and need not be multiples of `TILE`.
#
# **The marks.** 60% for being right at every shape, with no mistakes found; the plain kernel earns that. The
# other 40% for taking at most 1.5 times the modelled time of our own kernel, which has `TILE = 16`.
#
# <details><summary>Hint 1: where do I start?</summary>
#
# Take the picture, and the thread at `(threadIdx.x, threadIdx.y)` in its block. Which element of `a` does it
# copy in round 2, and to which place in the tile? `mark_tiles` has done half of this for you.
#
# </details>
# <details><summary>Hint 2: it fails on the small shapes</summary>
#
# At the edges, a tile hangs over the side of its matrix. What could you put in those places, so that they add
# nothing to the sum? Each of the two loads needs its own test, on both of its indices.
#
# </details>
# <details><summary>Hint 3: it finds an unset value, or complains about a barrier</summary>
#
# A thread whose `(row, col)` is outside `out` has nothing to write. Do its neighbours still need something
# from it?
#
# </details>
# <details><summary>Hint 4: it finds a race</summary>
#
# Imagine one thread far ahead of the rest. What could it read too early? What could it overwrite too early?
#
# </details>


# %% answer="matmul"
@cuda.jit
def matmul_kernel(a, b, out):
    # BEGIN SOLUTION
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    rows, depth, cols = a.shape[0], a.shape[1], b.shape[1]

    total = float32(0)
    for start in range(0, depth, TILE):
        a_tile[ty, tx] = a[row, start + tx] if row < rows and start + tx < depth else float32(0)
        b_tile[ty, tx] = b[start + ty, col] if start + ty < depth and col < cols else float32(0)
        cuda.syncthreads()  # the tiles are full
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()  # nobody still reads them

    if row < rows and col < cols:
        out[row, col] = total
    # END SOLUTION


def matmul(a, b, out):
    # BEGIN SOLUTION
    grid = blocks_for(out.shape[1], TILE), blocks_for(out.shape[0], TILE)
    matmul_kernel[grid, (TILE, TILE)](a, b, out)
    # END SOLUTION


# %% check="matmul" points=10
warplab.check(matmul)

# %% [markdown]
# ## Measure
#
# Now compare all three. A request loads for 32 threads, which gives us the loads per thread that you predicted.

# %%
print(f"{'':10} {'loads per thread':>16} {'sectors':>10} {'modelled time':>14}")
for version in (naive, coalesced, matmul):
    try:
        launches = warplab.profile(version, a, b, out).to_pandas()
    except NotImplementedError:
        print(f"{version.__name__:10} not written yet")
        continue
    loads, sectors = launches.global_load_requests.sum() * 32 / n**2, launches.global_load_sectors.sum()
    print(f"{version.__name__:10} {loads:16.0f} {sectors:10,} {launches.seconds.sum() * 1e6:11.0f} µs")

# %% [markdown]
# The time falls by less than the loads do. The inner loop still reads two values for each multiplication, only
# from shared memory now, and that has become the limit.
#
# ## Right answer, wrong kernel
#
# Here is a smaller kernel that is built like yours. It sums each row of `x`, one tile at a time, and it has
# a barrier. On a real GPU it may pass every test you try.


# %%
@cuda.jit
def row_sums_kernel(x, out):
    tile = cuda.shared.array(64, float32)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    total = float32(0)
    for start in range(0, x.shape[1], 64):
        tile[t] = x[row, start + t]
        cuda.syncthreads()
        for k in range(64):
            total += tile[k]
    if t == 63:
        out[row] = total


def row_sums(x, out):
    row_sums_kernel[x.shape[0], 64](x, out)


warplab.profile(row_sums, a, np.empty(n, dtype=np.float32))

# %% [markdown]
# This is a **race**: two threads use the same element, one of them writes it, and nothing decides which goes
# first. The bad order may be rare, so it can hide for months. The virtual GPU does not wait for bad
# luck: it reports any two accesses that *could* swap, and a race earns no marks even when the numbers are right.
#
# ## Summary
#
# - Count the loads before you write the kernel.
# - Let `threadIdx.x` run along the last index, so that a warp's loads share sectors.
# - With tiles of side T, a block loads each element once and uses it T times.
# - Threads beyond the edge still load (zeros) and still reach the barriers.
#
# **Explain why.** Each round of the tiled kernel needs two barriers. For each of them, say what could go wrong
# without it. Double-click the next cell to answer. A person marks this one.

# %% [markdown] question="why_two_barriers" points=2
# Without the barrier after the loads, a fast thread could multiply with tile elements that a slow one has not
# written yet. Without the one after the inner loop, a fast thread could start the next round and overwrite
# elements that a slow one has still to read.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answer stays as it is.
#
# 1. Profile your kernel with tiles of 8 and of 32. Why can it not use 64? Run the kernel's definition again
#    each time you change `TILE`.
# 2. Shared memory has 32 **banks**, and neighbouring elements lie in neighbouring banks. Threads of a warp that
#    want different elements of one bank take turns. Swap the two indices of one tile, wherever you use it, and
#    watch `warplab.profile(matmul, a, b, out).to_pandas().shared_bank_conflicts`. Then try the other tile.
# 3. *Hard.* Let each thread compute a 2 × 2 patch of `out`. Predict its reads of shared memory per
#    multiplication, and then measure the gain.
#
# ## Your score

# %%
warplab.progress("02_tiling/05_gemm")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save,
# and submit this `.ipynb` file.
#
# **Next:** this is the last lesson so far. The third exercise above is the first step towards the GEMMs that
# real libraries use.
