# %% [markdown]
# # Convolution
#
# After this lesson you can write a tiled convolution in CUDA C++, keep its weights in constant memory, and tell which
# of those changes will pay. This module needs only modules 1 and 2, and its C++ starts from
# [The same kernels in CUDA C++](../01_execution_model/07_cuda_c.ipynb). Allow about 110 minutes.

# %%
import matplotlib.pyplot as plt
import numpy as np
from numba import cuda

import warplab
from warplab.kernels.patterns import convolution

warplab.use()

# %% [markdown]
# ## All in C++
#
# A few **patterns** turn up in most parallel programs, and this module takes them one by one. In a **convolution**,
# each output is a weighted sum of the inputs around it. The weights are the **filter**, and each one is a **tap**. A
# filter of radius `r` has `2 * r + 1` taps. Inputs beyond the ends count as zero. The first weight goes with the first
# input, as in neural networks; `np.convolve` takes them in the opposite order.
#
# From now on an answer is one cell: the kernels, and a C++ **host function** that launches them.

# %% language="cuda"
# constexpr int THREADS = 256;  // a constant that the compiler knows
#
# // A helper for kernels. It returns a float, and must stand above its first use.
# __device__ float sample(const float *x, int i, int n) {
#     if (0 <= i && i < n) return x[i];  // a body of one statement needs no braces
#     return 0.0f;
# }
#
# __global__ void plain_kernel(const float *x, const float *weights, float *out, int n, int taps) {
#     int i = blockIdx.x * THREADS + threadIdx.x;
#     if (i < n) {
#         float total = 0.0f;
#         for (int k = 0; k < taps; k++) total += weights[k] * sample(x, i - taps / 2 + k, n);
#         out[i] = total;
#     }
# }
#
# // No __global__ or __device__, so it runs on the host. Python can call it.
# void convolve_plainly(const float *x /* [n] */, const float *weights /* [taps] */, float *out /* [n] */,
#                       int n, int taps) {
#     plain_kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, weights, out, n, taps);
# }

# %%
step = cuda.to_device(np.float32([0, 0, 0, 4, 4, 4, 4]))
out = cuda.device_array_like(step)
convolve_plainly(step, cuda.to_device(np.float32([0.25, 0.5, 0.25])), out)
print(out.copy_to_host())

# %% [markdown]
# The step is smoothed, and its last element sags towards the zero beyond the end.
#
# There is no `main`, and nothing to allocate: the host function's pointers already lead to device memory. It can pass
# them on, but not read through them. Comments such as `/* [n] */` give each array's axes, which lets Python leave out
# the sizes, so keep them. Cells share no C++: copy what you need. Here is the rest of today's C++.
#
# | Numba | CUDA C++ |
# |:--|:--|
# | `a if test else b` | `test ? a : b`, which evaluates only the side that it picks |
# | `inside = i < n` | `bool inside = i < n;` |
# | `for k in range(first, end, step):` | `for (int k = first; k < end; k += step)` |
# | `tile = cuda.shared.array((8, SIDE), float32)` | `__shared__ float tile[8][SIDE];` |
# | `tile[r, c]` | `tile[r][c]` |
# | `cuda.syncthreads()` | `__syncthreads();` |
# | `kernel[(4, 2), (32, 8)](x)` | `kernel<<<dim3(4, 2), dim3(32, 8)>>>(x);` |
#
# Two traps compile. Without `dim3`, `(4, 2)` means just 2. And `threadIdx.x` is **unsigned**, so `threadIdx.x - 4` is
# never negative, but huge. Store such an index in an `int` before you test it.
#
# ## Constant memory
#
# Half of that kernel's loads fetch a weight, and all 32 lanes of the warp want the same one. **Constant memory** is
# made for this. It is 64 KiB that kernels can only read, with a cache of its own that **broadcasts** one value to a
# whole warp, and leaves the load units free. Declare the array outside any function, and fill it before the launch:
#
# ```cpp
# __constant__ float table[100];  // kernels use it by name, with no parameter
#
# // In the host function: to, from, how many bytes, at what offset, and where the source is.
# cudaMemcpyToSymbol(table, values, count * sizeof(float), 0, cudaMemcpyDeviceToDevice);
# ```
#
# `sizeof` gives a size in bytes: 4 for `float`, and 400 for `table`. For a pointer it gives 8, whatever it points to.
#
# **The task.** `convolve_signal(x, weights, out, n, taps)` fills `out` as `convolve_plainly` does. The arrays are
# float32, `n` is 1 or more, and `taps` is odd, from 1 to 63. Keep the weights in constant memory, and each block's part
# of `x` in a shared tile with a [halo](../02_tiling/01_shared_memory.ipynb). For the marks, it must be right with no
# findings, and on long signals average at most two loads from global memory for each element.
#
# <details><summary>Hint 1: where do I start?</summary>
#
# Copy the plain kernel and its launch, and change one thing at a time. Move the weights first. When the check asks only
# for shared memory, your values are right, and you can add the tile. If it does not compile, read only the first error.
#
# </details>
# <details><summary>Hint 2: the tile's length depends on taps</summary>
#
# A shared array's size must be a constant. What is the longest tile that you could need? Must you use all of it?
#
# </details>
# <details><summary>Hint 3: filling the tile</summary>
#
# Which element of `x` belongs in cell 0? Let each thread start at its own cell and go on in steps of the block's size.
# Threads with no output must help too.
#
# </details>

