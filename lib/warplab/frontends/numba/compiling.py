"""From one of Numba's code libraries to `Code`, and the module and function that Numba expects to get."""

import contextlib
import functools
import re
import warnings
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba.cuda
from cuda.bindings import driver as binding
from numba.cuda import codegen, config, dispatcher
from numba.cuda.cudadrv import devices, nvvm
from numba.cuda.cudadrv.driver import FuncAttr, MemoryPointer

from warplab.driver.calls import Driver
from warplab.frontends import nvrtc
from warplab.frontends.arguments import module_numbers
from warplab.frontends.numba import annotations, compile_errors
from warplab.frontends.numba.frozen_globals import Frozen, freeze_globals
from warplab.frontends.patching import Patch
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code
from warplab.gpu.loading.program import link, load_program
from warplab.perf.occupancy import max_threads_per_block
from warplab.ptx_reader.errors import UnsupportedPtx
from warplab.runtime.limits import resources_of
from warplab.runtime.user_code import source_lines

_compile_cuda = dispatcher.compile_cuda
_BRANCH, _LABEL = re.compile(r"\bbra(?:\.uni)?\s+(\$L__BB\w+);"), re.compile(r"(\$L__BB\w+):")


def _try_with_lines(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Every message needs line information, whether or not the user asked for it."""
    if not options.get("lineinfo") and not options.get("debug"):
        # Numba cannot describe every type for it, and must not fail where a GPU would run the kernel.
        with contextlib.suppress(ArithmeticError), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Could not find source for function")
            return _compile_cuda(function, *arguments, **options | {"lineinfo": True})
    return _compile_cuda(function, *arguments, **options)


def _compile_with_lines(function: Any, *arguments: Any, **options: Any) -> Any:
    try:
        # Numba leaves exceptions in cycles. Their frames would hold all their callers' arrays until the next full
        # collection, but a generator's frame forgets its caller.
        result = next(_try_with_lines(function, arguments, options) for _ in range(1))
    except Exception as error:
        compile_errors.explain(error, function)
        raise
    result.library.frozen_globals = freeze_globals(function)
    return result


def _frozen_globals(library: Any) -> Iterator[Frozen]:
    yield from getattr(library, "frozen_globals", ())
    for linked in getattr(library, "_linking_libraries", ()):
        yield from _frozen_globals(linked)


def _include_options() -> tuple[str, ...]:
    package = Path(codegen.__file__).parent
    folders = [package / "include" / str(nvrtc.version()[0]), package / "memory_management"]
    extra = filter(None, str(getattr(config, "CUDA_NVRTC_EXTRA_SEARCH_PATHS", "") or "").split(":"))
    return ("--relocatable-device-code=true", *(f"--include-path={folder}" for folder in (*folders, *extra)))


def _linked_ptx(item: Any, device: Device) -> str:
    if isinstance(item, str):
        name, kind, data = Path(item).name, Path(item).suffix[1:], Path(item).read_bytes()
    elif isinstance(item, numba.cuda.LinkableCode):
        name, kind, data = (
            item.name,
            "ptx" if isinstance(item, numba.cuda.PTXSource) else item.kind,
            item.data,
        )
    else:
        raise TypeError("Expected path to file or a LinkableCode object")
    if kind not in ("cu", "ptx"):
        raise UnsupportedPtx(f"linking `{name}`, which is neither CUDA C++ nor PTX", 1)
    text = data if isinstance(data, str) else data.decode()
    return text if kind == "ptx" else nvrtc.compile_to_ptx(text, name, device.target, _include_options())[0]


def _ptx_of(library: Any, modules: list[str], device: Device) -> list[str]:
    options = {**library._nvvm_options, "arch": f"compute_{device.target}"}
    groups = [[module] for module in modules] if "g" in options else [modules]
    return [nvvm.compile_ir(group, **options).decode().strip("\0") for group in groups]


def _with_every_label(texts: list[str], library: Any, modules: list[str], device: Device) -> list[str]:
    """With line information, NVVM now and then loses a label. Then the kernel runs without, as it would on a GPU."""
    if all(set(_BRANCH.findall(text)) <= set(_LABEL.findall(text)) for text in texts):
        return texts
    # LLVM drops debug information of a version that it does not know.
    return _ptx_of(library, [re.sub(r'(?<=Debug Info Version", i32 )\d+', "0", text) for text in modules], device)


def _describe(library: Any, device: Device) -> Code:
    own = _with_every_label(library.get_asm_strs(cc=(*device.capability, "")), library, library.llvm_strs, device)
    linked = sorted(_linked_ptx(item, device) for item in library._linking_files)
    texts = (*own, *linked)
    modules, sites = annotations.with_index_checks(library.llvm_strs)
    indexed = _with_every_label(_ptx_of(library, modules, device), library, modules, device) if sites else []
    functions = link(texts).functions.values()
    return Code(
        name=library.name.rpartition(".")[2][:200],
        entry=library._entry_name,
        language="numba",
        ptx=texts,
        indexed_ptx=(*indexed, *linked) if sites else (),
        index_sites=tuple(sites),
        shared_arrays=annotations.shared_arrays(modules),
        sources=source_lines(
            [place for function in functions for item in function.instructions() for place in item.origin]
            + annotations.noted_lines(library.llvm_strs)
        ),
        float64_origins=annotations.float64_places(library.llvm_strs),
        max_registers=library._max_registers or 0,
    )


class VirtualFunction:
    """Stands for Numba's function, its module and its kernel object, all in one."""

    initialized = True

    def __init__(self, library: Any, driver: Driver) -> None:
        self.name, self.number = library._entry_name, next(module_numbers)
        self.code = _describe(library, driver.device)
        self.frozen_globals = list(_frozen_globals(library))
        self._driver, self._device = driver, driver.device
        weakref.finalize(self, driver.unload, self.number)
        for set_up in library._setup_functions:
            set_up(self)
        for tear_down in library._teardown_functions:
            weakref.finalize(self, tear_down, None)

    module = kernel = property(lambda self: self)

    @functools.cached_property
    def attrs(self) -> Any:
        program, registers = load_program(self.code.ptx, self.name), resources_of(self.code, self._device).registers
        return FuncAttr(
            regs=registers,
            shared=program.static_shared_bytes,
            local=program.stack_bytes,
            const=sum(variable.size for variable in program.variables if variable.space == "const"),
            maxthreads=min(max_threads_per_block(registers), program.kernel.max_threads or 1024),
        )

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        address, size = self._driver.variable(self.code, self.number, name)
        return MemoryPointer(devices.get_context(), binding.CUdeviceptr(address), size), size

    def set_shared_memory_carveout(self, *_: Any, **__: Any) -> None:
        """The time model has no cache for this to change."""

    cache_config = set_shared_memory_carveout


def compile_patches(driver: Driver) -> Iterator[Patch]:
    # Kept apart from Numba's own cache of functions, which belongs to the real GPU if there is one.
    functions: weakref.WeakKeyDictionary[Any, dict[str, VirtualFunction]] = weakref.WeakKeyDictionary()

    def get_function(library: Any) -> VirtualFunction:
        if library._entry_name is None:
            raise RuntimeError("Missing entry_name - are you trying to get the cufunc for a device function?")
        by_device = functions.setdefault(library, {})
        if driver.device.name not in by_device:
            by_device[driver.device.name] = VirtualFunction(library, driver)
        return by_device[driver.device.name]

    yield codegen.CUDACodeLibrary, "get_cufunc", get_function
    yield dispatcher, "compile_cuda", _compile_with_lines
    yield from compile_errors.launch_error_patches()
    yield from annotations.annotation_patches()
