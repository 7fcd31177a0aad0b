"""The backend that runs nothing, and writes a plan."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, cast, get_args

import numpy as np

from warplab.exercises import plan
from warplab.exercises.dry_run import DryRun
from warplab.findings.finding import Finding
from warplab.frontends.user_code import calling_step
from warplab.gpu.devices import Device
from warplab.gpu.launch import ArrayInfo, Code, Launch, Pointer
from warplab.gpu.loading.program import link
from warplab.gpu.memory import host_bytes
from warplab.runtime.errors import Explained, KernelError
from warplab.runtime.limits import check_geometry
from warplab.runtime.report import LaunchReport
from warplab.runtime.timeline import Timeline

MAX_CONSTANT_BYTES = 4 * 2**20  # copied from the host, in one call

# No GPU, real or virtual, has addresses up here, and no two recordings share any. So an array from
# anywhere else is recognised.
_WINDOW_BITS = 36
_windows = itertools.count(2**62 >> _WINDOW_BITS)


class Refusal(Explained):
    """The function did something that a plan cannot hold. That is not the same as a wrong result."""


def _advice_to_keep(findings: Sequence[Finding]) -> Iterator[plan.Advice]:
    for item in findings:
        if item.kind in get_args(plan.AdviceKind):
            line, source = item.steps[0].line, item.steps[0].source[: plan.MAX_MESSAGE]
            yield plan.Advice(cast(plan.AdviceKind, item.kind), item.title, line, source, item.explanation, item.remedy)


class Recorder:
    def __init__(self, device: Device) -> None:
        self.device, self.timeline = device, Timeline()
        self.codes: list[Code] = []
        self.copies_host_memory = False  # for a profile; a judged plan may not depend on what the host holds
        self._dry_run: DryRun | None = None
        self.begin()

    def begin(self) -> None:
        self.steps: list[plan.Step] = []
        self.refusal: Refusal | None = None  # kept, in case the function catches it
        self._buffers: dict[int, int] = {}
        self._sizes: dict[int, int] = {}  # by buffer
        self._copies: dict[tuple[int, int], tuple[int, bytes]] = {}  # of host memory: the address, and what it held
        self._modules: dict[int, int] = {}
        self._constant_bytes = 0

    def refuse(self, what: str, remedy: str) -> NoReturn:
        step = calling_step("")
        place = f"\n  line {step.line}  {step.source}" if step.line else ""
        self.refusal = self.refusal or Refusal(f"{what}{place}\nTry: {remedy}")
        raise self.refusal

    def _add(self, step: plan.Step) -> None:
        if self._dry_run:
            return
        if len(self.steps) >= plan.MAX_STEPS:
            what = f"Your function makes more than {plan.MAX_STEPS:,} launches, copies and allocations."
            self.refuse(what, "do the loop inside a kernel, or across its threads.")
        self.steps.append(step)

    def new_buffer(self, size: int) -> int:
        window = next(_windows)
        self._buffers[window] = len(self._buffers)
        self._sizes[self._buffers[window]] = size
        return (window << _WINDOW_BITS) + 2 ** (_WINDOW_BITS - 1)

    def _place(self, address: int, array: ArrayInfo | None = None) -> plan.Place:
        window, offset = divmod(address, 2**_WINDOW_BITS)
        if window not in self._buffers:
            self.refuse(
                "Your function uses a device array that was made outside it, or in an earlier call.",
                "use only its arguments, and make any scratch array inside it with cuda.device_array.",
            )
        return plan.Place(self._buffers[window], offset - 2 ** (_WINDOW_BITS - 1), array)

    def _numbers(self, code: Code, module: int) -> tuple[int, int]:
        if code not in self.codes:
            self.codes.append(code)
        return self.codes.index(code), self._modules.setdefault(module, len(self._modules))

    def allocate(self, size: int) -> int:
        self._add(plan.Allocate(size))
        return self.new_buffer(size)

    def map_host_memory(self, pointer: int, size: int) -> int:
        if not self.copies_host_memory:
            what = "Your function shares memory between the host and the GPU, as a torch tensor on the CPU does."
            self.refuse(what, "make scratch arrays with cuda.device_array.")
        (address, before), data = self._copies.get((pointer, size), (0, b"")), host_bytes(pointer, size).tobytes()
        address = address or self.allocate(size)
        if data != before:
            self._add(plan.Write(self._place(address), data))
        self._copies[pointer, size] = address, data
        return address

    def free(self, address: int) -> None:
        is_copy = any(address == copy for copy, _ in self._copies.values())  # a later launch may want it again
        if address >> _WINDOW_BITS in self._buffers and len(self.steps) < plan.MAX_STEPS and not is_copy:
            self._add(plan.Free(self._buffers[address >> _WINDOW_BITS]))

    def free_and_total_bytes(self) -> tuple[int, int]:
        return self.device.memory_bytes, self.device.memory_bytes

    def write(self, address: int, data: np.ndarray) -> None:
        if data.size > 8 and not data.any():
            self.fill(address, 0, data.size)
            return
        self._constant_bytes += data.size
        if self._constant_bytes > MAX_CONSTANT_BYTES:
            what = f"Your function copies more than {MAX_CONSTANT_BYTES // 2**20} MiB from the host."
            self.refuse(what, "fill the array with a kernel.")
        self._add(plan.Write(self._place(address), data.tobytes()))

    def read(self, address: int, size: int) -> np.ndarray:
        self.refuse(
            "Your function brings device data to the host, where it cannot be checked. Its arrays are on the "
            "device already, and the result stays there.",
            "remove any copy_to_host, any indexing of a device array outside a kernel, and any NumPy array "
            "among a kernel's arguments.",
        )

    def copy(self, target: int, source: int, size: int) -> None:
        self._add(plan.Copy(self._place(target), self._place(source), size))

    def fill(self, address: int, byte: int, size: int) -> None:
        self._add(plan.Fill(self._place(address), byte % 256, size))

    def variable(self, code: Code, module: int, name: str) -> tuple[int, int]:
        self._add(plan.FindVariable(*self._numbers(code, module), name))
        size = link(code.ptx).variables[name].size
        return self.new_buffer(size), size

    def unload(self, module: int) -> None:
        """A plan's modules last as long as its replay."""

    def benchmark(self, call: Callable[[], object]) -> tuple[float, list[LaunchReport]]:
        """Nothing of it enters the plan."""
        before = self._dry_run, dict(self._buffers), dict(self._copies), self._constant_bytes
        self._dry_run = dry_run = DryRun(self.device, self._sizes)
        try:
            return self.timeline.seconds_of(call), dry_run.launches
        finally:
            self._dry_run, self._buffers, self._copies, self._constant_bytes = before

    def launch(self, launch: Launch, stream: int = 0, findings: Sequence[Finding] = ()) -> None:
        if errors := [finding for finding in findings if finding.severity == "error"]:
            raise KernelError(errors)
        check_geometry(launch.code.name, launch.geometry)
        arguments = tuple(
            (self._place(item.address, item.array) if item.address else bytes(8)) if isinstance(item, Pointer) else item
            for item in launch.arguments
        )
        if self._dry_run:
            self.timeline.add(stream, "kernel", self._dry_run.seconds_of(launch, arguments))
        else:
            advice = tuple(itertools.islice(_advice_to_keep(findings), plan.MAX_ADVICE))
            self._add(plan.Run(*self._numbers(launch.code, launch.module), launch.geometry, arguments, advice))
