"""Chooses the GPUs that plain launches run on."""

import atexit
import functools
import operator
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field

from warplab.driver.calls import Driver
from warplab.driver.current import attached_driver
from warplab.driver.real.calls import CannotRun
from warplab.driver.real.card import has_real_gpu, real_gpu_count
from warplab.driver.real.gpu import real_gpu
from warplab.driver.virtual.machine import VirtualMachine
from warplab.driver.virtual.page_guard import PageGuard
from warplab.frontends.numba import session
from warplab.frontends.torch import session as torch_session
from warplab.frontends.watching import watched
from warplab.gpu.devices import DEVICES, MAX_GPUS, Device, device_named
from warplab.notebook.cell_ends import after_each_cell
from warplab.runtime.errors import KernelError
from warplab.runtime.warming import warm_in_the_background


class Banner(str):
    """Shows itself without quotes at the end of a cell."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class _Choice:
    """The process's. Its virtual GPUs are kept while a real one is in use, so that their arrays outlive that."""

    attachment: ExitStack = field(default_factory=ExitStack)
    is_forced: bool = False  # by `warplab run` or by grading, and "auto" then keeps it

    @functools.cached_property
    def machine(self) -> VirtualMachine:
        atexit.register(self.print_the_hosts_races)
        return VirtualMachine(DEVICES["t4"], guard=PageGuard)

    @functools.cached_property
    def driver(self) -> Driver:
        return Driver(self.machine)

    def print_the_hosts_races(self, *_: object) -> None:
        """Those after the last call to the driver, which would have raised them."""
        try:
            self.machine.report_the_hosts_races()
        except KernelError as error:
            print(f"KernelError: {error}", file=sys.stderr)


_choice = _Choice()


def use_virtual_gpus(device: Device, count: int = 1, checks: bool = True, is_forced: bool = False) -> VirtualMachine:
    _choice.machine.configure(device, count, checks)
    _choice.is_forced |= is_forced
    _choice.driver.restart()
    if attached_driver() is None:
        _choice.attachment.close()
        session.forget_launch_configurations()
        _choice.attachment.enter_context(session.attached(_choice.driver))
        _choice.attachment.enter_context(torch_session.attached(beside_a_gpu=_choice.is_forced))
        _choice.attachment.enter_context(after_each_cell(_choice.print_the_hosts_races))
    return _choice.machine


def _use_real_gpus(count: int, checks: bool) -> Banner:
    (gpu := real_gpu()).try_out()
    if (present := real_gpu_count()) < count:
        raise CannotRun(f"this computer has {present} of the {count} GPUs that were asked for")
    _choice.attachment.close()
    _choice.attachment.enter_context(watched(gpu, limits_waits=checks))
    session.forget_launch_configurations()
    session.quieten_small_grids()
    return Banner(
        f"warplab: kernels run on this computer's {gpu.card.title}. Checks and profiles use a virtual GPU too."
    )


def use(device: str = "auto", checks: bool = True, gpus: int = 1) -> Banner:
    """Chooses where kernels run, and returns a line that says so.

    "auto" is the real GPU if there is one that works, and otherwise a virtual T4; any other name, such as "a100", is
    virtual. With `checks`, a launch on a virtual GPU raises on races, unset values and bad indices, and a wait for a
    real one ends after a minute. An address outside every array raises either way. `gpus` asks for up to 8 devices;
    if this computer has fewer, all are virtual.
    """
    if isinstance(gpus, bool) or not hasattr(gpus, "__index__") or not 1 <= gpus <= MAX_GPUS:
        raise ValueError(f"`gpus` must be a whole number from 1 to {MAX_GPUS}, not {gpus!r}.")
    if "ipykernel" in sys.modules:  # there is a lesson to read before its first kernel
        warm_in_the_background()
    count, why_not = operator.index(gpus), ""
    if device == "auto" and not _choice.is_forced and has_real_gpu():
        try:
            return _use_real_gpus(count, checks)
        except CannotRun as error:
            why_not = f"\n{error}"
    if device == "auto" and _choice.is_forced:
        chosen = _choice.machine.device
    else:
        chosen = device_named("t4" if device == "auto" else device)
    count = use_virtual_gpus(chosen, max(count, _choice.machine.count * _choice.is_forced), checks).count
    link = f", linked at {chosen.peer_bytes_per_second / 1e9:g} GB/s" * (count > 1)
    state = f"checks {'on' if checks else 'off'}"
    return Banner(f"warplab: kernels run on {chosen.described(count)}{link}, {state}. Times are modelled.{why_not}")
