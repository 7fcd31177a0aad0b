"""Runs one launch under its observers."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from warplab.debugging import is_plain
from warplab.findings import collect
from warplab.findings.checks.races import RaceObserver
from warplab.findings.finding import Finding
from warplab.findings.footprint import TouchLog
from warplab.findings.observer import Observer
from warplab.findings.ordering.read_only import read_only_regions
from warplab.findings.scene import Scene
from warplab.forecast import Forecast, working
from warplab.gpu.addresses import FIRST_LARGE_REGION
from warplab.gpu.devices import Device
from warplab.gpu.execution import DEFAULT_BUDGET, Burst, Execution, Settings, late_values
from warplab.gpu.host_calls import Child
from warplab.gpu.launch import Launch, Pointer
from warplab.gpu.loading.program import Program, load_program
from warplab.gpu.memory import Memory
from warplab.gpu.proving.indices import are_in_range
from warplab.gpu.variables import Variables
from warplab.perf.analysis import Analysis
from warplab.perf.assembly import assemble
from warplab.perf.tally import Tally, tally_of
from warplab.perf.traffic import TrafficCounter
from warplab.ptx_reader.names import demangle, plain_name
from warplab.runtime.errors import Explained
from warplab.runtime.limits import LaunchError, admit, in_its_clusters, resources_of
from warplab.runtime.report import LaunchReport
from warplab.runtime.sampling import ESTIMATE_WORK, sample

_CHECKED_WORK = 4  # index checks add instructions, and only the launch itself may use its allowance up
_MIN_WARPS_FOR_TWO_CORES = 256
_COPIED_BYTES_PER_WARP = 2**13  # copying this much takes about as long as running a short warp
_ALWAYS_COPIED_BYTES = 2**21
_MOST_COPIED_SHARE = 2 / 3  # of a launch's arrays. Checks may add twice those, and races take up to twice the written


class TooMuchWork(Explained):
    pass


@dataclass
class Allowance:
    """Limits on work. They count instructions, never seconds, so that a verdict repeats exactly."""

    per_thread: int = DEFAULT_BUDGET
    total: float = float("inf")  # warp instructions; each launch uses some up
    sample: int = ESTIMATE_WORK


class Outcome(NamedTuple):
    report: LaunchReport
    written: list[int]  # regions
    work: int


def _prepared_arguments(launch: Launch, program: Program, variables: Variables) -> bytes:
    """Packed as its parameters, with the module's variables in place."""
    variables.load(program.variables, program.function_addresses)
    values = [
        (item.address % 2**64).to_bytes(8, "little") if isinstance(item, Pointer) else item for item in launch.arguments
    ]
    if [len(value) for value in values] != [size for _, size in program.parameters]:
        raise LaunchError("CUDA_ERROR_INVALID_VALUE", f"The arguments do not fit the parameters of {launch.code.name}.")
    packed = bytearray(program.parameter_bytes)
    for value, (offset, size) in zip(values, program.parameters, strict=True):
        packed[offset : offset + size] = value
    return bytes(packed)


def with_clusters(launch: Launch, program: Program) -> Launch:
    geometry = in_its_clusters(launch.code.name, program, launch.geometry)
    return launch if geometry is launch.geometry else structs.replace(launch, geometry=geometry)


def start_scene(
    launch: Launch, program: Program, device: Device, memory: Memory, variables: Variables, settings: Settings
) -> Scene:
    arguments = _prepared_arguments(launch, program, variables)
    if program.is_pipelined:
        settings = replace(settings, entry_registers=resources_of(launch.code, device).at_entry)
    execution = Execution(
        program, launch.geometry, arguments, memory, variables.addresses, device, settings, variables.gpu
    )
    return Scene(launch, execution, variables.addresses)


def _launch_of(child: Child, parent: Launch, program: Program) -> Launch:
    entry = next((name for name, address in program.function_addresses.items() if address == child.kernel), "")
    arguments = tuple(
        child.arguments[offset:][:size] for offset, size in load_program(parent.code.ptx, entry).parameters
    )
    code = structs.replace(parent.code, name=demangle(plain_name(entry))[:200], entry=entry)
    return Launch(code, parent.module, child.geometry, arguments)


def _moves_to_second_core(rehearsal: Execution, launch: Launch) -> bool:
    """If that is worth it, takes the copies that the rehearsal needs there."""
    warps = rehearsal.geometry.blocks * rehearsal.geometry.warps
    if warps < _MIN_WARPS_FOR_TWO_CORES or len(os.sched_getaffinity(0)) < 2:
        return False
    written = np.flatnonzero(~read_only_regions(rehearsal))
    room = max(_ALWAYS_COPIED_BYTES, _MOST_COPIED_SHARE * rehearsal.memory.bytes_behind(launch.addresses))
    if rehearsal.regions["size"][written].sum() > min(warps * _COPIED_BYTES_PER_WARP, room):
        return False
    rehearsal.copy_regions(written)
    return True