# %% answer="convolve_signal" language="cuda"
# // BEGIN SOLUTION
# //: // Your constants and your kernel go here.
# constexpr int THREADS = 256;
# constexpr int MOST_TAPS = 63;
#
# __constant__ float filter[MOST_TAPS];
#
# __global__ void signal_kernel(const float *x, float *out, int n, int taps) {
#     __shared__ float tile[THREADS + MOST_TAPS - 1];  // room for the widest halo
#     int first = blockIdx.x * THREADS;
#     for (int cell = threadIdx.x; cell < THREADS + taps - 1; cell += THREADS) {
#         int j = first - taps / 2 + cell;
#         tile[cell] = 0 <= j && j < n ? x[j] : 0.0f;
#     }
#     __syncthreads();
#
#     int i = first + threadIdx.x;
#     if (i < n) {
#         float total = 0.0f;
#         for (int k = 0; k < taps; k++) total += filter[k] * tile[threadIdx.x + k];
#         out[i] = total;
#     }
# }
# // END SOLUTION
#
# void convolve_signal(const float *x /* [n] */, const float *weights /* [taps] */, float *out /* [n] */,
#                      int n, int taps) {
#     // BEGIN SOLUTION
#     cudaMemcpyToSymbol(filter, weights, taps * sizeof(float), 0, cudaMemcpyDeviceToDevice);
#     signal_kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(x, out, n, taps);
#     // END SOLUTION
# }

# %% check="convolve_signal" points=5
warplab.check(convolve_signal)

# %% [markdown]
# ## When lanes disagree
#
# The constant cache serves **one address at a time**. If lanes want different ones, the request takes a pass for each.
# That happens when sound is resampled: there are several filters, and the outputs use them in turn. Here is such a
# kernel, with its weights in either memory.

