"""Runs one launch under its observers."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warplab.findings import collect
from warplab.findings.finding import Finding
from warplab.findings.observer import Observer
from warplab.findings.scene import Scene
from warplab.gpu.devices import Device
from warplab.gpu.execution import DEFAULT_BUDGET, Execution, Settings
from warplab.gpu.launch import Launch, Pointer
from warplab.gpu.loading.program import Program, load_program
from warplab.gpu.memory import Memory
from warplab.gpu.variables import Variables
from warplab.perf.counters import total_work
from warplab.perf.model import model_time
from warplab.perf.traffic import TrafficCounter
from warplab.runtime.errors import Explained, LaunchError
from warplab.runtime.limits import admit
from warplab.runtime.report import LaunchReport

_PATIENCE_SECONDS = 2.0
_WORTH_MENTIONING_SECONDS = 5.0
_SETUP_PER_WARP = 16  # what starting a warp costs, in instructions


class TooMuchWork(Explained):
    pass


@dataclass
class Allowance:
    """Limits on work. They count instructions, never seconds, so that a verdict repeats exactly."""

    per_thread: int = DEFAULT_BUDGET
    total: float = float("inf")  # warp instructions; each launch uses some up


class _Forecast:
    """Says once how long a slow launch will take."""

    def __init__(self, launch: Launch) -> None:
        self._name, self._blocks = launch.code.name, launch.geometry.blocks
        self._start: tuple[float, int] | None = None
        self.said = False

    def update(self, blocks_done: int, passes_to_come: int) -> None:
        # The first burst may include compiling, so the rate is measured from its end.
        if self._start is None or blocks_done < self._start[1]:
            self._start = time.monotonic(), blocks_done
        elapsed, done = time.monotonic() - self._start[0], blocks_done - self._start[1]
        if not self.said and done and elapsed > _PATIENCE_SECONDS:
            remaining = elapsed / done * ((1 + passes_to_come) * self._blocks - blocks_done)
            if remaining > _WORTH_MENTIONING_SECONDS:
                duration = f"{remaining / 60:,.0f} minutes" if remaining > 120 else f"{remaining:.0f} seconds"
                text = f"{self._name} needs about {duration} more on the virtual GPU. Interrupt to stop it."
                # In a notebook, standard error looks like a failure, and nbgrader marks it as one.
                print(text, file=sys.stdout if "ipykernel" in sys.modules else sys.stderr, flush=True)
                self.said = True


def _pack_arguments(launch: Launch, program: Program) -> bytes:
    values = [
        (item.address % 2**64).to_bytes(8, "little") if isinstance(item, Pointer) else item for item in launch.arguments
    ]
    if [len(value) for value in values] != [size for _, size in program.parameters]:
        raise LaunchError("CUDA_ERROR_INVALID_VALUE", f"The arguments do not fit the parameters of {launch.code.name}.")
    packed = bytearray(program.parameter_bytes)
    for value, (offset, size) in zip(values, program.parameters, strict=True):
        packed[offset : offset + size] = value
    return bytes(packed)


class Launcher:
    def __init__(
        self, launch: Launch, device: Device, memory: Memory, variables: Variables, allowance: Allowance
    ) -> None:
        self._launch, self._device, self._memory = launch, device, memory
        self._variables, self._allowance = variables, allowance
        self._forecast = _Forecast(launch)

    def _start(self, program: Program, settings: Settings) -> Scene:
        launch = self._launch
        self._variables.load(program.variables, program)
        arguments, variables = _pack_arguments(launch, program), self._variables.addresses
        return Scene(
            launch,
            Execution(program, launch.geometry, arguments, self._memory, variables, self._device, settings),
            variables,
        )

    def _watch(self, scene: Scene, kinds: Sequence[type[Observer]], traffic: TrafficCounter | None) -> list[Finding]:
        execution, observers = scene.execution, [kind(scene) for kind in kinds]
        limited = self._allowance.total != float("inf")
        setup = _SETUP_PER_WARP * scene.geometry.warps
        for burst in execution.run():
            for observer in observers:
                observer.observe(burst)
            if traffic:
                traffic.observe(burst)
            self._forecast.update(execution.blocks_done, passes_to_come=2 if traffic is None else 0)
            if limited and execution.instructions_run + setup * execution.blocks_done > self._allowance.total:
                raise TooMuchWork(
                    f"{scene.code.name} was stopped: it does far more work than this task needs.\n"
                    "Try: let each thread do only its own share. No thread should loop over the whole output."
                )
        if traffic:
            self._allowance.total -= execution.instructions_run + setup * execution.blocks_done
        return [finding for observer in observers for finding in observer.findings()]

    def run(self, checks: bool) -> LaunchReport:
        """Index checks would change the counters, so they run first, in a rehearsal of their own."""
        code, geometry, device = self._launch.code, self._launch.geometry, self._device
        program = load_program(code.ptx, code.entry)
        blocks_per_sm = admit(code, program, geometry, device)
        settings = Settings(blocks_per_sm * device.sm_count, self._allowance.per_thread, tracks_unset=checks)
        findings: list[Finding] = []
        if checks and code.indexed_ptx:
            rehearsal = self._start(load_program(code.indexed_ptx, code.entry), replace(settings, rehearsal=True))
            findings = self._watch(rehearsal, collect.REHEARSAL, None)
            if any(finding.kind == "runaway" for finding in findings):  # do not make the student wait twice
                return LaunchReport(code.name, geometry, collect.root_causes(findings))
            findings = [finding for finding in findings if finding.kind in ("out_of_bounds", "negative_index")]
            del rehearsal  # frees its copies of the arrays
        scene = self._start(program, settings)
        traffic = TrafficCounter(scene.execution)
        findings += self._watch(scene, collect.CHECKS if checks else collect.ALWAYS, traffic)
        work = total_work(scene.execution, traffic)
        timing = model_time(device, geometry, blocks_per_sm, work)
        return LaunchReport(
            kernel=code.name,
            geometry=geometry,
            findings=collect.root_causes(findings),
            seconds=timing.seconds,
            bound=timing.bound,
            occupancy=blocks_per_sm * geometry.warps * 32 / device.threads_per_sm,
            counters=work.counters,
            printed="".join(scene.execution.printed),
        )
