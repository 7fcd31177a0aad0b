"""What warplab adds to IPython. It loads with the package, so it imports nothing heavy."""

from typing import Any

from warplab.notebook import failed_cells, lines, tracebacks


def attach(shell: Any) -> None:
    if not hasattr(shell, failed_cells.ATTRIBUTE):
        for part in (failed_cells, lines, tracebacks):
            part.attach(shell)
