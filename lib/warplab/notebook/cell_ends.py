"""Acts when a cell has run, if this is a notebook."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def after_each_cell(act: Callable[[Any], None]) -> Iterator[None]:
    """`act` gets IPython's record of how the cell ended."""
    with contextlib.ExitStack() as stack:
        if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
            shell.events.register("post_run_cell", act)
            stack.callback(shell.events.unregister, "post_run_cell", act)
        yield
