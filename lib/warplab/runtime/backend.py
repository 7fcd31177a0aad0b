"""What a front end needs of whatever lies behind it: a virtual GPU, or a recorder of plans."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from warplab.findings.finding import Finding
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code, Launch
from warplab.runtime.report import LaunchReport
from warplab.runtime.timeline import Timeline


class Backend(Protocol):
    device: Device
    timeline: Timeline

    def allocate(self, size: int) -> int: ...

    def map_host_memory(self, pointer: int, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def free_and_total_bytes(self) -> tuple[int, int]: ...

    def write(self, address: int, data: np.ndarray) -> None: ...

    def read(self, address: int, size: int) -> np.ndarray: ...

    def copy(self, target: int, source: int, size: int) -> None: ...

    def fill(self, address: int, byte: int, size: int) -> None: ...

    def variable(self, code: Code, module: int, name: str) -> tuple[int, int]:
        """The address and size of a module's variable."""

    def unload(self, module: int) -> None: ...

    def benchmark(self, call: Callable[[], object]) -> tuple[float, list[LaunchReport]]:
        """The modelled time of all that `call` asks for, and its launches. Long ones are only sampled."""

    def launch(self, launch: Launch, stream: int = 0, findings: Sequence[Finding] = ()) -> None:
        """`findings` are the front end's own. If one is an error, the kernel is not run."""
