"""The backend that runs things."""

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from warplab.findings.finding import Finding
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code, Launch, Pointer
from warplab.gpu.loading.program import function_addresses, link
from warplab.gpu.memory import BadAddress, Memory
from warplab.gpu.variables import Variables
from warplab.runtime.errors import KernelError, warn_of
from warplab.runtime.launcher import Allowance, Launcher
from warplab.runtime.report import LaunchReport
from warplab.runtime.sampling import BENCHMARK_WORK
from warplab.runtime.timeline import Timeline


def raise_errors(report: LaunchReport) -> None:
    """What a plain launch does with its report."""
    sys.stdout.write(report.printed)
    if report.errors:
        raise KernelError(report.findings)  # with the advice, which often holds the cause
    for finding in report.findings:
        warn_of(report.kernel, finding)


class VirtualGpu:
    def __init__(
        self, device: Device, checks: bool = True, listener: Callable[[LaunchReport], None] = raise_errors
    ) -> None:
        self.device, self.checks, self.listener = device, checks, listener
        self.memory = Memory(device.memory_bytes)
        self.timeline = Timeline()
        self.pinned = False  # by `warplab run`, whose choice of device "auto" then keeps
        self.allowance = Allowance()
        self.estimate = False  # long launches run a sample of their blocks, so results are not computed
        self._modules: dict[int, Variables] = defaultdict(lambda: Variables(self.memory))
        self._holds_gaps = False
        self._lock = threading.RLock()

    def configure(self, device: Device, checks: bool) -> None:
        """Arrays stay where they are."""
        self.device, self.checks = device, checks
        if not checks:  # from here on, writes by kernels are not noted
            for allocation in list(self.memory.allocations.values()):
                self.memory.stop_tracking(allocation.start)

    def allocate(self, size: int) -> int:
        with self._lock:
            return self.memory.allocate(size, tracked=self.checks and not self.estimate, poisoned=not self.estimate)

    def map_host_memory(self, pointer: int, size: int) -> int:
        with self._lock:
            return self.memory.map_host_memory(pointer, size)

    def free(self, address: int) -> None:
        with self._lock:
            self.memory.free(address)

    def free_and_total_bytes(self) -> tuple[int, int]:
        return self.memory.capacity - self.memory.used, self.memory.capacity

    def write(self, address: int, data: np.ndarray) -> None:
        with self._lock:
            self.memory.write(address, data.size, data)

    def read(self, address: int, size: int) -> np.ndarray:
        with self._lock:
            return self.memory.read(address, size)

    def copy(self, target: int, source: int, size: int) -> None:
        with self._lock:
            self.memory.copy(target, source, size)

    def fill(self, address: int, byte: int, size: int) -> None:
        with self._lock:
            self.memory.write(address, size, byte % 256)

    def variable(self, code: Code, module: int, name: str) -> tuple[int, int]:
        variable = link(code.ptx).variables.get(name)
        if variable is None or variable.space not in ("global", "const"):
            raise BadAddress(f"{code.name} has no variable named `{name}` in global or constant memory.")
        with self._lock:
            self._modules[module].load([variable], function_addresses(code.ptx))
            return self._modules[module].addresses[name], variable.size

    def unload(self, module: int) -> None:
        with self._lock:
            if module in self._modules:
                self._modules.pop(module).free()

    def run(self, launch: Launch) -> LaunchReport:
        with self._lock:
            launcher = Launcher(launch, self.device, self.memory, self._modules[launch.module], self.allowance)
            if not self.estimate:
                return launcher.run(self.checks)
            report = launcher.estimate()
            if self._holds_gaps:  # a mistake may only come of reading what a sampled launch never wrote
                report = replace(report, findings=[], estimated=True)
            self._holds_gaps |= report.estimated
            return report

    def benchmark(self, call: Callable[[], object]) -> tuple[float, list[LaunchReport]]:
        launches = list[LaunchReport]()

        def keep(report: LaunchReport) -> None:
            launches.append(report)
            if report.errors:
                listener(report)
            elif report.analysis:  # a sample notes no writes, so what it wrote would pass for unset
                for pointer in report.analysis.launch.arguments:
                    if isinstance(pointer, Pointer) and self.memory.find(pointer.address):
                        self.memory.stop_tracking(pointer.address)

        with self._lock:
            before = self.estimate, self.listener, self.allowance, self._holds_gaps
            self.estimate, self.listener, listener = True, keep, self.listener
            self.allowance = replace(self.allowance, sample=BENCHMARK_WORK)
            try:
                return self.timeline.seconds_of(call), launches
            finally:
                self.estimate, self.listener, self.allowance, self._holds_gaps = before

    def launch(self, launch: Launch, stream: int = 0, findings: Sequence[Finding] = ()) -> None:
        report = LaunchReport(launch.code.name, launch.geometry, list(findings))
        if not report.errors:
            report = self.run(launch)
            report = replace(report, findings=[*report.findings, *(findings if self.checks else ())])
        self.timeline.add(stream, "kernel", report.seconds)
        self.listener(report)