# %% language="cuda"
# constexpr int TAPS = 16;
# __constant__ float filters[TAPS * 32];
#
# __device__ void apply(const float *x, const float *weights, float *out, int n, int count) {
#     int i = blockIdx.x * blockDim.x + threadIdx.x;
#     if (i + TAPS > n) return;  // this demonstration leaves out the last few
#     float total = 0.0f;
#     for (int k = 0; k < TAPS; k++) total += weights[k * count + i % count] * x[i + k];
#     out[i] = total;
# }
#
# __global__ void constant_kernel(const float *x, float *out, int n, int count) {
#     apply(x, filters, out, n, count);
# }
#
# __global__ void global_kernel(const float *x, const float *weights, float *out, int n, int count) {
#     apply(x, weights, out, n, count);
# }
#
# void both_ways(const float *x /* [n] */, const float *weights /* [TAPS][count] */, float *out /* [n] */,
#                int n, int count) {
#     cudaMemcpyToSymbol(filters, weights, TAPS * count * sizeof(float), 0, cudaMemcpyDeviceToDevice);
#     constant_kernel<<<(n + 255) / 256, 256>>>(x, out, n, count);
#     global_kernel<<<(n + 255) / 256, 256>>>(x, weights, out, n, count);
# }

# %% [markdown]
# **Predict.** With `count = 6`, **how many passes does a full warp of `constant_kernel` take to read one tap?**
#
# <details><summary>Hint</summary>
#
# All lanes have the same `k`. Which part of the index differs among them?
#
# </details>

# %% answer="constant_passes"
# BEGIN SOLUTION
#: constant_passes = ...
constant_passes = len({lane % 6 for lane in range(32)})  # one for each different address
# END SOLUTION

# %% check="constant_passes" points=1
warplab.check(constant_passes, "constant_passes")

# %%
sound, counts = np.ones(2**20, np.float32), [1, 2, 4, 6, 8, 16, 32]
runs = [warplab.profile(both_ways, sound, np.ones((16, c), np.float32), sound.copy()) for c in counts]
times = np.array([run.to_pandas().seconds for run in runs]) * 1e6

figure, axes = plt.subplots(figsize=(7, 2.8), layout="constrained")
axes.plot(counts, times, marker="o", label=["weights in constant memory", "weights in global memory"])
axes.set(xlabel="filters in use within a warp", ylabel="modelled µs", xticks=counts, ylim=0)
axes.legend()
plt.show()

# %% [markdown]
# Both kernels are right. Constant memory wins while the lanes nearly agree, and then loses badly, for global memory
# serves neighbouring addresses together. So it suits an index that the whole warp shares, such as a loop's counter.
# Being read-only is not enough.
#
# ## Two tiles
#
# On a picture, a block has an **output tile**, the pixels that it makes, and a larger **input tile**, those that it
# needs. The block can match only one of them. If it matches the output tile, some threads load several pixels, as yours
# did. If it matches the input tile, each thread loads one, and the halo's threads then have nothing to do.
#
# ```
# h h h h h h
# h o o o o h      radius 1: an input tile of 6 × 6
# h o o o o h      holds an output tile of 4 × 4
# h o o o o h
# h o o o o h      o  loads and computes
# h h h h h h      h  only loads
# ```
#
# **Predict.** The input tile is 16 × 16 and the filter is 9 × 9. Far from the picture's edges, **how many pixels does a
# block load for each one that it makes?**
#
# <details><summary>Hint</summary>
#
# How wide is the halo, and on how many sides?
#
# </details>

# %% answer="loads_per_pixel"
# BEGIN SOLUTION
#: loads_per_pixel = ...
loads_per_pixel = 16**2 / (16 - 2 * 4) ** 2
# END SOLUTION

# %% check="loads_per_pixel" points=1
warplab.check(loads_per_pixel, "loads_per_pixel")

# %% [markdown]
# The halo grows with a tile's side and the output with its area, so a wide filter needs a large tile.
#
# **The task.** `convolve_picture(x, weights, out, rows, cols)` applies a 5 × 5 filter to a float32 picture, from 1 × 1
# to a few thousand each way. `weights[i, j]` multiplies `x[row + i - 2, col + j - 2]`, which is zero beyond the edges.
# Here the block matches the input tile. **Mend the three mistakes.** For the marks, it must be right with no findings,
# keep its constant and shared memory, and on large pictures average at most three loads from global memory for each
# pixel.
#
# <details><summary>Hint 1: wrong values</summary>
#
# In what unit does a copy count?
#
# </details>
# <details><summary>Hint 2: out of bounds</summary>
#
# Mark in the drawing above which threads pass the test for `inner`.
#
# </details>
# <details><summary>Hint 3: pixels that are never written</summary>
#
# How many pixels of a row does one block make? How many does the host function think that it makes?
#
# </details>

