# %% [markdown]
# # Reading and writing IR
#
# After this lesson you can read MLIR, write a loop and a reduction in it, and run them. You need [the look inside
# Triton's compiler](../03_triton/07_compiler.ipynb), where you first met IR. Allow about 80 minutes.

# %%
import collections

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import warplab

warplab.use()

# %% [markdown]
# ## Operations and values
#
# Every compiler needs an **intermediate representation**, or IR, with a parser, a printer, checks and optimisations.
# [MLIR](https://mlir.llvm.org/) supplies all of that once, and lets each compiler add its own operations. Triton, JAX
# and IREE are built on it. This module uses the real thing, from the LLVM project.
#
# A cell that starts with `%%mlir first` holds IR, and gives it the Python name `first`.

# %% language="mlir" magic_args="first"
# func.func @average(%a: f32, %b: f32) -> f32 {
#   %half = arith.constant 0.5 : f32
#   %sum = arith.addf %a, %b : f32
#   %mean = arith.mulf %sum, %half : f32
#   return %mean : f32
# }

# %%
first["average"](3, 4)

# %% [markdown]
# That call compiled the function to machine code, and ran it on your CPU.
#
# - Each line is an **operation**. It takes some **values**, its operands, and gives others, its results.
# - A value's name starts with `%`, and a function's with `@`.
# - Each value is defined exactly once, and never changes. That is **static single assignment**, or SSA. To learn where
#   an operand came from, a compiler has just one place to look.
# - Each value has a **type**, such as `f32`, `i32`, `i1` for true or false, or `index` for sizes and positions.
# - The word before the dot is the **dialect**, a family of operations. `arith` has arithmetic, and `func` has
#   functions. Even a constant is an operation.
#
# What you typed is shorthand. Underneath, all operations have one shape: a name, operands, fixed settings called
# **attributes** in `<{ }>`, and types. The function is an operation too.

# %%
print(first.generic())

# %% [markdown]
# Nothing converts by itself, and MLIR says so before anything runs. Expect to see this message often.

# %%
try:
    warplab.mlir("""
    func.func @scaled(%x: f32, %n: index) -> f32 {
      %y = arith.mulf %x, %n : f32
      return %y : f32
    }""")
except ValueError as error:
    print(error)

# %% [markdown]
# ## Regions
#
# An operation may contain other operations, in a **region** between braces. That is how the `scf` dialect, for
# structured control flow, writes loops and branches.
#
# But if no value ever changes, how does a loop keep a total? It hands values from each round to the next. `iter_args`
# names them and gives their first values, and `scf.yield` gives their next ones. What the last round yields is the
# loop's result. As with `range`, the upper bound is left out.

# %% language="mlir" magic_args="puzzle"
# func.func @puzzle() -> index {
#   %c0 = arith.constant 0 : index
#   %c1 = arith.constant 1 : index
#   %c2 = arith.constant 2 : index
#   %c4 = arith.constant 4 : index
#   %c9 = arith.constant 9 : index
#   %r:2 = scf.for %i = %c1 to %c9 step %c2 iter_args(%a = %c0, %b = %c1) -> (index, index) {
#     %next = arith.addi %a, %i : index
#     scf.yield %b, %next : index, index
#   }
#   %answer = arith.subi %r#1, %c4 : index
#   return %answer : index
# }

# %% [markdown]
# **Predict.** `%r:2` names two results, `%r#0` and `%r#1`. **What does the function return?** Work it out by hand.
# Afterwards, `puzzle["puzzle"]()` runs it.
#
# <details><summary>Hint</summary>
#
# Make a table with a row for each round, and columns for `%i`, `%a`, `%b` and `%next`.
#
# </details>

# %% answer="carried_values"
# BEGIN SOLUTION
#: carried_values = ...
a, b = 0, 1
for i in range(1, 9, 2):
    a, b = b, a + i  # the yield
carried_values = b - 4
# END SOLUTION

# %% check="carried_values" points=1
warplab.check(carried_values, "carried_values")

# %% [markdown]
# ## Memory
#
# A `memref<4x?xf32>` refers to an array in memory, here with 4 rows and a number of columns that is not known yet. The
# reference never changes, but what it refers to can. `memref.dim` asks for the size of an axis.

# %% language="mlir" magic_args="doubling"
# func.func @double(%x: memref<?xf32>, %out: memref<?xf32>) {
#   %c0 = arith.constant 0 : index
#   %c1 = arith.constant 1 : index
#   %n = memref.dim %x, %c0 : memref<?xf32>
#   scf.for %i = %c0 to %n step %c1 {
#     %value = memref.load %x[%i] : memref<?xf32>
#     %twice = arith.addf %value, %value : f32
#     memref.store %twice, %out[%i] : memref<?xf32>
#   }
#   return
# }

