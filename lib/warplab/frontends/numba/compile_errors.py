"""Puts a first line in plain words on the compile errors that beginners meet most."""

import re
from typing import Any

from warplab.frontends.user_code import is_user_file, source_line, without_colour

MISSING_LAUNCH_CONFIGURATION = (
    "A kernel must be told how many threads to run: write kernel[blocks, threads](...), not kernel(...).\n"
    "Kernel launch configuration was not specified."
)

_PLACE = re.compile(r'File "(.+?)", line (\d+)')

# The first pattern that Numba's message matches gives the explanation.
_EXPLANATIONS = (
    (
        r"No implementation of function Function\(<function (shared|local)\.array",
        "The shape and type of a {0} array must be constants, known when the kernel compiles. "
        "Use a number or a global, not an argument or something computed from one.",
    ),
    (
        r"No conversion from .+ to none for '\$",
        "A kernel cannot return a value. Write the result into an array that you pass to it.",
    ),
    (
        r"NameError: name '(\w+)' is not defined",
        "`{0}` is not defined. Has the cell that defines it been run?",
    ),
    (
        r"Untyped global name '(\w+)'.*class 'function'",
        "`{0}` is a plain Python function, which a kernel cannot call. Put @cuda.jit on it.",
    ),
    (
        r"NRT required but not enabled|NumPy function '|of type Module\(<module 'numpy|"
        r"No implementation of function Function\(<(?:built-in function|function|ufunc) '?(?:zeros|ones|empty|full|"
        r"array|arange|dot|matmul|sum|mean|max|min|amax|amin|exp|sqrt|log)\w*\b.*(?:array\(|numpy)",
        "A kernel cannot make arrays or call NumPy on whole arrays. Each thread works on single numbers: "
        "use a loop, the math module, and cuda.local.array or cuda.shared.array for scratch space.",
    ),
    (
        r"(?:get|set)item\(array\([^)]*\), (?:float\d+|U?n?i?Tuple\([^)]*float)",
        "An index must be an integer, and this one is a float. Divide with //, not /.",
    ),
)


def explain(error: Exception) -> None:
    """Rewrites the error in place, keeping its type and Numba's own text."""
    text = without_colour(str(error))
    if hasattr(error, "plain_words"):
        return
    for pattern, explanation in _EXPLANATIONS:
        if match := re.search(pattern, text, re.DOTALL):
            words = explanation.format(*match.groups())
            places = [(path, int(line)) for path, line in _PLACE.findall(text) if is_user_file(path)]
            if places:
                words += f"\n  line {places[0][1]}  {source_line(*places[0])}".rstrip()
            _attach(error, words, text)
            return


def _attach(error: Any, words: str, original: str) -> None:
    error.plain_words = words
    error.args = (f"{words}\n\nNumba's own message:\n{original}", *error.args[1:])
    error._render_traceback_ = lambda: [f"{type(error).__name__}: {error}"]
