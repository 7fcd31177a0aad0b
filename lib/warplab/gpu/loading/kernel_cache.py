"""Keeps what has been worked out about the kernels that ran last."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

_KERNELS_KEPT = 128
_clearers: list[Callable[[], None]] = []


def kernel_cache(function: Callable[P, T]) -> Callable[P, T]:
    cached = functools.lru_cache(_KERNELS_KEPT)(function)
    _clearers.append(cached.cache_clear)
    return cast(Callable[P, T], cached)


def forget_kernels() -> None:
    """For a process that will not see them again, such as a grader's."""
    for clear in _clearers:
        clear()
