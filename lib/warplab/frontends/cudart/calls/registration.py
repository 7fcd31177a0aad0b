"""What nvcc's host code tells the runtime before `main`."""

import functools

from warplab.frontends.cudart.calls.memory import allocate_shared
from warplab.frontends.cudart.modules import Kernel, Module
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import call
from warplab.frontends.cudart.values import Ref


@call("__cudaRegisterFatBinary", needs_context=False)
def register_module(runtime: Runtime, wrapper: Ref) -> int:
    return runtime.modules.add(Module(runtime.link, wrapper, runtime.driver.device.target))


@call("__cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary", needs_context=False)
def finish_module(runtime: Runtime, module: Ref) -> None:
    """Its PTX is read when a kernel is first needed, and it is unloaded with the program."""


@call("__cudaRegisterFunction", needs_context=False)
def register_kernel(runtime: Runtime, module: Ref, function: Ref, _: Ref, name: Ref) -> None:
    read_name = functools.partial(runtime.link.read_text, name)
    runtime.kernels[function] = Kernel(runtime.modules[module], read_name, runtime.sites.own_lines)


@call("__cudaRegisterVar", needs_context=False)
def register_variable(runtime: Runtime, module: Ref, variable: Ref, _: Ref, name: Ref) -> None:
    runtime.symbols[variable] = runtime.modules[module], name


@call("__cudaRegisterManagedVar", needs_context=False)
def register_managed_variable(runtime: Runtime, handle: Ref, pointer: Ref, _: Ref, name: Ref) -> None:
    """It moves from the GPU's memory to managed memory, with its first value."""
    module, symbol, driver = runtime.modules[handle], runtime.link.read_text(name), runtime.driver
    machine = runtime.machine_for("`__managed__` variables")
    address, size = driver.variable(module.variables, module.number, symbol)
    managed = allocate_shared(runtime, size, "managed")
    managed.view(managed.start, size)[:], managed.is_static = machine.memory.read(address, size), True
    machine.free(address)
    for gpu in range(machine.count):
        machine.variables_of(module.number, gpu).addresses[symbol] = managed.start
    pointer.set(managed.start)


@call("__cudaInitModule", needs_context=False)
def initialise_module(runtime: Runtime, module: Ref) -> int:
    return True


@call("__cudaGetKernel cudaGetKernel cudaGetFuncBySymbol", needs_context=False)
def get_kernel(runtime: Runtime, kernel: Ref, function: Ref) -> None:
    runtime.kernels[function]
    kernel.set(function)
