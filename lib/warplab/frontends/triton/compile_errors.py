"""Puts plain words on the errors that newcomers to Triton meet most."""

import ast
import os
import re
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from warplab.driver.current import current_device
from warplab.frontends.triton.unfilled import places_in
from warplab.runtime.errors import Unfinished, show_briefly
from warplab.runtime.user_code import calling_step, is_user_file, source_line

_INT8_DOT = re.compile(r"tt\.dot .*xi8> .*")
_CONSTEXPR = (
    "The size of a block must be known when the kernel is compiled. Mark the parameter that gives it, as in "
    "`BLOCK: tl.constexpr`. A size that varies, such as an array's length, belongs in the mask."
)
# The first pattern that matches Triton's message gives the explanation.
_EXPLANATIONS = (
    (r"arguments must be of type tl.constexpr|Shape element \d+ must have type `constexpr", _CONSTEXPR),
    (
        r"must be a power of 2",
        "Each side of a block must be a power of two. Round up with triton.next_power_of_2, and mask the rest.",
    ),
    (
        r"numel \((\d+)\) exceeds triton maximum tensor numel \((\d+)\)",
        "This block has {0} elements, and Triton allows {1}. Loop over the data in smaller blocks.",
    ),
    (
        r"Input shapes should have (M >= .*K >= \d+)",
        "These blocks are too small for tl.dot, which needs {0}. Use larger ones, and mask what lies outside.",
    ),
    (
        r"Cannot make_shape_compatible|Cannot broadcast|rank mismatch",
        "The shapes of these blocks do not broadcast. As in NumPy, rows[:, None] and cols[None, :] make a 2-D block.",
    ),
    (
        r"(?:Value|Mask) argument cannot be block type",
        "A block of values needs a block of pointers, and this is a single pointer. Add offsets to it, or reduce the "
        "values to one.",
    ),
    (
        r"Loop-carried variable (\w+) has initial type (.+?) but is re-assigned to (.+?) in loop",
        "`{0}` must keep one type and shape around the loop, but goes from {1} to {2}. Start it as it will end, with "
        "tl.zeros or tl.full.",
    ),
    (
        r"Cannot access global variable (\w+)",
        "A Triton kernel cannot use the global `{0}`. Pass it as an argument, or give a function @triton.jit.",
    ),
    (
        r"NameError\(.(\w+) is not defined",
        "`{0}` is not defined here. A name made in a loop or an if ends with it.",
    ),
    (
        r"Unsupported ptr type|'pointer_type'|unsupported tensor index|^Subscript .*forget to add @triton.jit",
        "An array arrives as a bare pointer, with no shape and no indexing. Pass its sizes as arguments, and use "
        "tl.load(pointer + offsets).",
    ),
    (
        r"Boolean value of Tensor with more than one value",
        "An `if` decides for the whole program, and this condition is a block. Use tl.where, or a mask.",
    ),
    (r"Both operands must be same dtype", "tl.dot needs two blocks of one type. Convert one, as in `p.to(v.dtype)`."),
)


def _functions(kernel: Any) -> list[Any]:
    return [kernel, *(value for value in kernel.get_capture_scope().values() if isinstance(value, JITFunction))]


def _compilation_words(error: Any, kernel: Any) -> str:
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    own = {function.src: function for function in _functions(kernel) if is_user_file(function.fn.__code__.co_filename)}
    place = construct = ""
    for link in chain:
        if (function := own.get(getattr(link, "src", None))) and hasattr(link.node, "lineno"):
            if isinstance(link.node, ast.Raise) and "NotImplementedError" in ast.unparse(link.node):
                raise Unfinished(function.__name__) from None
            construct = type(link.node).__name__
            decorators = next(at for at, text in enumerate(function.raw_src) if text.lstrip().startswith("def "))
            line = function.starting_line_number + decorators + link.node.lineno - 1
            place = f"\n  line {line}  {source_line(function.fn.__code__.co_filename, line)}"
    reason = getattr(chain[-1], "error_message", None) or str(chain[-1])
    for pattern, explanation in _EXPLANATIONS:
        if match := re.search(pattern, f"{construct} {reason}"):
            return explanation.format(*match.groups()) + place
    return f"Triton cannot compile this.{place}\n{reason}"


