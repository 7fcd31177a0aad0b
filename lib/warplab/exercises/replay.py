"""Runs a plan on a virtual GPU of its own."""

from collections.abc import Sequence

import numpy as np

from warplab.exercises import plan
from warplab.exercises.plan import BadSubmission
from warplab.findings.finding import Finding, Step
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.runtime.launcher import Allowance, TooMuchWork
from warplab.runtime.report import LaunchReport
from warplab.runtime.virtual import VirtualGpu

_MOVES_PER_CAPACITY = 16


def _as_finding(advice: plan.Advice) -> Finding:
    steps = (Step(advice.line, "launches", advice.source),)
    return Finding(advice.kind, advice.title, steps, advice.explanation, advice.remedy, is_advice=True)


class Replay:
    def __init__(
        self,
        device: Device,
        allowance: Allowance,
        checks: bool = True,
        capacity: int | None = None,
        estimate: bool = False,
        gpu: VirtualGpu | None = None,
    ) -> None:
        self.device, self._gpu = device, gpu or VirtualGpu(device, checks)
        self._gpu.allowance, self._gpu.estimate = allowance, estimate
        self._gpu.memory.capacity = min(self._gpu.memory.capacity, capacity or device.memory_bytes)
        self._buffers: list[int] = []
        self._bytes_moved = 0
        self._scratch: set[int] = set()
        self.arrays: list[tuple[np.ndarray, bool]] = []  # what it was given, and what it ran, for a real GPU to repeat
        self.steps: Sequence[plan.Step] = ()
        self.codes: Sequence[Code] = ()
        self.launches: list[LaunchReport] = []
        self.seconds = 0.0  # modelled: the launches, and any copies and fills between them

    @property
    def findings(self) -> list[Finding]:
        """Errors first."""
        found = [finding for launch in self.launches for finding in launch.findings]
        return sorted(found, key=lambda finding: finding.severity != "error")

    def add_array(self, array: np.ndarray, is_set: bool = True) -> None:
        """Gives the next buffer the size of a contiguous array and, if it `is_set`, its values."""
        self.arrays.append((array, is_set))
        self._buffers.append(self._gpu.allocate(array.nbytes))
        if is_set:
            self._gpu.write(self._buffers[-1], array.ravel("K").view(np.uint8))

    def values(self, buffer: int, like: np.ndarray) -> np.ndarray:
        return self._gpu.read(self._buffers[buffer], like.nbytes).view(like.dtype).reshape(like.shape)

    def unwritten(self, buffer: int, like: np.ndarray) -> np.ndarray:
        unset = self._gpu.memory.unset_bytes(self._buffers[buffer], like.nbytes)
        return np.asarray(unset.reshape(*like.shape, like.itemsize).any(axis=-1))

    def _address(self, place: plan.Place) -> int:
        if place.buffer >= len(self._buffers):
            raise BadSubmission("it names a buffer that does not exist")
        return self._buffers[place.buffer] + place.offset

    def run(self, steps: Sequence[plan.Step], codes: Sequence[Code]) -> None:
        """Stops after the first launch with an error: what follows it would only echo that."""
        gpu, self.steps, self.codes = self._gpu, steps, codes
        for step in steps:
            if isinstance(step, plan.Run | plan.FindVariable) and step.code >= len(codes):
                raise BadSubmission("it names a kernel that does not exist")
            if isinstance(step, plan.Allocate | plan.Fill | plan.Copy):
                self._bytes_moved += step.size
                if self._bytes_moved > _MOVES_PER_CAPACITY * gpu.memory.capacity:
                    raise TooMuchWork("Your function allocates, fills or copies far more memory than it needs.")
            match step:
                case plan.Allocate(size):
                    self._scratch.add(len(self._buffers))
                    self._buffers.append(gpu.allocate(size))
                case plan.FindVariable(code, module, name):
                    self._buffers.append(gpu.variable(codes[code], module, name)[0])
                case plan.Free(buffer) if buffer in self._scratch:
                    self._scratch.remove(buffer)
                    gpu.free(self._buffers[buffer])
                case plan.Write(target, data):
                    gpu.write(self._address(target), np.frombuffer(data, np.uint8))
                    self.seconds += len(data) / gpu.device.host_bytes_per_second
                case plan.Fill(target, byte, size):
                    gpu.fill(self._address(target), byte, size)
                    self.seconds += size / gpu.device.dram_bytes_per_second
                case plan.Copy(target, source, size):
                    gpu.copy(self._address(target), self._address(source), size)
                    self.seconds += 2 * size / gpu.device.dram_bytes_per_second
                case plan.Run(code, module, geometry, arguments, advice):
                    values = (
                        item if isinstance(item, bytes) else Pointer(self._address(item), item.array)
                        for item in arguments
                    )
                    self.launches.append(gpu.run(Launch(codes[code], module, geometry, tuple(values))))
                    self.launches[-1].findings.extend(map(_as_finding, advice if gpu.checks else ()))
                    self.seconds += self.launches[-1].seconds
                    if self.launches[-1].errors:
                        return
