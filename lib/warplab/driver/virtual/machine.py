"""The backend that runs things: a host with some virtual GPUs, all of one kind."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from warplab.driver import commands
from warplab.driver.backend import handles
from warplab.driver.commands import Location, Site, Stream
from warplab.driver.virtual import library
from warplab.driver.virtual.engines import copy_cost, fill_cost, kernel_cost
from warplab.driver.virtual.observed import Observed
from warplab.driver.virtual.order import Moment, Order
from warplab.driver.virtual.page_guard import MakeGuard
from warplab.driver.virtual.watching import Watcher
from warplab.findings.byte_sets import ByteSet
from warplab.findings.finding import Finding
from warplab.gpu.devices import Device
from warplab.gpu.launch import Code, Launch
from warplab.gpu.loading.program import function_addresses, link
from warplab.gpu.memory import BadAddress, Memory
from warplab.gpu.variables import Variables
from warplab.perf.libraries import LibraryWork
from warplab.runtime.errors import KernelError
from warplab.runtime.launcher import Launcher
from warplab.runtime.repeats import Repeats
from warplab.runtime.report import LaunchReport, LibraryReport

_WORK = commands.Run, commands.Copy, commands.Fill, commands.Operate
_FEW_ROWS = 1024  # a view with more is noted only once there is another stream for it to race with


class VirtualMachine(Observed):
    def __init__(self, device: Device, count: int = 1, checks: bool = True, guard: MakeGuard | None = None) -> None:
        """With a `guard`, it notices the host's own use of pinned memory."""
        super().__init__()
        self.device, self.count, self.checks = device, count, checks
        self.memory, self._order = Memory(device.memory_bytes), Order()
        self._watcher = Watcher(self.memory, self._order, guard)
        self._repeats = Repeats(self.memory)
        self._variables: dict[int, dict[int, Variables]] = {}  # by module and GPU
        self._has_non_blocking_streams = False

    def configure(self, device: Device, count: int, checks: bool) -> None:
        """Arrays stay where they are."""
        self.device, self.count, self.checks = device, count, checks
        self.finish()
        self._watcher.peers.clear()
        if not checks:  # from here on, writes by kernels are not noted
            for allocation in list(self.memory.allocations.values()):
                self.memory.stop_tracking(allocation.start)

    @property
    def _is_watching(self) -> bool:
        return self.checks and not self.estimate

    # Memory and modules

    def allocate(self, size: int, gpu: int) -> int:
        with self._lock:
            return self.memory.allocate(size, tracked=self._is_watching, poisoned=not self.estimate, gpu=gpu)

    def renew(self, address: int) -> bool:
        """Makes an allocation just like a new one, if that needs no change to the table of them."""
        with self._lock:
            allocation = self.memory.find(address)
            if self.estimate or not allocation or (allocation.map is not None) != self.checks:
                return False
            self.memory.make_unset(allocation)
            self._watcher.log.forget(address)
            return True

    def adopt(self, data: np.ndarray, gpu: int) -> int:
        with self._lock:
            return self.memory.adopt(data, gpu)

    def excerpt(self, launch: Launch, gpu: int) -> "VirtualMachine":
        """Another, with copies of what that launch is given."""
        other, variables = VirtualMachine(self.device, self.count, checks=False), self.variables_of(launch.module, gpu)
        other.memory = self.memory.excerpt([*launch.addresses, *variables.addresses.values()])
        other.variables_of(launch.module, gpu).addresses.update(variables.addresses)
        return other

    def free(self, address: int) -> None:
        """CUDA waits for the GPU before it lets go, so this races with nothing."""
        with self._lock:
            self.memory.free(address)
            self._watcher.log.forget(address)

    def free_and_total_bytes(self, gpu: int) -> tuple[int, int]:
        return self.memory.free_bytes(gpu), self.memory.capacity

    def pin(self, memory: np.ndarray, owns_its_pages: bool) -> None:
        with self._lock:
            self._watcher.pinned.pin(memory, owns_its_pages)

    def unpin(self, memory: np.ndarray) -> None:
        with self._lock:
            self._watcher.pinned.unpin(memory)

    def map(self, memory: np.ndarray) -> int:
        with self._lock:
            return self.memory.map_host_memory(memory)

    def variables_of(self, module: int, gpu: int) -> Variables:
        return self._variables.setdefault(module, {}).setdefault(gpu, Variables(self.memory, gpu))

    def variable(self, code: Code, module: int, name: str, gpu: int) -> tuple[int, int]:
        variable = link(code.ptx).variables.get(name)
        if variable is None or variable.space not in ("global", "const"):
            raise BadAddress(f"{code.name} has no variable named `{name}` in global or constant memory.")
        with self._lock:
            (variables := self.variables_of(module, gpu)).load([variable], function_addresses(code.ptx))
            return variables.addresses[name], variable.size

    def unload(self, module: int) -> None:
        with self._lock:
            for variables in self._variables.pop(module, {}).values():
                for address in variables.addresses.values():
                    self.free(address)

    # Streams and events

    def create_stream(self, is_blocking: bool) -> int:
        self._has_non_blocking_streams |= not is_blocking
        return next(handles)

    def create_event(self) -> int:
        return next(handles)

    def destroy(self, handle: int) -> None:
        self._order.forget(handle)

    def seconds_between(self, start: int, end: int) -> float:
        """A GPU answers only once both are over, so the host now knows that they are."""
        for event in (start, end):
            self.submit(commands.Synchronize("event", event))
        return self._order.of_event(end).seconds - self._order.of_event(start).seconds

    def finish(self) -> float:
        """The host waits for every GPU. Returns the modelled time then."""
        with self._lock, self._watcher.pinned.open_to_the_gpu():
            self._watcher.host_waits_until(end := self._order.of_gpu(None))
            return end.seconds

    def host_reads(self, memory: np.ndarray) -> None:
        """For a reader that no guarded page would notice."""
        if place := self._watcher.pinned.find(memory):
            self._watcher.pinned.host_uses(place[0], ByteSet.of(place[1], memory.nbytes), False, Site())
        self.report_the_hosts_races()

    def report_the_hosts_races(self) -> None:
        with self._lock:
            self._report_races(self._watcher.pinned.take_races())

    def _report_races(self, races: list[Finding]) -> None:
        if races:
            self._tell(lambda: self.race_listener(races))

    def _tell(self, tell: Callable[[], None]) -> None:
        """A program that an error stops will be mended and run again, and must not race with its own past."""
        try:
            tell()
        except KernelError:
            self.finish()
            raise

    def submit(self, command: commands.Command) -> None:
        order, stream = self._order, command.stream
        with self._lock, self._watcher.pinned.open_to_the_gpu():
            self.report_the_hosts_races()
            if self.call_seconds and isinstance(command, _WORK) and not command.site.shares_call:
                self._kept(order.call(stream, command.site, self.call_seconds))
            match command:
                case commands.Run():
                    self._launch(command)
                case commands.Copy():
                    self._copy(command)
                case commands.Fill():
                    self._fill(command)
                case commands.Operate():
                    self._operate(command)
                case commands.RecordEvent(event):
                    order.record(event, stream)
                case commands.WaitForEvent(event):
                    order.wait(stream, event)
                case commands.Synchronize("event", event):
                    self._watcher.host_waits_until(order.of_event(event))
                case commands.Synchronize(scope):
                    self._watcher.host_waits_until(
                        order.of_gpu(stream.gpu) if scope == "gpu" else order.of_stream(stream)
                    )
                case commands.EnablePeerAccess(peer):
                    self._watcher.peers.add((stream.gpu, peer))
                case commands.DisablePeerAccess(peer):
                    self._watcher.peers.discard((stream.gpu, peer))

    # Work

    def _home(self, location: Location) -> int | None:
        allocation = None if isinstance(location, np.ndarray) else self.memory.find(location)
        return allocation.gpu if allocation else None

    def _move(self, target: Location, source: Location, size: int) -> None:
        if isinstance(target, np.ndarray):
            target[:] = source if isinstance(source, np.ndarray) else self.memory.read(source, size)
        elif isinstance(source, np.ndarray):
            self.memory.write(target, size, source)
        else:
            self.memory.copy(target, source, size)

    def _copy(self, copy: commands.Copy) -> None:
        """When the host waits is from "API synchronization behavior", in NVIDIA's reference for the driver."""
        target, source, stream, watcher = copy.target, copy.source, copy.stream, self._watcher
        if copy.size:
            self._move(target, source, copy.size)
        homes = self._home(target), self._home(source)
        cost = copy_cost(self.device, *homes, copy.size)
        on_host = [side for side in (target, source) if isinstance(side, np.ndarray)]
        is_pageable = not all(map(watcher.pinned.find, on_host))
        is_staged = is_pageable and not isinstance(target, np.ndarray)
        if is_staged and not copy.is_async:
            watcher.host_waits_until(self._order.of_stream(stream))
        joins = cost.kind == "copy between GPUs" and not stream.handle
        work = self._kept(self._order.add(stream, copy.site, cost, "", [Stream(gpu or 0) for gpu in homes] * joins))
        races = watcher.races_of_transfer(work, copy.size, target, source) if self._is_watching else []
        if is_staged:  # the host is kept busy, and yet is not told that the data has arrived
            watcher.host_waits_until(Moment(work.end.seconds, {}))
        elif is_pageable or (on_host and not copy.is_async):
            watcher.host_waits_until(work.end)
        self._report_races(races)

    def _fill(self, fill: commands.Fill) -> None:
        if fill.size:
            self.memory.write(fill.target, fill.size, fill.byte)
        work = self._kept(self._order.add(fill.stream, fill.site, fill_cost(self.device, fill.stream.gpu, fill.size)))
        if self._is_watching:
            self._report_races(self._watcher.races_of_transfer(work, fill.size, fill.target))

    def passes_over(self, work: LibraryWork) -> bool:
        return self.estimate and library.is_long(work)

    def _operate(self, operation: commands.Operate) -> None:
        advice = list(library.unset_inputs(self.memory, operation)) if self._is_watching else []
        report = LibraryReport(operation.work, self.device, advice, self.passes_over(operation.work))
        if operation.compute and not report.estimated:
            operation.compute(*(self.memory.read(*item.span) for item in (*operation.reads, *operation.writes)))
        library.note_writes(self.memory, operation)
        self._holds_gaps |= report.estimated
        cost = kernel_cost(self.device, operation.stream.gpu, report.seconds, {})._replace(kind="library operation")
        work = self._kept(self._order.add(operation.stream, operation.site, cost, report.kernel))
        self.library_listener(report)
        if self._is_watching:
            touches = library.touches(operation, math.inf if self._needs_touches(operation.stream) else _FEW_ROWS)
            self._report_races(self._watcher.races_of(work, touches))

    def _needs_touches(self, stream: Stream) -> bool:
        """Most programs have one GPU and its default stream, where nothing can race."""
        may_race = stream.handle or self._has_non_blocking_streams
        return not self.estimate and (self.count > 1 or (self.checks and bool(may_race)))

    def _launch(self, run: commands.Run) -> None:
        """The launches that a kernel makes follow it in its stream, each with its own after it."""
        pending = [run]
        while pending:
            children = self._launch_one(pending.pop()).children
            pending += (commands.Run(child, stream=run.stream, site=run.site) for child in reversed(children))

    def _launch_one(self, run: commands.Run) -> LaunchReport:
        launch, stream = run.launch, run.stream
        report = LaunchReport(launch.code.name, launch.geometry, list(run.findings))
        if not report.errors:
            self.before_launch(launch, stream.gpu)
            report = self.run(launch, stream.gpu, self._needs_touches(stream))
            report = replace(report, findings=[*report.findings, *(run.findings if self.checks else ())])
        errors, moved = self._watcher.on_other_gpus(run, report.touches)
        cost = kernel_cost(self.device, stream.gpu, report.seconds, moved)
        work = self._kept(self._order.add(stream, run.site, cost, report.kernel))
        if self._is_watching and not errors:
            errors = self._watcher.races_of(work, report.touches)
        report.findings[:0] = errors
        self._tell(lambda: self.listener(report))
        return report

    def run(self, launch: Launch, gpu: int = 0, notes_touches: bool = False) -> LaunchReport:
        """In no stream, and off the clock."""
        variables = self.variables_of(launch.module, gpu)
        launcher = partial(Launcher, launch, self.device, self.memory, variables, self.allowance)
        is_large = (
            self.estimates_beyond < math.inf and self.memory.bytes_behind(launch.addresses) > self.estimates_beyond
        )
        if not (self.estimate or is_large):
            conditions = self.device, gpu, self.checks, notes_touches
            return self._repeats.run(
                launch, conditions, self.allowance, lambda: launcher().run(self.checks, notes_touches)
            )
        report = launcher().estimate()
        for address in launch.addresses:  # a sample notes no writes, so what it wrote would pass for unset
            if (allocation := self.memory.find(address)) and allocation.map is not None:
                self.memory.stop_tracking(address)
        if self._holds_gaps:  # a mistake may only come of reading what a sampled launch never wrote
            report = replace(report, findings=[], estimated=True)
        self._holds_gaps |= report.estimated
        return report