# %%
x, out = np.float32([1, 2, 3]), np.zeros(3, np.float32)
doubling["double"](x, out)
out

# %% [markdown]
# Try it with a shorter `out`. On the CPU, every index is checked.
#
# **The task.** Write the dot product of `x` and `y`, of the same length, at least 1. Use an `scf.for` that
# carries the sum. The check compiles your IR and runs it as a single thread on the virtual GPU, and calls the returned
# number `out`.
#
# <details><summary>Hint 1</summary>
#
# Start from `@double`. Which of its lines can stay? What takes the place of the store?
#
# </details>
# <details><summary>Hint 2</summary>
#
# With one carried value, the loop's head ends in `iter_args(%name = %first) -> (f32)`, and the loop needs a name for
# its result.
#
# </details>

# %% answer="ir_dot" language="mlir" magic_args="ir_dot"
# func.func @dot(%x: memref<?xf32>, %y: memref<?xf32>) -> f32 {
#   %zero = arith.constant 0.0 : f32
#   // BEGIN SOLUTION
#   //: // YOUR CODE HERE
#   //: return %zero : f32
#   %c0 = arith.constant 0 : index
#   %c1 = arith.constant 1 : index
#   %n = memref.dim %x, %c0 : memref<?xf32>
#   %total = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %zero) -> (f32) {
#     %left = memref.load %x[%i] : memref<?xf32>
#     %right = memref.load %y[%i] : memref<?xf32>
#     %term = arith.mulf %left, %right : f32
#     %more = arith.addf %so_far, %term : f32
#     scf.yield %more : f32  // the next round's %so_far
#   }
#   return %total : f32
#   // END SOLUTION
# }

# %% check="ir_dot" points=3
warplab.check(ir_dot, "ir_dot")

# %% [markdown]
# ## Find the bugs
#
# MLIR checks that IR is well formed, not that it is right. This function should return the largest element of `x`. It
# gives 9 for `[1, 4, 9]`, and yet it has two bugs. **Mend both.**
#
# <details><summary>Hint 1</summary>
#
# Try `ir_peak["peak"](np.float32([1, 9, 4]))`. Which named value does the loop never use?
#
# </details>
# <details><summary>Hint 2</summary>
#
# What if every element is negative? `x` always has at least one.
#
# </details>

# %% starter="ir_peak" language="mlir" magic_args="ir_peak"
# func.func @peak(%x: memref<?xf32>) -> f32 {
#   %c0 = arith.constant 0 : index
#   %c1 = arith.constant 1 : index
#   %n = memref.dim %x, %c0 : memref<?xf32>
#   %best = arith.constant 0.0 : f32
#   %peak = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %best) -> (f32) {
#     %value = memref.load %x[%i] : memref<?xf32>
#     %larger = arith.maximumf %best, %value : f32
#     scf.yield %larger : f32
#   }
#   return %peak : f32
# }

# %% answer="ir_peak" language="mlir" magic_args="ir_peak"
# func.func @peak(%x: memref<?xf32>) -> f32 {
#   %c0 = arith.constant 0 : index
#   %c1 = arith.constant 1 : index
#   %n = memref.dim %x, %c0 : memref<?xf32>
#   %first = memref.load %x[%c0] : memref<?xf32>  // 0 would beat every negative element
#   %peak = scf.for %i = %c1 to %n step %c1 iter_args(%so_far = %first) -> (f32) {
#     %value = memref.load %x[%i] : memref<?xf32>
#     %larger = arith.maximumf %so_far, %value : f32  // %first never changes, and %so_far is new each round
#     scf.yield %larger : f32
#   }
#   return %peak : f32
# }

# %% check="ir_peak" points=2
warplab.check(ir_peak, "ir_peak")

# %% [markdown]
# ## Say what, not how
#
# A loop fixes an order. To tile it or run it in parallel, a compiler must first prove that the order does not matter.
# The `linalg` dialect spares it that. A `linalg.generic` states only:
#
# - its **iterators**, each `parallel` or a `reduction`. Their ranges come from the operands' shapes;
# - an **indexing map** for each operand, from the iterators to an element;
# - a body, which gets one element of each operand, the output's included, and yields the output's new value.
#   A line such as `^body(...)` names those elements.
#
# Here is `out[i] += a[i, k] * v[k]`. The `linalg.fill` clears `out` first.

# %% language="mlir" magic_args="products"
# func.func @matvec(%a: memref<?x?xf32>, %v: memref<?xf32>, %out: memref<?xf32>) {
#   %zero = arith.constant 0.0 : f32
#   linalg.fill ins(%zero : f32) outs(%out : memref<?xf32>)
#   linalg.generic {
#     iterator_types = ["parallel", "reduction"],
#     indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]
#   } ins(%a, %v : memref<?x?xf32>, memref<?xf32>) outs(%out : memref<?xf32>) {
#     ^body(%from_a: f32, %from_v: f32, %so_far: f32):
#       %term = arith.mulf %from_a, %from_v : f32
#       %more = arith.addf %so_far, %term : f32
#       linalg.yield %more : f32
#   }
#   return
# }

