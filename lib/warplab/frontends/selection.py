"""Chooses the GPU that plain launches run on."""

from contextlib import ExitStack

from warplab.frontends.numba import session
from warplab.frontends.watching import watched
from warplab.gpu.devices import DEVICES, Device, device_named
from warplab.runtime.real.calls import CannotRun
from warplab.runtime.real.card import Card, has_real_gpu, usable_card
from warplab.runtime.real.gpu import real_gpu
from warplab.runtime.virtual import VirtualGpu

_attachment = ExitStack()
_virtual: VirtualGpu | None = None  # kept while a real GPU is in use, so that its arrays outlive that


class Banner(str):
    """Shows itself without quotes at the end of a cell."""

    def __repr__(self) -> str:
        return str(self)


def virtual_gpu(device: Device, checks: bool = True) -> VirtualGpu:
    """Attaches the process's one virtual GPU, set up as this device."""
    global _virtual
    _virtual = _virtual or VirtualGpu(device, checks)
    _virtual.configure(device, checks)
    if session.attached_backend() is None:
        _attachment.close()
        session.forget_launch_configurations()
        _attachment.enter_context(session.attached(_virtual))
    return _virtual


def real_gpu_in_use() -> Card | None:
    """None where a virtual device has been chosen over it."""
    return None if session.attached_backend() else usable_card()


def current_device() -> Device:
    backend = session.attached_backend()
    return backend.device if backend else DEVICES["t4"]


def current_target() -> int:
    """What to compile for."""
    return (real_gpu_in_use() or current_device()).target


def _use_real_gpu(checks: bool) -> Banner:
    (gpu := real_gpu()).try_out()
    _attachment.close()
    _attachment.enter_context(watched(gpu, limits_waits=checks))
    session.forget_launch_configurations()
    session.quieten_small_grids()
    return Banner(
        f"warplab: kernels run on this computer's {gpu.device.title}. Checks and profiles use a virtual GPU too."
    )


def use(device: str = "auto", checks: bool = True) -> Banner:
    """Chooses where kernels run, and returns a line that says so.

    "auto" is the real GPU if there is one that works, and otherwise a virtual T4; any other name, such as "a100", is
    virtual. With `checks`, a launch on a virtual GPU raises on races, unset values and bad indices, and a wait for a
    real one ends after a minute. An address outside every array raises either way.
    """
    pinned, why_not = _virtual is not None and _virtual.pinned, ""
    if device == "auto" and not pinned and has_real_gpu():
        try:
            return _use_real_gpu(checks)
        except CannotRun as error:
            why_not = f"\n{error}"
    chosen = current_device() if device == "auto" and pinned else device_named("t4" if device == "auto" else device)
    virtual_gpu(chosen, checks)
    state = f"checks {'on' if checks else 'off'}"
    return Banner(f"warplab: kernels run on a virtual {chosen.title}, {state}. Times are modelled.{why_not}")
