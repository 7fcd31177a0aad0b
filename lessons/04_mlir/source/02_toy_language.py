# %% [markdown]
# # A toy language
#
# After this lesson you can take a small language from text to a dialect of its own, add operations to it, and have the
# compiler work out every shape. You need [operations, values and types](01_ir.ipynb). Allow about 80 minutes.

# %%
import ast
import inspect

import matplotlib.pyplot as plt
from xdsl.irdl import irdl_op_definition, operand_def

import warplab
from warplab import mat

warplab.use()

# %% [markdown]
# ## Mat
#
# Nobody wants to write models in IR. A compiler's **front end** reads a friendlier language and produces the IR. MLIR's
# own [Toy tutorial](https://mlir.llvm.org/docs/Tutorials/Toy/) builds one in C++. Ours is called Mat, and is about 200
# lines of Python.
#
# Every value in Mat is a float32 matrix. A program is one function, whose parameters state their shapes. It has `@`,
# `+`, `*`, a number times a matrix, `transpose` and `relu`, which sets negative elements to 0. As in NumPy, `+` and `*`
# stretch an axis of size 1 to fit.

# %%
source = """
def layer(x: [4, 8], w: [3, 8], bias: [1, 3]):
    scores = x @ transpose(w) + bias
    return 2 * relu(scores)
"""

# %% [markdown]
# ## From text to a tree
#
# A **parser** turns text into an **abstract syntax tree**, or AST. Mat borrows Python's syntax, as Triton does, so
# Python's `ast` module is its parser. The text is never run.

# %%
function = ast.parse(source).body[0]
print(ast.dump(function.body[0], indent=2))


# %%
def draw(node, x=0.0, y=0, spread=1.0):
    match node:
        case ast.BinOp(left, operator, right):
            label, children = type(operator).__name__, [left, right]
        case ast.Call(called, children):
            label = called.id
        case _:
            label, children = ast.unparse(node), []
    for number, child in enumerate(children):
        child_x = x + spread * (number - (len(children) - 1) / 2)
        plt.plot([x, child_x], [y, y - 1], color="grey")
        draw(child, child_x, y - 1, spread / 1.5)
    plt.text(x, y, label, ha="center", va="center", bbox={"boxstyle": "round", "fc": "white"})


plt.figure(figsize=(4.5, 2.6)).gca().axis("off")
draw(function.body[0].value)

# %% [markdown]
# This is `x @ transpose(w) + bias`. Each node needs the nodes below it. The parser has settled that `@` comes before
# `+`, so nothing later has to think about precedence or brackets.
#
# A tree is the place for warnings about the source, since it still has the programmer's names.
#
# **The task.** `unused_names(source)` returns a list of the parameters and variables that the returned value does not
# depend on, in any order. A name that feeds only unused variables is unused too. No name is assigned twice.
#
# You will want `function.args.args`, each with an `.arg`, and `function.body`. Each statement there has a `.value`, and
# all but the last have `.targets[0].id`. `ast.walk(node)` gives every node in a tree, and a variable is an `ast.Name`
# with an `.id`.
#
# <details><summary>Hint 1</summary>
#
# Which names are certainly needed? Given those, is it easier to go down the statements, or up?
#
# </details>
# <details><summary>Hint 2</summary>
#
# Keep a set of needed names. When does a statement add the names on its right side to the set?
#
# </details>


# %% answer="unused_names"
def unused_names(source):
    function = ast.parse(source).body[0]
    # BEGIN SOLUTION
    *assignments, returning = function.body

    def names_in(expression):
        return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}

    needed = names_in(returning.value)
    for statement in reversed(assignments):  # every use comes after its definition
        if statement.targets[0].id in needed:
            needed |= names_in(statement.value)
    defined = [item.arg for item in function.args.args] + [item.targets[0].id for item in assignments]
    return [name for name in defined if name not in needed]
    # END SOLUTION


# %% check="unused_names" points=3
warplab.check(unused_names)