# %% starter="convolve_picture" language="cuda"
# constexpr int RADIUS = 2, WIDTH = 2 * RADIUS + 1;
# constexpr int IN_TILE = 16, OUT_TILE = IN_TILE - 2 * RADIUS;
#
# __constant__ float filter[WIDTH][WIDTH];
#
# __global__ void picture_kernel(const float *x, float *out, int rows, int cols) {
#     __shared__ float tile[IN_TILE][IN_TILE];
#     int tx = threadIdx.x, ty = threadIdx.y;
#     int col = blockIdx.x * OUT_TILE + tx - RADIUS;
#     int row = blockIdx.y * OUT_TILE + ty - RADIUS;
#     bool in_picture = 0 <= row && row < rows && 0 <= col && col < cols;
#     tile[ty][tx] = in_picture ? x[row * cols + col] : 0.0f;
#     __syncthreads();
#
#     bool inner = tx >= RADIUS && ty >= RADIUS;
#     if (inner && in_picture) {
#         float total = 0.0f;
#         for (int i = 0; i < WIDTH; i++) {
#             for (int j = 0; j < WIDTH; j++) total += filter[i][j] * tile[ty + i - RADIUS][tx + j - RADIUS];
#         }
#         out[row * cols + col] = total;
#     }
# }
#
# void convolve_picture(const float *x /* [rows][cols] */, const float *weights /* [5][5] */,
#                       float *out /* [rows][cols] */, int rows, int cols) {
#     cudaMemcpyToSymbol(filter, weights, WIDTH * WIDTH, 0, cudaMemcpyDeviceToDevice);
#     dim3 grid((cols + IN_TILE - 1) / IN_TILE, (rows + IN_TILE - 1) / IN_TILE);
#     picture_kernel<<<grid, dim3(IN_TILE, IN_TILE)>>>(x, out, rows, cols);
# }

# %% answer="convolve_picture" language="cuda"
# constexpr int RADIUS = 2, WIDTH = 2 * RADIUS + 1;
# constexpr int IN_TILE = 16, OUT_TILE = IN_TILE - 2 * RADIUS;
#
# __constant__ float filter[WIDTH][WIDTH];
#
# __global__ void picture_kernel(const float *x, float *out, int rows, int cols) {
#     __shared__ float tile[IN_TILE][IN_TILE];
#     int tx = threadIdx.x, ty = threadIdx.y;
#     int col = blockIdx.x * OUT_TILE + tx - RADIUS;
#     int row = blockIdx.y * OUT_TILE + ty - RADIUS;
#     bool in_picture = 0 <= row && row < rows && 0 <= col && col < cols;
#     tile[ty][tx] = in_picture ? x[row * cols + col] : 0.0f;
#     __syncthreads();
#
#     // 2. The halo is on all four sides.
#     bool inner = tx >= RADIUS && ty >= RADIUS && tx < RADIUS + OUT_TILE && ty < RADIUS + OUT_TILE;
#     if (inner && in_picture) {
#         float total = 0.0f;
#         for (int i = 0; i < WIDTH; i++) {
#             for (int j = 0; j < WIDTH; j++) total += filter[i][j] * tile[ty + i - RADIUS][tx + j - RADIUS];
#         }
#         out[row * cols + col] = total;
#     }
# }
#
# void convolve_picture(const float *x /* [rows][cols] */, const float *weights /* [5][5] */,
#                       float *out /* [rows][cols] */, int rows, int cols) {
#     // 1. A copy counts bytes.
#     cudaMemcpyToSymbol(filter, weights, sizeof(filter), 0, cudaMemcpyDeviceToDevice);
#     // 3. It is the output tiles that must cover the picture.
#     dim3 grid((cols + OUT_TILE - 1) / OUT_TILE, (rows + OUT_TILE - 1) / OUT_TILE);
#     picture_kernel<<<grid, dim3(IN_TILE, IN_TILE)>>>(x, out, rows, cols);
# }

