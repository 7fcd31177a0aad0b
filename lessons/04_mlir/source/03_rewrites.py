# %% [markdown]
# # Rewrites
#
# After this lesson you can write patterns that make a program cheaper, tell a sound one from an unsound one, and lower
# a dialect until it runs. You need [Mat](02_toy_language.ipynb) and [`linalg`](01_ir.ipynb). Allow about 100 minutes.

# %%
import matplotlib.pyplot as plt
import numpy as np
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import AffineMapAttr, FloatAttr, f32
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Region
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.pattern_rewriter import RewritePattern

import warplab
from warplab import mat

warplab.use()

# %% [markdown]
# ## Canonical form
#
# Most of a compiler's work is done by **rewrite patterns**. Each looks for a few connected operations, and replaces
# them with others that give the same result. A driver applies the patterns until none matches.
#
# MLIR's `canonicalize` pass runs the patterns that every dialect brings along. It **folds** operations on constants
# into their results, drops identities such as `x * 1`, and removes operations that nothing uses. The aim is one
# spelling for each computation, so that later patterns need to know only that one. Its partner `cse`, for common
# subexpression elimination, merges operations that are the same.

# %% language="mlir" magic_args="clumsy"
# func.func @clumsy(%x: i32, %y: i32) -> i32 {
#   %one = arith.constant 1 : i32
#   %two = arith.constant 2 : i32
#   %three = arith.constant 3 : i32
#   %five = arith.addi %two, %three : i32
#   %same = arith.muli %x, %one : i32
#   %left = arith.muli %same, %five : i32
#   %right = arith.muli %five, %x : i32
#   %spare = arith.divsi %y, %two : i32
#   %sum = arith.addi %left, %right : i32
#   return %sum : i32
# }

# %% [markdown]
# **Predict.** **How many `arith` operations are left after `canonicalize, cse`?** Afterwards, see
# `clumsy.steps("canonicalize, cse")`.
#
# <details><summary>Hint</summary>
#
# Canonical form puts a constant on the right of a product. What do `%left` and `%right` look like then?
#
# </details>

# %% answer="operations_left"
# BEGIN SOLUTION
#: operations_left = ...
operations_left = 3  # the constant 5, x * 5, and that plus itself
# END SOLUTION

# %% check="operations_left" points=1
warplab.check(operations_left, "operations_left")

# %% [markdown]
# ## A pattern of our own
#
# The driver offers each operation to each pattern. A value's `.owner` is the operation that made it, so a pattern can
# look up the chain. `rewriter.replace(op, new_operations)` inserts the new ones, and sends all uses of the old result
# to the last of them. To reuse an existing value, pass it as a third argument.


# %%
class CancelTransposes(RewritePattern):
    """transpose(transpose(x)) -> x"""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, mat.Transpose) and isinstance(inner := op.x.owner, mat.Transpose):
            rewriter.replace(op, [], [inner.x])


class JoinScales(RewritePattern):
    """a * (b * x) -> (a * b) * x"""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, mat.Scale) and isinstance(inner := op.x.owner, mat.Scale):
            rewriter.replace(op, [mat.Scale(inner.x, op.factor * inner.factor)])


def compile_with(source, *patterns):
    return mat.rewrite(mat.infer_shapes(mat.to_ir(source)), *patterns)


source = "def f(x: [2, 3]): return 2 * transpose(transpose(3 * x))"
print(compile_with(source, CancelTransposes(), JoinScales()))

# %% [markdown]
# Four operations became one. Neither pattern could have done that alone: the first made the match for the second. And
# neither erased the inner operation, since something else might use it. The driver removed it once nothing did.
#
# ## A pattern that counts
#
# Multiplying `(m, k)` by `(k, n)` takes `m * k * n` multiply-adds. `(a @ b) @ c` equals `a @ (b @ c)`, but the two can
# differ enormously in cost. No compiler that sees only loops will find that.

# %%
widths, m, k, n = 2 ** np.arange(13), 64, 1024, 64  # a is (m, k), b is (k, n), c is (n, width)
plt.figure(figsize=(6, 2.8))
plt.loglog(widths, m * k * n + m * n * widths, label="(a @ b) @ c")
plt.loglog(widths, k * n * widths + m * k * widths, "--", label="a @ (b @ c)")
plt.gca().set(xlabel="columns of c", ylabel="multiply-adds")
plt.legend()
plt.show()

