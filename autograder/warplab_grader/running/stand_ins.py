"""The parts of warplab that know answers cannot be read in the sandbox. These take their place."""

import importlib.machinery
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import warplab
from warplab.exercises.plans.recorder import Refusal
from warplab_grader.running.protocol import Step

_running: list[Step] = []


@contextmanager
def during(step: Step) -> Iterator[None]:
    _running.append(step)
    try:
        yield
    finally:
        _running.pop()


def _check(*_: Any, **__: Any) -> Any:
    """A program may check itself as it runs. That earns nothing, and must not stop it."""
    if _running[-1].is_test:
        raise Refusal("This cell calls warplab.check, but its nbgrader id does not name the exercise.")
    return types.SimpleNamespace(correct=True, score=1.0, reasons=[])


class _Library(types.ModuleType):
    """warplab.kernels, and anything in it."""

    def __getattr__(self, name: str) -> "_Library":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Library(name)

    def __call__(self, *_: Any, **__: Any) -> None:
        if _running[-1].outline:
            raise Refusal("Your function launches one of the course's own kernels.\nTry: write your own.")

    def __getitem__(self, _: Any) -> "_Library":
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())


def as_answer(value: Any) -> Any:
    """So that a launcher of the library's is refused for what it is."""
    return (lambda *arrays: value(*arrays)) if isinstance(value, _Library) else value


class _LibraryImporter:
    def find_spec(self, name: str, *_: Any) -> Any:
        is_ours = name.split(".")[:2] == ["warplab", "kernels"]
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> _Library:
        return _Library(spec.name)

    def exec_module(self, _: Any) -> None:
        pass


def install() -> None:
    sys.meta_path.insert(0, _LibraryImporter())
    vars(warplab).update(check=_check, progress=lambda *_, **__: None, solution=lambda *_, **__: None)
