"""Times launches for an autotuner during a recording, when arrays have no values yet. Zeros stand in."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from warplab.exercises.plan import Place
from warplab.gpu.devices import Device
from warplab.gpu.launch import Launch, Pointer
from warplab.runtime.launcher import Allowance
from warplab.runtime.report import LaunchReport
from warplab.runtime.sampling import BENCHMARK_WORK
from warplab.runtime.virtual import VirtualGpu

_INSTRUCTIONS_PER_THREAD = 2**22  # an endless loop is met once for each configuration


class DryRun:
    def __init__(self, device: Device, sizes: Mapping[int, int]) -> None:
        self.launches: list[LaunchReport] = []
        self._gpu, self._sizes, self._addresses = VirtualGpu(device, checks=False), sizes, dict[int, int]()
        self._gpu.estimate, self._gpu.allowance = True, Allowance(_INSTRUCTIONS_PER_THREAD, sample=BENCHMARK_WORK)

    def _pointer(self, place: Place) -> Pointer:
        if place.buffer not in self._addresses:
            self._addresses[place.buffer] = self._gpu.allocate(self._sizes[place.buffer])
        return Pointer(self._addresses[place.buffer] + place.offset, place.array)

    def seconds_of(self, launch: Launch, arguments: Sequence[bytes | Place]) -> float:
        values = tuple(item if isinstance(item, bytes) else self._pointer(item) for item in arguments)
        self.launches.append(self._gpu.run(replace(launch, arguments=values)))
        return self.launches[-1].seconds
