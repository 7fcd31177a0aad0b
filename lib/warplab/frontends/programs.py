"""A whole program in a notebook's cell."""

import sys
from collections.abc import Callable, Sequence

from warplab.driver.current import attached_driver, current_device, real_gpu_in_use
from warplab.findings.finding import Finding
from warplab.frontends.cudart.process import ProgramFailed, WholeProgram
from warplab.frontends.cudart.runtime import Audience
from warplab.frontends.nvcc.building import Cell
from warplab.frontends.nvcc.native import native_card_or_note, run_natively
from warplab.frontends.nvcc.toolkit import toolkit
from warplab.gpu.devices import Device
from warplab.runtime.errors import KernelError, warn_of
from warplab.runtime.report import LaunchReport


def _note(text: str) -> None:
    print(f"warplab: {text}")


class Program:
    """Calling it runs it again, with these words for its command line. Each run starts on fresh GPUs."""

    __name__ = "main"

    def __init__(self, source: str) -> None:
        self._cell = Cell(source)

    def __repr__(self) -> str:
        return "<C++ program>"

    def _command(self, target: int, arguments: Sequence[object]) -> list[str]:
        command = [str(self._cell.program(target)), *map(str, arguments)]
        sys.stdout.write(self._cell.warnings)
        self._cell.warnings = ""
        return command

    def _on(
        self, device: Device, arguments: Sequence[object], audience: Audience, listener: Callable[[LaunchReport], None]
    ) -> WholeProgram:
        gpus = driver.backend.count if (driver := attached_driver()) else 1
        return WholeProgram(self._command(device.target, arguments), toolkit(), audience, device, gpus, listener)

    def __call__(self, *arguments: object) -> None:
        found: dict[str, Finding] = {}

        def keep(findings: list[Finding]) -> None:
            found.update({item.message: item for item in findings})

        if real_gpu_in_use() and (card := native_card_or_note(_note)):
            status = run_natively(self._command(card.target, arguments), card, _note, sys.stdout.write)
        else:
            program = self._on(current_device(), arguments, Audience(keep, _note), lambda report: keep(report.findings))
            status = program.run_to_the_end(sys.stdout.write)
        if any(not finding.is_advice for finding in found.values()):
            raise KernelError(sorted(found.values(), key=lambda finding: finding.is_advice))
        for finding in found.values():
            warn_of("main", finding)
        if status:
            raise ProgramFailed("The program", status)