def _grid_words(grid: Any, write: str) -> str | None:
    if isinstance(grid, int | float | np.number):
        return f"A Triton grid is a tuple, even in one dimension: {write.format(f'({grid},)')}."
    if not isinstance(grid, Sized):
        return f"A Triton grid is a tuple of one to three ints, and this one is {type(grid).__name__}."
    if isinstance(grid, tuple | list) and any(isinstance(size, float | np.floating) for size in grid):
        return f"The numbers of programs must be ints, and this grid is {grid}. Divide with triton.cdiv."
    if isinstance(grid, tuple | list) and any(isinstance(size, tuple) or callable(size) for size in grid):
        return f"Triton takes only a grid, and chooses the threads itself: {write.format('grid')}."
    return None


def checked_grid(grid: Any) -> Any:
    """What a grid's function has returned."""
    if words := _grid_words(grid, "let its function return {}, with the comma"):
        _show_at_the_call(error := TypeError(words), words)
        raise error
    return grid


def _show_at_the_call(error: Exception, words: str) -> None:
    step = calling_step("")
    show_briefly(error, words + f"\n  line {step.line}  {step.source}" * bool(step.line))


def _launch_words(error: Exception, kernel: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    name, grid = kernel.__name__, options.get("grid")
    if isinstance(error, OutOfResources) and error.name == "shared memory":
        return (
            f"{name} needs {error.required:,} bytes of shared memory for each program, and the "
            f"{current_device().title} has {error.limit:,}. Use smaller blocks, or fewer stages."
        )
    if not isinstance(error, TypeError):
        return None
    for parameter, value in (dict(zip(kernel.arg_names, arguments, strict=False)) | options).items():
        if isinstance(value, np.ndarray):
            return f"`{parameter}` is a NumPy array, on the host. Copy it to the GPU first, with warplab.to_device."
        if isinstance(value, np.generic) and "specialize" in str(error):
            return f"`{parameter}` is a NumPy number, and Triton takes only Python's. Convert it with int() or float()."
    if not callable(grid) and (words := _grid_words(grid, f"write {name}[{{}}](...)")):
        return words
    if "dynamic_func()" in str(error):
        return str(error).replace("dynamic_func()", name) + "."
    return None


def make_ttgir(make: Callable[..., Any], module: Any, metadata: Any, options: Any, capability: int) -> Any:
    """Triton fails on an int8 tl.dot before sm_80, and first prints all of its IR from C++."""
    if capability >= 80 or not (dot := _INT8_DOT.search(ir := str(module))):
        return make(module, metadata, options, capability)
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            return make(module, metadata, options, capability)
        except RuntimeError as error:
            words = (
                f"Triton cannot compile tl.dot of int8 blocks for a {current_device().title}. Convert both with "
                '.to(tl.float16), which holds them exactly, or choose a newer device: warplab.use("a100").'
            )
            place = places_in(ir)(dot[0])
            error.args = (words + (f"\n  line {place[1]}  {source_line(*place)}" if place else ""),)
            show_briefly(error, str(error))
            raise
        finally:
            os.dup2(stderr.fileno(), 2)


def explain(error: Exception, kernel: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """Rewrites the error in place and keeps its type, by which the autotuner knows what to pass over."""
    if hasattr(error, "_render_traceback_") or not is_user_file(kernel.fn.__code__.co_filename):
        return
    if isinstance(error, CompilationError):
        show_briefly(error, words := _compilation_words(error, kernel))
        error.message = f"{words}\n\nTriton's own message:\n{error.message}"
    elif explanation := _launch_words(error, kernel, arguments, options):
        _show_at_the_call(error, explanation)
        error.add_note(explanation)
