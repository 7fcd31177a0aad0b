"""From PTX to a real GPU's machine code. Nothing here parses it, so it may use what the virtual GPU lacks."""

import contextlib
import re

from cuda import pathfinder
from cuda.bindings import nvjitlink

from warplab.driver.real.calls import CannotRun
from warplab.gpu.devices import architecture
from warplab.gpu.launch import Code
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.ptx_reader.versions import lowered_as_asked

_DEVICE_RUNTIME = re.compile(r"\bcudaCG\w+")  # Numba's grid sync
_GRID_WORKSPACE = re.compile(r"%envreg[12]\b")  # that of cooperative groups
_GLOBAL_VARIABLE = re.compile(r"^\s*(?:\.\w+\s+)*?\.global\s[^=;\[]*?([\w$]+)\s*[=;\[]", re.MULTILINE)
_KERNEL = re.compile(r"\.entry\s+([\w$]+).*?(?=\.entry\s|\.func\s|\Z)", re.DOTALL)


def is_cooperative(code: Code) -> bool:
    """Whether its blocks wait for each other. The other kernels of its module do not count."""
    own = _KERNEL.sub(lambda kernel: kernel[0] * (kernel[1] == code.entry), "\n".join(code.ptx))
    return bool(_DEVICE_RUNTIME.search(own) or _GRID_WORKSPACE.search(own))


def has_variables(code: Code) -> bool:
    """Numba declares some that it never uses."""
    text = "\n".join(code.ptx)
    return any(text.count(name) > 1 for name in _GLOBAL_VARIABLE.findall(text))


@kernel_cache
def machine_code(texts: tuple[str, ...], target: int, max_registers: int = 0) -> bytes:
    """Made here, since the driver's own compiler refuses PTX that is newer than it is."""
    options = [f"-arch=sm_{architecture(target)}", *[f"-maxrregcount={max_registers}"] * bool(max_registers)]
    with contextlib.ExitStack() as stack:
        stack.callback(nvjitlink.destroy, linker := nvjitlink.create(len(options), options))
        try:
            for data in (text.encode() + b"\0" for text in texts):
                nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "kernel.ptx")
            if any(map(_DEVICE_RUNTIME.search, texts)):
                nvjitlink.add_file(linker, nvjitlink.InputType.LIBRARY, pathfinder.find_static_lib("cudadevrt"))
            nvjitlink.complete(linker)
        except nvjitlink.nvJitLinkError:
            nvjitlink.get_error_log(linker, log := bytearray(nvjitlink.get_error_log_size(linker)))
            said = log.decode(errors="replace").strip("\0\n ")
            if (older := tuple(lowered_as_asked(text, said) for text in texts)) != texts:
                return machine_code(older, target, max_registers)
            raise CannotRun(f"its PTX does not compile for sm_{target}: {said.partition(chr(10))[0][:300]}") from None
        nvjitlink.get_linked_cubin(linker, cubin := bytearray(nvjitlink.get_linked_cubin_size(linker)))
        return bytes(cubin)
