"""Tells the user, once, how long a slow launch will take on the virtual GPU."""

import sys
import time

_PATIENCE_SECONDS = 2.0
_WORTH_MENTIONING_SECONDS = 5.0


class Forecast:
    def __init__(self, kernel: str, blocks: int) -> None:
        self._kernel, self._blocks = kernel, blocks
        self._start: tuple[float, int] | None = None
        self._said = False

    def update(self, blocks_done: int, passes_to_come: int) -> None:
        # The first burst may include compiling, so the rate is measured from its end.
        if self._start is None or blocks_done < self._start[1]:
            self._start = time.monotonic(), blocks_done
        elapsed, done = time.monotonic() - self._start[0], blocks_done - self._start[1]
        if self._said or not done or elapsed < _PATIENCE_SECONDS:
            return
        remaining = elapsed / done * ((1 + passes_to_come) * self._blocks - blocks_done)
        if remaining > _WORTH_MENTIONING_SECONDS:
            duration = f"{remaining / 60:,.0f} minutes" if remaining > 120 else f"{remaining:.0f} seconds"
            text = f"{self._kernel} needs about {duration} more on the virtual GPU. Interrupt to stop it."
            # In a notebook, standard error looks like a failure, and nbgrader marks it as one.
            print(text, file=sys.stdout if "ipykernel" in sys.modules else sys.stderr, flush=True)
            self._said = True