# %% [markdown]
# The lines cross, so the pattern has to look at the shapes.
#
# **The task.** Write `Regroup`. It rewrites `(a @ b) @ c` as `a @ (b @ c)` whenever that leaves the program with fewer
# multiply-adds. The check runs your IR and counts them.
#
# A `mat.Matmul` has a `.left`, a `.right` and a `.result`, and `mat.Matmul(left, right)` makes one. `mat.shape(value)`
# gives a shape, and `value.has_one_use()` says whether just one operation uses it.
#
# <details><summary>Hint 1</summary>
#
# Name the four sizes. What do the two products cost before, and what do the two cost after?
#
# </details>
# <details><summary>Hint 2</summary>
#
# You make two operations, and the second takes the first one's `.result`. And what do you save if `a @ b` is also
# needed somewhere else?
#
# </details>


# %% answer="regroup"
class Regroup(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        # BEGIN SOLUTION
        if not (isinstance(op, mat.Matmul) and isinstance(inner := op.left.owner, mat.Matmul)):
            return
        a, b, c = inner.left, inner.right, op.right
        (m, k), (n, p) = mat.shape(a), mat.shape(c)
        saved = m * n * p + m * k * n * inner.result.has_one_use()  # another use keeps a @ b alive
        if k * n * p + m * k * p < saved:
            first = mat.Matmul(b, c)
            rewriter.replace(op, [first, mat.Matmul(a, first.result)])
        # END SOLUTION


def regroup(source):
    return compile_with(source, Regroup())


# %% check="regroup" points=4
warplab.check(regroup)

# %% [markdown]
# Regrouping changes how float32 sums round. That is why MLIR will not do it to `arith.addf` unasked, and why a language
# must say which rewrites it allows.
#
# ## Find the bug
#
# A pattern is **sound** if it keeps the result for *every* input. Nothing checks that for you. This one lifts a scale
# out of a `relu`, so that `JoinScales` can merge it with the next. It passed its author's test.
#
# **The task.** Make it sound. It must still apply wherever it is right.
#
# <details><summary>Hint</summary>
#
# Is `relu(c * x)` always `c * relu(x)`? Try a few values of `c` and `x`, and do not be kind.
#
# </details>


# %% starter="merge_scales"
class LiftScale(RewritePattern):
    """relu(c * x) -> c * relu(x)"""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, mat.Relu) and isinstance(inner := op.x.owner, mat.Scale):
            relu = mat.Relu(inner.x)
            rewriter.replace(op, [relu, mat.Scale(relu.result, inner.factor)])


def merge_scales(source):
    return compile_with(source, LiftScale(), JoinScales())


# %% answer="merge_scales"
class LiftScale(RewritePattern):
    """relu(c * x) -> c * relu(x), unless c is negative"""

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, mat.Relu) and isinstance(inner := op.x.owner, mat.Scale) and inner.factor >= 0:
            relu = mat.Relu(inner.x)
            rewriter.replace(op, [relu, mat.Scale(relu.result, inner.factor)])


def merge_scales(source):
    return compile_with(source, LiftScale(), JoinScales())


# %% check="merge_scales" points=2
warplab.check(merge_scales)

# %% [markdown]
# ## Lowering is rewriting too
#
# To run Mat, we replace each operation with ones that MLIR knows. All but the product work element by element, so one
# pattern turns each into a `linalg.generic`. It makes the three things that you wrote by hand: iterators, maps and a
# body.
#
# On tensors, a `linalg` operation cannot write into its `outs`. It returns a new tensor, and `outs` gives the shape and
# the starting values. `tensor.empty` is a tensor whose values are undefined.


# %%
def constant(number):
    return arith.ConstantOp(FloatAttr(number, f32))


BODIES = {
    mat.Add: lambda op, a, b: arith.AddfOp(a, b),
    mat.Mul: lambda op, a, b: arith.MulfOp(a, b),
    mat.Scale: lambda op, x: arith.MulfOp(x, constant(op.factor)),
    mat.Relu: lambda op, x: arith.MaximumfOp(x, constant(0.0)),
    mat.Transpose: lambda op, x: x,
}


def indexing_map(value, axes=(0, 1)):
    """An axis of size 1 is always read at 0, which stretches it."""
    sizes = zip(axes, mat.shape(value), strict=True)
    indices = [
        AffineExpr.dimension(axis) if size > 1 else AffineExpr.constant(0) for axis, size in sizes
    ]
    return AffineMapAttr(AffineMap(2, 0, tuple(indices)))