# %% check="convolve_picture" points=4
warplab.check(convolve_picture)

# %% [markdown]
# Here is what your blocks touch. In `out`, the output tiles should cover the picture, with no gaps. In `x`, the input
# tiles overlap: a hatched pixel lies in some block's halo, so it is loaded more than once.

# %%
picture = np.ones((24, 48), np.float32)
tiles = warplab.profile(convolve_picture, picture, np.ones((5, 5), np.float32), picture.copy())
tiles.touches(by="block")

# %% [markdown]
# ## What the cache already does
#
# Here are three of our kernels, at two sizes of filter. `plain` keeps everything in global memory, `constant` moves the
# weights, and `tiled` adds a tile too. The counts are for each pixel.

# %%
picture = np.ones((640, 1024), np.float32)
narrow = warplab.cuda_c(convolution.SOURCE.replace("RADIUS = 4", "RADIUS = 1"))
profiles = {}
for width in (3, 9):
    for name in ("plain", "constant", "tiled"):
        function = narrow[name] if width == 3 else getattr(convolution, name)
        weights = np.ones((width, width), np.float32)
        profiles[f"{width} × {width}, {name}"] = warplab.profile(
            function, picture, weights, picture.copy()
        )

table = warplab.compare(profiles).to_pandas()
table["global reads"] = 32 * table.global_load_requests / picture.size
table["shared reads"] = 32 * table.shared_load_requests / picture.size
table["DRAM bytes read"] = table.dram_read_bytes / picture.size
table["modelled µs"] = table.seconds * 1e6
table[["global reads", "shared reads", "DRAM bytes read", "modelled µs", "bound"]].round(1)

# %% [markdown]
# Every version reads each pixel's 4 bytes from DRAM just once: the caches catch all the repeats, halos included. At
# 3 × 3, DRAM is the limit, and so nothing that we did matters much.
#
# At 9 × 9, constant memory halves the requests, and that pays. The tile then removes nearly all the rest, and gains
# little. It turned 81 global reads into 81 shared ones, which on a T4 go through the same units. What it really saved
# is the test for the picture's edge at every tap.
#
# ## Read less
#
# To go faster, a thread must read fewer values, from anywhere. Two pixels, one above the other, have eight of their
# nine rows in common. A thread that makes both can use most values twice, as in
# [Register tiles](../02_tiling/06_register_tiles.ipynb). In C++, `float totals[4] = {};` is a local array of zeros, and
# `#pragma unroll`, on the line before a loop of constant length, unrolls it so that such arrays stay in registers.
#
# **The task.** `convolve_quickly(x, weights, out, rows, cols)` is `convolve_picture` with a 9 × 9 filter. The code
# below is right. **Make it fast.** The marks go by modelled time on a T4, at 640 × 1,024.
#
# | Level | Marks | At most |
# |:--|:--|:--|
# | silver | 30% | 1.2 times the time of our `constant` |
# | gold | 100% | 1.7 times the time of our `strips`, in which a thread makes four pixels |
#
# <details><summary>Hint 1: which pixels should a thread make?</summary>
#
# For one column of the filter, how many values do four pixels need if they lie one below another? What would a warp's
# reads and stores look like if they lay side by side instead?
#
# </details>
# <details><summary>Hint 2: if you use a tile, it is much larger than the block</summary>
#
# Number the threads from 0, and the tile's cells too. Then fill it as you did for the signal. Which of `/` and `%`
# gives a cell's row?
#
# </details>
# <details><summary>Hint 3: the sums</summary>
#
# Take the filter a column at a time. Read what your pixels need of that column into a local array, and then let each
# pixel take its nine values from there.
#
# </details>

