"""Makes one part's rows, each in a process that may crash or hang without harm to the others."""

import contextlib
import importlib
import os
import queue
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from evidence import files, gpu_turns
from evidence.files import Evidence, Row
from warplab.driver.real.apart import Apart
from warplab.driver.real.calls import CannotRun, ContextLost, Hung

_MOST_WORKERS = 8  # compute-sanitizer has ten ports
_SAVING_SECONDS = 60


class _Broke(Exception):
    """The fault is this program's, not the GPU's. It holds the traceback."""


def _row(part: str, item: str) -> Row:
    try:
        gpu_turns.shorten_waits()
        return importlib.import_module(f"evidence.parts.{part}").gather(item)
    except (ContextLost, Hung):
        raise
    except Exception:
        raise _Broke(traceback.format_exc()[-1500:]) from None


class _Workers:
    def __init__(self, deadline: float) -> None:
        self.count, self._deadline = min(_MOST_WORKERS, len(os.sched_getaffinity(0))), deadline
        self._all, self._idle = [Apart() for _ in range(self.count)], queue.LifoQueue[Apart]()
        for worker in self._all:
            self._idle.put(worker)

    def outcome(self, part: str, item: str) -> Row | str:
        """The row, or why there is none."""
        worker = self._idle.get()
        try:
            seconds = self._deadline - time.monotonic()
            return worker.call(seconds, _row, part, item) if seconds > 1 else "out of time"
        except (ContextLost, Hung) as fault:
            return {"fault": fault.reason}
        except CannotRun as error:
            return "out of time" if time.monotonic() >= self._deadline else error.reason
        except _Broke as error:
            return str(error)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._deadline = 0
        for worker in self._all:
            worker.close()


def _outcomes(part: str, items: list[str], seconds: float) -> Iterator[tuple[str, Row | str]]:
    workers = _Workers(time.monotonic() + seconds)
    with ThreadPoolExecutor(workers.count) as threads, contextlib.closing(workers):
        futures = {threads.submit(workers.outcome, part, item): item for item in items}
        yield from ((futures[future], future.result()) for future in as_completed(futures))


def gather(evidence: Evidence, items: list[str], seconds: float, folder: Path, say: Callable[[str], None]) -> Path:
    """Adds the rows that `evidence` lacks. What it has by then is saved, however this ends."""
    evidence.missing = {item: "not tried" for item in items if item not in evidence.rows}
    saved = time.monotonic()
    try:
        for item, outcome in _outcomes(evidence.part, list(evidence.missing), seconds):
            if isinstance(outcome, str):
                evidence.missing[item] = outcome
            else:
                evidence.rows[item] = outcome
                del evidence.missing[item]
            if outcome != "out of time" and (trouble := outcome if isinstance(outcome, str) else outcome.get("fault")):
                say(f"  {item}: {trouble.strip().splitlines()[-1][:200]}")
            if time.monotonic() > saved + _SAVING_SECONDS:
                files.write(folder, evidence)
                saved = time.monotonic()
    finally:
        evidence.rows = dict(sorted(evidence.rows.items()))
        path = files.write(folder, evidence)
    return path
