"""`torch.utils.cpp_extension` builds with `warplab nvcc`, and the virtual GPU serves what it has built."""

import functools
import inspect
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

from warplab.forecast import working
from warplab.frontends.cudart.embedded import EmbeddedRuntime
from warplab.frontends.nvcc.toolkit import toolkit
from warplab.frontends.nvcc.wheels import EMBEDDED
from warplab.frontends.patching import Patches
from warplab.frontends.torch import building
from warplab.frontends.torch.host import host
from warplab.gpu.addresses import HOST_ADDRESSES, LARGE_SHIFT
from warplab.installing import made_once

_HEADER = Path(__file__).with_name("warplab_torch.h")
_REPLACED = [f"c10/cuda/CUDA{name}.h" for name in ("Exception", "Functions", "Guard", "Stream")]
_REPLACED += [f"ATen/cuda/{name}.h" for name in ("CUDAContext", "CUDAContextLight", "Exceptions")]
_GENERATED = "c10/cuda/impl/cuda_cmake_macros.h"  # a build for the CPU lacks it
_FAULTS_THROW = "-fnon-call-exceptions"  # see `on_fault` in bridge.cpp
_NVIDIAS = {"-lcudart", "-lcuda", "-lcublas", "-lc10_cuda", "-ltorch_cuda"}


def _write_headers(folder: Path) -> None:
    for name, text in {**dict.fromkeys(_REPLACED, f"#include <{_HEADER.name}>\n"), _GENERATED: ""}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@functools.cache
def _start() -> None:
    """An extension's first calls come while it is being loaded."""
    torch.cuda.init()
    runtime = EmbeddedRuntime(building.bridge().serve)
    host.serve_extension, host.check_extensions = runtime.link.receive, runtime.report_what_is_pending
    building.bridge().raise_at_device_addresses(1 << LARGE_SHIFT, HOST_ADDRESSES.start)
    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"  # where pip puts ninja


def _in_the_toolkit(*parts: str) -> str:
    return str(toolkit().joinpath(*parts))


def _include_paths(
    original: Callable[..., list[str]], device_type: str = "cpu", *rest: Any, **options: Any
) -> list[str]:
    ours = [made_once(toolkit() / "torch", _write_headers), _HEADER.parent] if device_type == "cuda" else []
    return [*map(str, ours), *original(device_type, *rest, **options)]


def _link_flags(original: Callable[..., list[str]], flags: list[str], with_cuda: bool, *rest: Any) -> list[str]:
    if not with_cuda:
        return original(flags, with_cuda, *rest)
    folder = shlex.quote(_in_the_toolkit("lib64"))
    ours = f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l:{EMBEDDED}", "-lcudadevrt"
    return [*(flag for flag in original(flags, False, *rest) if flag not in _NVIDIAS), *ours]


def _build_and_load(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    given = inspect.signature(original).bind(*arguments, **options).arguments
    if given["with_cuda"] or any(map(cpp_extension._is_cuda_file, given["sources"])):
        _start()
        given["extra_cflags"] = [*(given["extra_cflags"] or ()), _FAULTS_THROW]
        given["extra_cuda_cflags"] = [*(given["extra_cuda_cflags"] or ()), f"-Xcompiler={_FAULTS_THROW}"]
    with working(f"Compiling {given['name']}"):
        loaded = original(**given)
    host.check_extensions()
    return loaded


def patches(_: object) -> Patches:
    wrappers: dict[str, Callable[..., Any]] = {
        "include_paths": _include_paths,
        "_prepare_ldflags": _link_flags,
        "_jit_compile": _build_and_load,
    }
    return [
        *(
            (cpp_extension, name, functools.partial(ours, getattr(cpp_extension, name)))
            for name, ours in wrappers.items()
        ),
        (cpp_extension, "_join_cuda_home", _in_the_toolkit),
    ], []
