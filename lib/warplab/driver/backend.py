"""What the driver needs of whatever lies behind it: virtual GPUs, a recorder of plans, or real GPUs."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from warplab.driver.commands import Command
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code

if TYPE_CHECKING:
    from warplab.runtime.report import LaunchReport

# For backends that make up their own. One backend may be shown another's, and 0 to 2 are CUDA's default streams.
handles = itertools.count(16)


class Backend(Protocol):
    @property
    def device(self) -> Device:
        """What each of its GPUs is."""

    @property
    def count(self) -> int: ...

    def allocate(self, size: int, gpu: int) -> int: ...

    def free(self, address: int) -> None: ...

    def free_and_total_bytes(self, gpu: int) -> tuple[int, int]: ...

    def pin(self, memory: np.ndarray, owns_its_pages: bool) -> None:
        """Unless it `owns_its_pages`, other data may lie on its first and last."""

    def unpin(self, memory: np.ndarray) -> None: ...

    def map(self, memory: np.ndarray) -> int:
        """An address at which kernels reach this host memory, until that address is freed."""

    def variable(self, code: Code, module: int, name: str, gpu: int) -> tuple[int, int]:
        """The address and size of a module's variable. Each GPU has its own."""

    def unload(self, module: int) -> None: ...

    def create_stream(self, is_blocking: bool) -> int: ...

    def create_event(self) -> int: ...

    def destroy(self, handle: int) -> None:
        """A stream or an event."""

    def submit(self, command: Command) -> None: ...

    def seconds_between(self, start: int, end: int) -> float:
        """Of two events that have been recorded."""

    def benchmark(self, work: Callable[[], object]) -> tuple[list[float], list["LaunchReport"]]:
        """Times of all that `work` asks for, and its launches if they were modelled. Long ones are only sampled."""
