"""Reversible changes to other packages."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Patch = tuple[Any, str, Any]  # (owner, attribute, replacement)

_MISSING = object()


def _restore(owner: Any, name: str, previous: Any) -> None:
    if previous is _MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, previous)


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Unlike mock.patch this never reads the attribute, which on Numba's driver would load libcuda."""
    with ExitStack() as stack:
        for owner, name, replacement in patches:
            previous = vars(owner).get(name, _MISSING)
            setattr(owner, name, replacement)
            stack.callback(_restore, owner, name, previous)
        yield