class LowerElementwise(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if type(op) not in BODIES:
            return
        body = Block(arg_types=[f32] * (len(op.operands) + 1))
        with ImplicitBuilder(body):  # operations that are made in here go into the body
            linalg.YieldOp(BODIES[type(op)](op, *body.args[:-1]))
        axes = (1, 0) if isinstance(op, mat.Transpose) else (0, 1)
        maps = [
            *(indexing_map(value, axes) for value in op.operands),
            AffineMapAttr(AffineMap.identity(2)),
        ]
        empty, loops = tensor.EmptyOp([], op.result.type), [IteratorTypeAttr.parallel()] * 2
        generic = linalg.GenericOp(
            op.operands, empty.results, Region(body), maps, loops, [op.result.type]
        )
        rewriter.replace(op, [empty, generic])


source = "def f(x: [2, 3], bias: [1, 2]): return relu(transpose(x) + bias)"
lowered = warplab.mlir(compile_with(source, LowerElementwise()))
lowered["f"](np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[-2, 10]]))

# %% [markdown]
# Our language runs. And now that MLIR knows every operation, its own patterns apply. Here it fuses the three into one,
# which needs no tensors in between.

# %%
lowered.steps("linalg-fuse-elementwise-ops")

# %% [markdown]
# **The task.** Lower `mat.Matmul` to `linalg.matmul`, which computes `outs + left @ right`. The check compiles whole
# programs with your pattern and ours, and runs them on the virtual GPU.
#
# `linalg.MatmulOp(inputs, outputs)` and `linalg.FillOp(inputs, outputs)` each take two lists of values. An operation's
# values are its `.results`.
#
# <details><summary>Hint 1</summary>
#
# In the first lesson, what came before the `linalg.generic` that added things up? What would happen without it?
#
# </details>
# <details><summary>Hint 2</summary>
#
# Four new operations are needed, counting a constant. `rewriter.replace` wants all of them, each before its first use.
#
# </details>


# %% answer="to_linalg"
class LowerMatmul(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        # BEGIN SOLUTION
        if isinstance(op, mat.Matmul):
            zero, empty = constant(0.0), tensor.EmptyOp([], op.result.type)
            zeros = linalg.FillOp(zero.results, empty.results)  # the product is added to this
            product = linalg.MatmulOp([op.left, op.right], zeros.results)
            rewriter.replace(op, [zero, empty, zeros, product])
        # END SOLUTION


def to_linalg(source):
    return compile_with(source, LowerElementwise(), LowerMatmul())


# %% check="to_linalg" points=4
warplab.check(to_linalg)

# %% [markdown]
# ## Summary
#
# - A pattern matches a few operations and replaces them. A driver repeats that until nothing matches.
# - Small patterns work together, and canonical form keeps each of them small.
# - A rewrite must be sound, and should be profitable. Those are separate questions, and both are yours to answer.
# - Lowering uses the same machinery. Optimise at the highest level at which you can see the chance.
#
# **Explain why.** Suppose that you add the mirror of `Regroup`, from `a @ (b @ c)` to `(a @ b) @ c`, and both patterns
# apply when the cost is lower *or equal*. What happens for three square matrices? Why is it safe with a strict
# comparison? Double-click the next cell to answer. A person marks this one.

# %% [markdown] question="why_rewrites_end" points=2
# For square matrices both groupings cost the same, so each pattern matches the other's result, and the driver goes back
# and forth for ever, or until its limit. With a strict comparison every rewrite lowers the program's count of
# multiply-adds. That count is a whole number and cannot go below zero, so there can be only finitely many rewrites.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answers stay as they are.
#
# 1. Write `a @ c + b @ c -> (a + b) @ c`. When is it profitable? Is it sound if `+` stretches one of its operands?
# 2. Lower your `mat.rowsum` from the last lesson. It needs a reduction iterator.
# 3. *Hard.* Find a chain of four or five matrices for which `Regroup` and its mirror stop short of the cheapest
#    grouping. Then write a pass that finds the cheapest, by dynamic programming.
#
# ## Your score

# %%
warplab.progress("04_mlir/03_rewrites")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save, and submit
# this `.ipynb` file.
#
# **Next:** [Schedules](04_schedules.ipynb) decide the order in which `linalg` does its work.