# %% [markdown]
# ## From a tree to IR
#
# The front end walks each tree from the leaves up, and appends one operation for each operator or call. It keeps a
# dictionary from the source's names to SSA values.
#
# The operations belong to a new dialect, `mat`. MLIR's own dialects are defined in C++ and TableGen, which needs a
# build of LLVM. We use [xDSL](https://xdsl.dev/), which has the same operations, regions and text in pure Python.

# %%
module = mat.to_ir(source)
print(module)

# %% [markdown]
# The operations are printed in the generic form, since we gave them no shorthand. A `tensor` is an array as a *value*:
# unlike a memref it has no address, and never changes. `tensor<*xf32>` is one whose shape is not known.
#
# **Predict.** **How many `mat` operations does the front end make for this program?**
#
# ```python
# def f(a: [2, 3]):
#     square = a @ transpose(a)
#     copy = square
#     spare = 3 * copy
#     return relu(copy) + a @ transpose(a)
# ```
#
# <details><summary>Hint</summary>
#
# Draw the tree of each line. Which nodes become operations, and which only look a name up?
#
# </details>

# %% answer="toy_operations"
# BEGIN SOLUTION
#: toy_operations = ...
toy_operations = 2 + 0 + 1 + 4  # line by line
# END SOLUTION

# %% check="toy_operations" points=1
warplab.check(toy_operations, "toy_operations")

# %% [markdown]
# ## What an operation is made of
#
# This is the whole definition of `mat.matmul`. It has a name and two operands, and a rule that gives its result's shape
# from theirs. Its base class adds one result, and a **trait**, a property that passes can rely on: it has no side
# effects.

# %%
print(inspect.getsource(mat.Matmul))

# %% [markdown]
# ## Shape inference
#
# Fast code needs to know its sizes. **Shape inference** works them out from the parameters' shapes. It is a pass, and a
# short one.

# %%
print(inspect.getsource(mat.infer_shapes))
print(mat.infer_shapes(module))

# %% [markdown]
# One sweep is enough, because in SSA form each value is defined before it is used. And the pass names no particular
# operation. It asks each for its `result_shape`. A method that unrelated operations all offer is called an
# **interface**. Interfaces are how one pass in MLIR can serve dialects that its author never saw.
#
# The same pass finds mistakes, before any data exists.

# %%
try:
    mat.infer_shapes(mat.to_ir(source.replace("transpose(w)", "w")))
except mat.MatError as error:
    print(error)

# %% [markdown]
# ## Grow the language
#
# Here is a new operation, which reverses the order of the rows. `to_ir` takes the name that programs will call it by.


# %%
@irdl_op_definition
class Flip(mat.Op):
    name = "mat.flip"
    x = operand_def()

    def result_shape(self, x):
        return x


print(mat.infer_shapes(mat.to_ir("def f(a: [2, 5]): return flip(transpose(a))", flip=Flip)))

# %% [markdown]
# Notice what the definition lacks: nothing says that it reverses anything. An operation gets its meaning from the
# passes that rewrite it, which is the next lesson's subject.
#
# **The task.** Define two more.
#
# - `RowSum`, named `mat.rowsum`, adds up each row of one matrix. The result is a matrix with one column.
# - `Beside`, named `mat.beside`, puts two matrices side by side. If their numbers of rows differ, it raises
#   `mat.MatError`. It does not stretch.
#
# The check compiles several programs with `compile_more`. It compares the shapes in your IR with NumPy's, and expects
# bad programs to be turned down.
#
# <details><summary>Hint 1</summary>
#
# How many `operand_def()` does each need? `result_shape` gets one shape for each of them, as a pair of rows and
# columns.
#
# </details>
# <details><summary>Hint 2</summary>
#
# Try `print(compile_more("def f(a: [2, 3], b: [2, 4]): return beside(a, b)"))`. What does `np.hstack` give for those
# shapes?
#
# </details>