# %% starter="convolve_quickly" language="cuda"
# constexpr int RADIUS = 4, WIDTH = 2 * RADIUS + 1;
#
# __device__ float pixel(const float *x, int row, int col, int rows, int cols) {
#     return 0 <= row && row < rows && 0 <= col && col < cols ? x[row * cols + col] : 0.0f;
# }
#
# __global__ void quick_kernel(const float *x, const float *weights, float *out, int rows, int cols) {
#     int col = blockIdx.x * 32 + threadIdx.x;
#     int row = blockIdx.y * 8 + threadIdx.y;
#     if (row < rows && col < cols) {
#         float total = 0.0f;
#         for (int i = 0; i < WIDTH; i++) {
#             for (int j = 0; j < WIDTH; j++) {
#                 total += weights[i * WIDTH + j] * pixel(x, row + i - RADIUS, col + j - RADIUS, rows, cols);
#             }
#         }
#         out[row * cols + col] = total;
#     }
# }
#
# void convolve_quickly(const float *x /* [rows][cols] */, const float *weights /* [9][9] */,
#                       float *out /* [rows][cols] */, int rows, int cols) {
#     quick_kernel<<<dim3((cols + 31) / 32, (rows + 7) / 8), dim3(32, 8)>>>(x, weights, out, rows, cols);
# }

# %% answer="convolve_quickly" language="cuda"
# constexpr int RADIUS = 4, WIDTH = 2 * RADIUS + 1;
# constexpr int OUT_TILE = 32, IN_TILE = OUT_TILE + 2 * RADIUS;
# constexpr int EACH = 4, BLOCK_ROWS = OUT_TILE / EACH;  // a thread makes EACH pixels, one below another
#
# __constant__ float filter[WIDTH][WIDTH];
#
# __device__ float pixel(const float *x, int row, int col, int rows, int cols) {
#     return 0 <= row && row < rows && 0 <= col && col < cols ? x[row * cols + col] : 0.0f;
# }
#
# __global__ void quick_kernel(const float *x, float *out, int rows, int cols) {
#     __shared__ float tile[IN_TILE][IN_TILE];
#     int tx = threadIdx.x, ty = threadIdx.y;
#     int top = blockIdx.y * OUT_TILE, left = blockIdx.x * OUT_TILE;
#     for (int cell = ty * OUT_TILE + tx; cell < IN_TILE * IN_TILE; cell += BLOCK_ROWS * OUT_TILE) {
#         int r = cell / IN_TILE, c = cell % IN_TILE;
#         tile[r][c] = pixel(x, top + r - RADIUS, left + c - RADIUS, rows, cols);
#     }
#     __syncthreads();
#
#     // For each column of the filter, 12 reads serve 4 * 9 multiply-adds.
#     float totals[EACH] = {};
#     #pragma unroll
#     for (int j = 0; j < WIDTH; j++) {
#         float column[EACH + 2 * RADIUS];
#         #pragma unroll
#         for (int i = 0; i < EACH + 2 * RADIUS; i++) column[i] = tile[ty * EACH + i][tx + j];
#         #pragma unroll
#         for (int i = 0; i < WIDTH; i++) {
#             #pragma unroll
#             for (int k = 0; k < EACH; k++) totals[k] += filter[i][j] * column[k + i];
#         }
#     }
#
#     #pragma unroll
#     for (int k = 0; k < EACH; k++) {
#         int row = top + ty * EACH + k, col = left + tx;
#         if (row < rows && col < cols) out[row * cols + col] = totals[k];
#     }
# }
#
# void convolve_quickly(const float *x /* [rows][cols] */, const float *weights /* [9][9] */,
#                       float *out /* [rows][cols] */, int rows, int cols) {
#     cudaMemcpyToSymbol(filter, weights, sizeof(filter), 0, cudaMemcpyDeviceToDevice);
#     dim3 grid((cols + OUT_TILE - 1) / OUT_TILE, (rows + OUT_TILE - 1) / OUT_TILE);
#     quick_kernel<<<grid, dim3(OUT_TILE, BLOCK_ROWS)>>>(x, out, rows, cols);
# }

