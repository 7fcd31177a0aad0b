"""A GPU programming course that runs, checks and grades real kernels with or without a GPU."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warplab.frontends.modules import cuda_c, ptx
    from warplab.frontends.selection import use
    from warplab.views.checking import check
    from warplab.views.profiling import profile

__all__ = ["check", "cuda_c", "profile", "ptx", "use"]

# Loaded on first use: the compilers take seconds to import, and most commands do not need them.
_HOMES = {
    "check": "warplab.views.checking",
    "cuda_c": "warplab.frontends.modules",
    "profile": "warplab.views.profiling",
    "ptx": "warplab.frontends.modules",
    "use": "warplab.frontends.selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'warplab' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
