"""Which driver the front ends call just now."""

from collections.abc import Iterator
from contextlib import contextmanager

from warplab.driver.calls import Driver
from warplab.driver.real.card import Card, usable_card
from warplab.driver.real.gpu import real_gpu
from warplab.gpu.devices import DEVICES, Device

_attached: list[Driver] = []


@contextmanager
def attached(driver: Driver) -> Iterator[None]:
    """May be nested: a recording goes on top of virtual GPUs as it does on top of real ones."""
    _attached.append(driver)
    try:
        yield
    finally:
        _attached.remove(driver)


def attached_driver() -> Driver | None:
    """The one that stands in for NVIDIA's. With none, Numba and Triton go their own way."""
    return _attached[-1] if _attached else None


def driver_in_use() -> Driver:
    """For the front ends that launch by themselves."""
    if not (_attached or usable_card()):
        raise RuntimeError("There is no GPU to run on. Call warplab.use() first, for a virtual one.")
    return attached_driver() or Driver(real_gpu())


def real_gpu_in_use() -> Card | None:
    """None where a virtual device has been chosen over it."""
    return None if _attached else usable_card()


def current_device() -> Device:
    return _attached[-1].device if _attached else DEVICES["t4"]


def current_target() -> int:
    """What to compile for."""
    return (real_gpu_in_use() or current_device()).target