# %% [markdown]
# A **pass** rewrites a whole module, and a **pipeline** is a list of passes. `.passes(pipeline)` gives the result, and
# `.steps(pipeline)` shows each change. These three lower the function until only LLVM's own dialect is left.

# %%
pipeline = ["convert-linalg-to-loops", "convert-scf-to-cf", "convert-to-llvm"]
products.steps(", ".join(pipeline))

# %%
levels = {}
for count, name in enumerate(["as written", *pipeline]):
    operations = products.passes(", ".join(pipeline[:count])).counts().elements()
    levels[name] = collections.Counter(operation.split(".")[0] for operation in operations)
axes = pd.DataFrame(levels).T.plot.barh(stacked=True, figsize=(8, 2.6), xlabel="operations")
axes.invert_yaxis()
axes.legend(title="dialect", ncols=2)
plt.show()

# %% [markdown]
# Each bar is the same function after one more pass. Dialects mix freely, and each pass replaces just a few. The program
# grows as it is lowered, and says less: after the second pass there are only jumps, and nothing records that `i` was
# parallel.
#
# **The task.** `points` has the shape `(n, axes)` and `centres` has `(m, axes)`. Set `out[i, j]` to the squared
# distance from point `i` to centre `j`: the sum over `k` of `(points[i, k] - centres[j, k]) ** 2`. Use
# `linalg.generic`, and no loop. `out` starts unset.
#
# <details><summary>Hint 1</summary>
#
# How many iterators does the formula have? Which of them is missing from `out[i, j]`, and what does that make it?
#
# </details>
# <details><summary>Hint 2</summary>
#
# Every map has all the iterators on its left. On its right are the indices that the formula gives that array.
# `arith.subf` subtracts.
#
# </details>

# %% answer="ir_distances" language="mlir" magic_args="ir_distances"
# !matrix = memref<?x?xf32>  // a short name for a type
# func.func @distances(%points: !matrix, %centres: !matrix, %out: !matrix) {
#   // BEGIN SOLUTION
#   %zero = arith.constant 0.0 : f32
#   linalg.fill ins(%zero : f32) outs(%out : !matrix)
#   linalg.generic {
#     iterator_types = ["parallel", "parallel", "reduction"],  // k picks no element of out
#     indexing_maps = [
#       affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>
#     ]
#   } ins(%points, %centres : !matrix, !matrix) outs(%out : !matrix) {
#     ^body(%point: f32, %centre: f32, %so_far: f32):
#       %gap = arith.subf %point, %centre : f32
#       %square = arith.mulf %gap, %gap : f32
#       %more = arith.addf %so_far, %square : f32
#       linalg.yield %more : f32
#   }
#   // END SOLUTION
#   return
# }

# %% check="ir_distances" points=4
warplab.check(ir_distances, "ir_distances")

# %% [markdown]
# ## Summary
#
# - IR is operations, which take and give typed values. Each value is defined once.
# - Regions nest operations. A loop carries values with `iter_args` and `scf.yield`.
# - Dialects are levels of detail that can share a function. Passes lower one into another.
# - `linalg` says what is computed, and leaves the order open.
#
# **Explain why.** Your dot product could also be a `linalg.generic`, and both would lower to much the same loop. Why
# would a compiler for GPUs rather be given the `linalg` form? Double-click the next cell to answer. A person marks this
# one.

# %% [markdown] question="why_linalg" points=2
# The generic states which iterators are parallel or reductions, and exactly which element each one touches. So the
# compiler may tile it, reorder it or share it among threads without proving anything. In the loop, each round takes the
# total of the round before, and the compiler would have to recognise that as a reduction, and analyse the loads and
# stores, before it dared to change the order. Lowering throws that knowledge away, and it is hard to get back.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answers stay as they are.
#
# 1. Run `ir_distances.steps("convert-linalg-to-loops")`. Then change the order of your iterators, without changing the
#    result. What happens to the loops?
# 2. Look up `scf.if` and `arith.cmpf` in [MLIR's list of dialects](https://mlir.llvm.org/docs/Dialects/), and write a
#    function that counts the positive elements of an array.
# 3. *Hard.* Write one `linalg.generic` with two outputs, which finds both the distance to each point's nearest centre
#    and that centre's number. It takes your distances, and needs `linalg.index`.
#
# ## Your score

# %%
warplab.progress("04_mlir/01_ir")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save, and submit
# this `.ipynb` file.
#
# **Next:** [A toy language](02_toy_language.ipynb), with a dialect of its own.
