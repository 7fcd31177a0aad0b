# %% [markdown]
# # Global memory
#
# After this lesson you can count what a warp's load really costs, and make a kernel several times as fast by
# changing only which thread takes which element. You need [2-D grids](02_indexing.ipynb) and
# [warps](03_warps.ipynb). Allow about 60 minutes.

# %%
import numpy as np
from numba import cuda, float32

import warplab
from warplab.kernels import layout

warplab.use()


def blocks_for(length, threads):
    return (length + threads - 1) // threads


# %% [markdown]
# ## The same work, at two prices
#
# Device arrays live in **global memory**, which every thread can reach. It is made of **DRAM**, the memory chips
# beside the GPU. The bytes that those can move in a second are their **bandwidth**: 253 GB/s on our modelled T4.
# Most simple kernels spend their time waiting for those bytes.
#
# This kernel doubles the first column of a table. We give it two tables with the same number of rows, so it
# has the same threads, loads, multiplications and stores both times. `warplab.compare` sets profiles side by side.


# %%
@cuda.jit
def double_column(table, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = float32(2) * table[i, 0]


def profile_column(width, rows=327_680):
    table, out = np.ones((rows, width), np.float32), np.empty(rows, np.float32)
    return warplab.profile(double_column[blocks_for(rows, 256), 256], table, out)


by_width = {width: profile_column(width) for width in (1, 16)}
warplab.compare({"1 column": by_width[1], "16 columns": by_width[16]})

# %% [markdown]
# The kernel never looks at the other 15 columns. Why does it pay for them?
#
# ## Memory comes in sectors
#
# Memory is one long line of bytes, and an array lies in it row after row. That is **row-major** layout:
# `table[i, 1]` is next to `table[i, 0]`, while `table[i + 1, 0]` is a whole row further on.
#
# The 32 lanes of a warp run a load together, as one **request**. Memory answers in **sectors**: fixed pieces of
# 32 bytes, or eight float32 values. It sends each sector that some lane wants, whole. Stores go
# by sectors too. `.request()` draws one request, here for tables of one column and of three.

# %%
by_width[1].request("table")

# %%
by_width[3] = profile_column(3)
by_width[3].request("table")

# %% [markdown]
# In the first, neighbouring lanes read neighbouring elements, and every byte that arrives is used. Such a
# request is **coalesced**. In the second, the lanes are three elements apart, a **stride** of 3. They use as many
# bytes as before, and memory sends three times as many.
#
# ## Predict
#
# **With a table of 12 columns, how many sectors answer one request for `table[i, 0]`?**
#
# <details><summary>Hint</summary>
#
# Write down the byte at which lanes 0, 1, 2 and 3 read, and the sector that each falls in. Is every sector on
# the way wanted?
#
# </details>

# %% answer="strided_sectors"
# BEGIN SOLUTION
#: strided_sectors = ...
strided_sectors = 32  # 48 bytes apart, each lane has a sector to itself; and there are only 32 lanes
# END SOLUTION

# %% check="strided_sectors" points=1
warplab.check(strided_sectors, "strided_sectors")

# %% [markdown]
# Now a 2-D kernel starts with `col, row = cuda.grid(2)`, and reads `image[row, col]` from a float32 image that
# is 1,024 wide. Its blocks are `(4, 64)`: 4 threads along x, and 64 along y.
# **How many sectors answer one of its requests?**
#
# <details><summary>Hint</summary>
#
# Threads join a warp in order of x first, then y. Sketch the part of the image that the first 32 cover.
#
# </details>

# %% answer="narrow_block_sectors"
# BEGIN SOLUTION
#: narrow_block_sectors = ...
narrow_block_sectors = 32 // 4  # a warp covers 8 rows, and takes half a sector from each
# END SOLUTION

# %% check="narrow_block_sectors" points=1
warplab.check(narrow_block_sectors, "narrow_block_sectors")

# %% [markdown]
# ## Measure


# %%
@cuda.jit
def copy_image(image, out):
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = image[row, col]


def sectors_per_load(profile):
    launch = profile.to_pandas().iloc[0]
    return launch.global_load_sectors / launch.global_load_requests


by_width |= {width: profile_column(width) for width in (8, 12, 24)}
for width in sorted(by_width):
    print(f"width {width:2}: {sectors_per_load(by_width[width]):2.0f} sectors a request")

image = np.ones((64, 1024), np.float32)
narrow = warplab.profile(copy_image[(256, 1), (4, 64)], image, np.empty_like(image))
print(f"blocks of (4, 64): {sectors_per_load(narrow):.0f} sectors a request")

warplab.compare(dict(sorted(by_width.items()))).plot()

# %% [markdown]
# The curve is the time against the table's width. It climbs with the waste, and levels off once no two lanes
# share anything. (That is at 16 columns and not 8, because the modelled T4 fetches sectors from DRAM in pairs.)
#
# Between DRAM and the threads lie two **caches**: small, fast memories that keep the sectors used lately. Each SM
# has its own **L1**, and all share the 4 MiB **L2**. If another warp soon wants the rest of a sector, a cache saves
# it the trip to DRAM. But a cache must also work through a request's sectors, so it only softens the cost.
#
# ## Speed it up
#
# A camera's raw `frame` is corrected by subtracting a `dark` frame, and multiplying each column by its `gain`. The
# kernel below does that, correctly and slowly.
#
# From here on, some exercises have **speed levels**: **bronze**, **silver** and **gold**, or only the top one or
# two. The check first tests your answer on many shapes, as any mistake means no marks. Then it takes the modelled
# time of all your launches, on one large shape. Each level allows some multiple of the time of a kernel of ours,
# with room for any sound version of the idea. No clock is involved, so a slow computer earns the same marks. The
# verdict says what the next level needs.
#
# **The task.** `calibrate(frame, dark, gain, out)` gets float32 device arrays. `gain` has shape `(cols,)` and the
# others `(rows, cols)`, with each size from 1 to a few thousand. It sets `out` to `(frame - dark) * gain`. Run the
# check once as it is, and then make it faster.
#
# **The marks.** It is timed at 640 × 1,024. Silver, for at most 1.8 times our time, earns 50%. Gold, for 1.2
# times, earns 100%. Being right earns nothing here, as it is right already.
#
# <details><summary>Hint 1</summary>
#
# Lanes 0 and 1 differ by one in x. How far apart in memory are their pixels?
#
# </details>
# <details><summary>Hint 2: it now leaves pixels unwritten</summary>
#
# The kernel and the launcher must agree on what x means. Which size should the grid's first number cover?
#
# </details>


# %% starter="calibrate"
@cuda.jit
def calibrate_kernel(frame, dark, gain, out):
    row, col = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = (frame[row, col] - dark[row, col]) * gain[col]


def calibrate(frame, dark, gain, out):
    rows, cols = out.shape
    grid = blocks_for(rows, 32), blocks_for(cols, 8)
    calibrate_kernel[grid, (32, 8)](frame, dark, gain, out)


# %% answer="calibrate"
@cuda.jit
def calibrate_kernel(frame, dark, gain, out):
    col, row = cuda.grid(2)  # the lanes of a warp differ in x, so x must be the last index
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = (frame[row, col] - dark[row, col]) * gain[col]


def calibrate(frame, dark, gain, out):
    rows, cols = out.shape
    grid = blocks_for(cols, 32), blocks_for(rows, 8)  # the grid's x now covers the columns too
    calibrate_kernel[grid, (32, 8)](frame, dark, gain, out)


# %% check="calibrate" points=4
warplab.check(calibrate)

# %% [markdown]
# ## Choosing a layout
#
# Sometimes it is the data that must move. A simulation keeps 32 numbers, or *fields*, for each particle: its mass,
# position, velocity and so on. There are two ways to store them.
#
# | Layout | Shape | Side by side in memory |
# |:--|:--|:--|
# | **array of structs**, here `records` | a row for each particle | all the fields of one particle |
# | **struct of arrays**, here `fields` | a row for each field | one field of all the particles |
#
# Here is every particle's momentum, from its mass in field 0 and its speed in field 4, in both layouts.


# %%
@cuda.jit
def from_records(records, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = records[i, 0] * records[i, 4]


@cuda.jit
def from_fields(fields, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = fields[0, i] * fields[4, i]


n = 131_072
random = np.random.default_rng(0)
records = random.random((n, 32), np.float32)
fields = np.ascontiguousarray(records.T)  # .T alone swaps the indices, and moves no bytes
momenta = np.empty(n, np.float32)

warplab.compare(
    {
        "array of structs": warplab.profile(from_records[n // 256, 256], records, momenta),
        "struct of arrays": warplab.profile(from_fields[n // 256, 256], fields, momenta),
    }
)

# %% [markdown]
# A warp wants the same field of 32 neighbouring particles, and the struct of arrays has those together. That makes
# it the usual choice on a GPU. But it is not a law. The question is always the same: **what do the 32 lanes want at
# the same moment, and does it lie side by side?**
#
# ## Write a kernel
#
# Some particles have hit a detector, and we want everything about them.
#
# **The task.** `fetch_particles(records, fields, chosen, out)` sets `out` to `records[chosen]`. You get the same
# float32 data in both layouts, and may read either: `records` has shape `(n, width)`, and `fields` has
# `(width, n)`. `chosen` holds `m` int32 particle numbers, in random order and perhaps with repeats. `out` is float32,
# with shape `(m, width)`. `width` is from 1 to 100, and `m` from 1 to 50,000.
#
# **The marks.** 50% for being right at every shape. Gold, for 100%, is at most 1.6 times our time to fetch 20,480
# of 131,072 particles, with 32 fields each.
#
# <details><summary>Hint 1</summary>
#
# Suppose that each lane takes one chosen particle. Are its neighbours' particles anywhere near its own, in either
# layout? And where do the lanes write?
#
# </details>
# <details><summary>Hint 2</summary>
#
# A thread need not stand for a particle. Find 32 values that lie side by side both in `out` and in one of the
# inputs, and give those to one warp.
#
# </details>


# %% answer="fetch_particles"
@cuda.jit
def fetch_kernel(records, fields, chosen, out):
    # BEGIN SOLUTION
    # The particles are scattered, but the fields of one record are together. So a warp takes
    # one particle, and its lanes take the fields: 4 sectors to read, and 4 to write.
    field, k = cuda.grid(2)
    if k < out.shape[0] and field < out.shape[1]:
        out[k, field] = records[chosen[k], field]
    # END SOLUTION


def fetch_particles(records, fields, chosen, out):
    # BEGIN SOLUTION
    m, width = out.shape
    grid = blocks_for(width, 32), blocks_for(m, 8)
    fetch_kernel[grid, (32, 8)](records, fields, chosen, out)
    # END SOLUTION


# %% check="fetch_particles" points=6
warplab.check(fetch_particles)

# %% [markdown]
# Compare yours with the recipe that won for momenta: a thread for each particle, on the struct of arrays. That one
# is in `warplab.kernels`, with the other kernels that set the speed levels.

# %%
chosen = random.integers(n, size=20_480, dtype=np.int32)
arrays = records, fields, chosen, np.empty((chosen.size, 32), np.float32)

warplab.compare(
    {
        "a thread per particle": warplab.profile(layout.from_fields, *arrays),
        "yours": warplab.profile(fetch_particles, *arrays),
    }
)

# %% [markdown]
# ## Summary
#
# - A warp's load or store is one request, and costs a 32-byte sector for each that it touches.
# - For 32 float32 values, 4 sectors is the best and 32 the worst. A profile shows which you have.
# - Arrays are row-major, so let `threadIdx.x` run along the last index.
# - Choose the layout that puts side by side what a warp wants at one moment.
#
# **Explain why.** 40,960 threads must cover an array 100 times that long. On a CPU you would give each thread its
# own 100 elements in a row. A grid-stride loop makes each thread jump 40,960 elements at every step, and yet on a
# GPU it is the faster of the two. Why? Count the sectors of one request in each. Double-click the next cell to
# answer. A person marks this one.

# %% [markdown] question="why_stride_beats_chunks" points=2
# A request is made of what the 32 lanes read in the same step, not of what one thread reads over time. In the
# grid-stride loop they read 32 neighbours: 4 sectors, fully used. With a chunk each they are 400 bytes apart: 32
# sectors, with 4 bytes used of each, and only the caches can save the rest for later steps.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answers stay as they are.
#
# 1. Write both loops of the question for `out[i] = x[i]`, and compare them. Draw a tiny launch of each with
#    `.touches()`.
# 2. Predict the sectors of a request for `x[i + 1]`, for `x[x.size - 1 - i]` and for `x[0]`. Then draw each with
#    `.request()`. Must the lanes be in order?
# 3. *Hard.* Write a kernel that makes `fields` from `records`. Can you coalesce both its loads and its stores? Find
#    the block shape that does least harm. [A later lesson](../02_tiling/02_transpose.ipynb) has a tool for this.
#
# ## Your score

# %%
warplab.progress("01_execution_model/04_coalescing")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save,
# and submit this `.ipynb` file.
#
# **Next:** [Races and atomics](05_atomics.ipynb), where many threads want to write to the same place.