# %% answer="new_operations"
@irdl_op_definition
class RowSum(mat.Op):
    name = "mat.rowsum"
    # BEGIN SOLUTION
    #: x = operand_def()
    #:
    #: def result_shape(self, x):
    #:     raise NotImplementedError()
    x = operand_def()

    def result_shape(self, x):
        return x[0], 1  # still a matrix, so that + and * can stretch it

    # END SOLUTION


@irdl_op_definition
class Beside(mat.Op):
    name = "mat.beside"
    # BEGIN SOLUTION
    #: # YOUR CODE HERE
    left = operand_def()
    right = operand_def()

    def result_shape(self, left, right):
        if left[0] != right[0]:
            raise mat.MatError(f"cannot put {left} beside {right}")
        return left[0], left[1] + right[1]

    # END SOLUTION


# %%
def compile_more(source):
    """The IR with its shapes, or None if shape inference turns the program down."""
    module = mat.to_ir(source, rowsum=RowSum, beside=Beside)
    try:
        return mat.infer_shapes(module)
    except mat.MatError:
        return None


# %% check="new_operations" points=4
warplab.check(compile_more, "new_operations")

# %% [markdown]
# ## Hand it to MLIR
#
# xDSL and MLIR read the same text. So the real MLIR can take our module, though it has never heard of `mat`. It checks
# what it can: the function, the types, and that each value is defined before its use. Can it also clean up? `cse`
# merges repeated operations, and `canonicalize` removes unused ones.

# %%
wasteful = """
def f(a: [2, 3]):
    spare = relu(a)
    return transpose(a) + transpose(a)
"""
warplab.mlir(mat.infer_shapes(mat.to_ir(wasteful))).passes("cse, canonicalize")

# %% [markdown]
# It changed nothing. For all that MLIR knows, `mat.relu` prints a page or launches a rocket. Our trait lives in Python,
# and did not travel with the text. A compiler may do only what it can prove harmless, and a dialect is how you tell it
# what is.
#
# ## Summary
#
# - A front end parses text into a tree, and walks the tree to emit operations.
# - A dialect defines operations: their operands, results, traits and rules.
# - Shape inference is one sweep over SSA values. Through an interface, it serves operations that are added later.
# - The generic form lets tools exchange IR without sharing its meaning.
#
# **Explain why.** The front end could emit loops over memrefs straight away, and skip the `mat` dialect. Name one check
# and one optimisation that would become much harder, and say why. Double-click the next cell to answer. A person marks
# this one.

# %% [markdown] question="why_a_dialect" points=2
# Checking shapes would be harder: with mat.matmul it is one comparison, with an error in the user's terms, but in loops
# a mismatch is only an index that may run out of bounds. Removing transpose(transpose(x)) would be harder too. In the
# dialect it is two operations, one feeding the other. As loops it is two nests that communicate through memory, and the
# compiler must prove from their indices that the second undoes the first, and that nothing else reads or writes the
# buffer.

# %% [markdown]
# ## Go further
#
# These are not marked. Work in new cells, so that your answers stay as they are.
#
# 1. Write `unused_names` again on the IR. `module.walk()` gives the operations, and each value has `.uses`. What became
#    easier, and what was lost?
# 2. Write a pass that counts a module's multiply-adds, with `mat.shape(operand)`. Then make it an interface, so that
#    your new operations report their own cost.
# 3. *Hard.* Let a parameter's rows be a name, as in `x: [n, 8]`. What must `result_shape` do when it compares `n` with
#    4, or with `m`? Which errors can now be found only at run time?
#
# ## Your score

# %%
warplab.progress("04_mlir/02_toy_language")

# %% [markdown]
# **To hand in:** choose *Kernel → Restart Kernel and Run All Cells*, see that your checks still pass, save, and submit
# this `.ipynb` file.
#
# **Next:** [Rewrites](03_rewrites.ipynb) make Mat's programs faster, and make them run.