# %% check="convolve_quickly" points=8
warplab.check(convolve_quickly)

# %% [markdown]
# Your kernel blurs, smears or finds edges: only the weights change. To read ours, `print(convolution.SOURCE)`.

# %%
down, across = np.mgrid[-48:48, -48:48]
scene = np.float32(
    (np.hypot(down + 10, across + 10) < 24) ^ (np.maximum(abs(down - 14), abs(across - 14)) < 20)
)
bell = np.exp(-(np.arange(-4, 5) ** 2) / 8)
blur = np.outer(bell, bell) / bell.sum() ** 2
effects = {"blur": blur, "smear": np.eye(9) / 9, "upright edges": blur * np.arange(-4, 5)}

if problem := warplab.profile(convolve_quickly, scene, np.float32(blur), scene.copy()).problem:
    print(problem)  # never launch a faulty kernel
else:
    results = {"input": scene}
    for name, weights in effects.items():
        out = cuda.to_device(np.zeros_like(scene))
        convolve_quickly(cuda.to_device(scene), cuda.to_device(np.float32(weights)), out)
        results[name] = out.copy_to_host()
    figure, panels = plt.subplots(1, 4, figsize=(9, 2.5), layout="constrained")
    for axes, (name, pixels) in zip(panels, results.items(), strict=True):
        axes.imshow(pixels, cmap="gray")
        axes.set(title=name, xticks=[], yticks=[])
    plt.show()

# %% [markdown]
# ## Summary
#
# - Constant memory broadcasts one address to a warp. Different addresses take turns.
# - An input tile is an output tile and its halo. Size the grid by the output tile.
# - The caches already spare DRAM a convolution's repeats. A tile alone mostly saves guards.
# - A wide filter is limited by its reads. Give a thread several outputs, and reuse values in registers.
#
# **Explain why.** A friend's kernel adjusts a photograph's contrast with `out[i] = curve[pixels[i]]`. As `curve` is 256
# floats that never change, they move it to constant memory. It does well on their test picture, which is plain grey,
# and badly on real ones. Why, and where would you keep `curve`? A person marks this one.

# %% [markdown] question="why_not_constant" points=2
# The index comes from the data. On plain grey all lanes read one address, which is one broadcast. In a photograph a
# warp has up to 32 different values, and constant memory takes a pass for each. Leave the curve in global memory, where
# its 1 KiB stays in L1 and one pass serves many addresses, or copy it to shared memory, where only lanes that want
# different words of one bank take turns.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answers stay as they are.
#
# 1. Give each thread 1, 2, 8 and 16 pixels. Predict the reads for each pixel, and then measure. Where do the gains end?
# 2. Our blur is **separable**: nine taps along the rows and then nine down the columns give the same result. Write that
#    as two launches, and then as one that keeps the first result in shared memory. Which beats your gold kernel?
# 3. *Hard.* A layer of a neural network has, say, 32 input pictures and 32 outputs, with a 3 × 3 filter for each pair.
#    Each output is the sum of 32 convolutions. Write it as a [tiled product](../02_tiling/05_gemm.ipynb) of the weights
#    with a matrix of windows, which you never store: work out each element's address as you fill the tile.
#
# ## Your score

# %%
warplab.progress("06_patterns/01_convolution")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save,
# and submit this `.ipynb` file.
#
# **Next:** [Stencils in three dimensions](02_stencils.ipynb), where the halo is most of the tile.
