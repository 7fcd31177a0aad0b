"""Where tasks run: here, in local processes, or on a Dask cluster."""

import functools
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from warplab_grader.course.settings import CourseError
from warplab_grader.running.supervisor import GraderFailure

T = TypeVar("T")
_CONNECT_SECONDS = 30


class Workers:
    """Runs each task in the calling thread. `count` threads may call at once."""

    count = 1

    def call(self, task: Callable[..., T], *arguments: Any) -> T:
        return task(*arguments)

    def close(self) -> None:
        pass


def _serve_until_the_parent_goes() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers(Workers):
    """A pool for each process, so that one that dies takes no other's task with it."""

    def __init__(self, count: int | None) -> None:
        self.count, self._closed = count or len(os.sched_getaffinity(0)), False
        self._idle, self._pools = queue.LifoQueue[ProcessPoolExecutor](), list[ProcessPoolExecutor]()
        for _ in range(self.count):
            self._idle.put(self._new_pool())

    def _new_pool(self) -> ProcessPoolExecutor:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _serve_until_the_parent_goes)
        self._pools.append(pool)
        return pool

    def call(self, task: Callable[..., T], *arguments: Any) -> T:
        pool = self._idle.get()
        try:
            for _ in range(2):
                if self._closed:
                    raise CancelledError
                try:
                    return pool.submit(task, *arguments).result()
                except BrokenProcessPool:
                    pool = self._new_pool()
            raise GraderFailure("a worker process died twice on this submission")
        finally:
            self._idle.put(pool)

    def close(self) -> None:
        self._closed = True
        for process in multiprocessing.active_children():
            process.kill()
        for pool in self._pools:  # one that is still closing its pipes when Python exits gives a traceback
            pool.shutdown()


class DaskWorkers(Workers):
    """Dask hands the task of a worker that dies to another."""

    def __init__(self, address: str, count: int | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise CourseError("--scheduler needs Dask: pip install distributed, here and on the workers.") from None
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise CourseError(f"no Dask scheduler with a worker answers at {address}: {error}") from None
        self.count = count or len(self._client.nthreads())

    def call(self, task: Callable[..., T], *arguments: Any) -> T:
        # As one opaque value: Dask would otherwise walk the arguments, and look in them for the names of tasks.
        return self._client.submit(functools.partial(task, *arguments), pure=False).result()

    def close(self) -> None:
        self._client.close()
