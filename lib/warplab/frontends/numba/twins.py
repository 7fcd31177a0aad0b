"""Compiles a fresh twin of every kernel and device function that a recording meets.

The student's own dispatchers may hold code for a real GPU, or for globals that have since changed.
They are left exactly as they were.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba.cuda.dispatcher import CUDADispatcher, _Kernel

from warplab.frontends.patching import Patch

_configure = CUDADispatcher.configure.__wrapped__  # without its cache, which would keep our streams
_call, _specialize, _type = CUDADispatcher.call, CUDADispatcher.specialize, CUDADispatcher._numba_type_.fget


class Twins:
    def __init__(self, inspect_kernel: Callable[[Any, Any], None]) -> None:
        """`inspect_kernel(function, captured device arrays)` may refuse a launch."""
        self._twins: dict[Any, Any] = {}
        self._inspect_kernel = inspect_kernel

    def _twin(self, original: Any) -> Any:
        if original not in self._twins:
            # A debug build reads its error code back after every launch, which a recording cannot do.
            options = {**original.targetoptions, "debug": False, "opt": True}
            twin = CUDADispatcher(original.py_func, options, original._compiler.pipeline_class)
            self._twins[original] = self._twins[twin] = twin
            if not original._can_compile:
                for arguments, compiled in original.overloads.items():
                    if hasattr(compiled, "launch"):
                        twin.compile(arguments)
                    else:
                        twin.compile_device(arguments, compiled.signature.return_type)
                twin._specialized = original._specialized
                twin.disable_compile()
        return self._twins[original]

    def _on_twin(self, method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda original, *arguments: method(self._twin(original), *arguments)

    def patches(self) -> Iterator[Patch]:
        launch = _Kernel.launch

        def inspect_and_launch(kernel: Any, *arguments: Any) -> None:
            self._inspect_kernel(kernel.py_func, kernel.library.referenced_objects)
            launch(kernel, *arguments)

        yield _Kernel, "launch", inspect_and_launch
        yield CUDADispatcher, "configure", self._on_twin(_configure)
        yield CUDADispatcher, "call", self._on_twin(_call)
        yield CUDADispatcher, "specialize", self._on_twin(_specialize)
        yield CUDADispatcher, "_numba_type_", property(self._on_twin(_type))