class Launcher:
    def __init__(
        self, launch: Launch, device: Device, memory: Memory, variables: Variables, allowance: Allowance
    ) -> None:
        self._device, self._memory = device, memory
        self._variables, self._allowance = variables, allowance
        self._forecast = Forecast(launch.code.name, launch.geometry.blocks)
        self._abandoned = threading.Event()
        self._program = load_program(launch.code.ptx, launch.code.entry)
        self._occupancy = admit(launch.code, self._program, launch.geometry, device)
        self._launch = with_clusters(launch, self._program)

    def _start(self, program: Program, settings: Settings) -> Scene:
        return start_scene(self._launch, program, self._device, self._memory, self._variables, settings)

    def _watch(
        self, scene: Scene, kinds: Sequence[type[Observer]], after_burst: Callable[[Burst], None]
    ) -> list[Finding]:
        execution, observers = scene.execution, [kind(scene) for kind in kinds]
        if not any(observer.follows_shared_reads for observer in observers):
            execution.spare_shared_reads(may_race=RaceObserver in kinds and not scene.code.hides_threads)
        for burst in execution.run():
            for observer in observers:
                observer.observe(burst)
            after_burst(burst)
            if self._abandoned.is_set():
                break
            if execution.work_done > self._allowance.total * (_CHECKED_WORK if execution.settings.rehearsal else 1):
                raise TooMuchWork(
                    f"{scene.code.name} was stopped: it does far more work than this task needs.\n"
                    "Try: let each thread do only its own share. No thread should loop over the whole output, "
                    "and the grid should have no more blocks than it takes to cover it."
                )
        return [finding for observer in observers for finding in observer.findings()]

    def _needs_rehearsal(self, settings: Settings) -> bool:
        launch = self._launch
        if not launch.code.indexed_ptx or settings.is_plain:
            return bool(launch.code.indexed_ptx)
        program = load_program(launch.code.indexed_ptx, launch.code.entry)
        arguments = _prepared_arguments(launch, program, self._variables)
        values = late_values(program, launch.geometry, arguments, self._variables.addresses, self._device)
        return not are_in_range(program, launch.geometry, values)

    @contextmanager
    def _rehearsal(self, settings: Settings, findings: list[Finding]) -> Iterator[None]:
        """Index checks would change the counters, so a build that has them runs apart, on copies.

        A large launch is rehearsed on a second core while the caller runs it; a small one, first.
        """
        code = self._launch.code
        # Only the launch itself can tell an endless loop, and the student should not wait for that twice.
        rehearsing = replace(
            settings, rehearsal=True, is_watched=False, tracks_unset=False, budget=settings.budget // 4
        )
        scene = self._start(load_program(code.indexed_ptx, code.entry), rehearsing)
        if not _moves_to_second_core(scene.execution, self._launch):
            execution = scene.execution
            findings += self._watch(scene, collect.REHEARSAL, lambda _: self._forecast.update(execution.blocks_done, 2))
            scene.execution.drop_copies()
            yield
            return
        with ThreadPoolExecutor(1) as pool:
            rehearsed = pool.submit(self._watch, scene, collect.REHEARSAL, lambda _: None)
            try:
                yield
                findings[:0] = rehearsed.result()
            finally:
                self._abandoned.set()

    def _report(self, scene: Scene, findings: list[Finding], tally: Tally, **more: Any) -> LaunchReport:
        launch, resources = self._launch, resources_of(self._launch.code, self._device)
        analysis = Analysis(launch, self._device, resources, self._occupancy, assemble(self._program), tally)
        printed = "".join(scene.execution.host_calls.printed)
        children = sorted(scene.execution.host_calls.children, key=lambda child: child.is_tail)
        more["children"] = [_launch_of(child, launch, self._program) for child in children]
        return LaunchReport(launch.code.name, launch.geometry, collect.root_causes(findings), analysis, printed, **more)

    def _settings(self, checks: bool) -> Settings:
        resident_blocks = self._occupancy.blocks_per_sm * self._device.sm_count
        return Settings(resident_blocks, self._allowance.per_thread, tracks_unset=checks, is_plain=is_plain())

    def _footprint(self, scene: Scene, notes_touches: bool) -> TouchLog | None:
        """Touches of the host's memory are always noted."""
        is_watched = np.zeros(scene.execution.regions.size, bool)
        is_watched[slice(FIRST_LARGE_REGION, None) if notes_touches else self._memory.mapped_regions] = True
        return TouchLog(scene, is_watched) if is_watched.any() else None

    def run(self, checks: bool, notes_touches: bool = False) -> Outcome:
        settings = self._settings(checks)
        scene, findings = self._start(self._program, settings), list[Finding]()
        footprint = self._footprint(scene, notes_touches)
        traffic = TrafficCounter(scene.execution, assemble(self._program))

        def count(burst: Burst) -> None:
            traffic.observe(burst)
            if footprint:
                footprint.observe(burst)
            self._forecast.update(scene.execution.blocks_done, 0)

        rehearsal = self._rehearsal(settings, findings) if checks and self._needs_rehearsal(settings) else nullcontext()
        with working(f"Running {self._launch.code.name}", by_the_clock=False), rehearsal:
            findings += self._watch(scene, collect.CHECKS if checks else collect.ALWAYS, count)
        self._allowance.total -= scene.execution.work_done
        report = self._report(scene, findings, tally_of(traffic), touches=footprint.touches() if footprint else [])
        return Outcome(report, scene.execution.regions["is_written"].nonzero()[0].tolist(), scene.execution.work_done)

    def estimate(self) -> LaunchReport:
        """With no checks but those that a GPU makes too."""
        scenes, findings = list[Scene](), list[Finding]()

        def run_part(settings: Settings, wave_ticks: int, steer: Callable[[TrafficCounter], None]) -> TrafficCounter:
            scenes.append(scene := self._start(self._program, settings))
            traffic = TrafficCounter(scene.execution, assemble(self._program), wave_ticks)

            def count(burst: Burst) -> None:
                traffic.observe(burst)
                steer(traffic)

            found = self._watch(scene, collect.ALWAYS, count)
            findings.extend(() if findings else found)
            return traffic

        with working(f"Estimating {self._launch.code.name}"):
            tally, sampled = sample(run_part, self._settings(checks=False), self._allowance.sample)
        return self._report(scenes[0], findings, tally, estimated=sampled)
