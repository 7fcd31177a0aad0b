"""`warplab run`."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warplab.cli.output import FAILED, ReportOption, write_report, wrong_call
from warplab.gpu.devices import DEVICES, MAX_GPUS, Device, device_named

if TYPE_CHECKING:
    from warplab.findings.finding import Finding
    from warplab.runtime.report import LaunchReport


_NOT_PYTHON = {
    **dict.fromkeys((".cu", ".cuh", ".c", ".cc", ".cpp"), "Launch its kernels from a script, with warplab.cuda_c."),
    ".ptx": "Launch its kernels from a script, with warplab.ptx.",
    ".mlir": "Launch its functions from a script, with warplab.mlir.",
    ".ipynb": "Open it in JupyterLab, where warplab.use() chooses the device.",
}


class _Log:
    """Prints each mistake once, and lets the program go on."""

    def __init__(self, keep: bool) -> None:
        from warplab.views.launch_groups import Groups

        self.launches: list[dict[str, Any]] = []
        self.races: list[dict[str, Any]] = []
        self.groups = Groups()
        self.count, self.seconds, self.failed, self.estimated = 0, 0.0, False, False
        self._keep, self._said = keep, set[object]()

    def __call__(self, report: LaunchReport) -> None:
        sys.stdout.write(report.printed)
        self.count, self.seconds = self.count + 1, self.seconds + report.seconds
        self.groups.add(report)
        self.estimated |= report.estimated
        self.failed |= bool(report.errors)
        if self._keep:
            self.launches.append(report.as_json())
        for finding in report.findings:
            self._say(finding, report.kernel)

    def add_races(self, races: list[Finding]) -> None:
        """Those that a copy or the host completes."""
        self.failed = True
        self.races += [finding.as_json() for finding in races if self._say(finding, "")]

    def _say(self, finding: Finding, kernel: str) -> bool:
        """Whether it is new."""
        if is_new := (key := (kernel, finding.kind, *finding.lines)) not in self._said:
            self._said.add(key)
            print(f"\n{finding.message}", file=sys.stderr)
        return is_new


def _print_own_frames(error: BaseException) -> None:
    from warplab.runtime.user_code import is_user_file

    summary = traceback.TracebackException.from_exception(error)
    own = [frame for frame in summary.stack if is_user_file(frame.filename)]
    if hasattr(error, "_render_traceback_") or isinstance(error, SyntaxError):
        summary.stack[:] = own
    elif own:
        del summary.stack[: summary.stack.index(own[0])]
    print(*summary.format(), sep="", end="", file=sys.stderr)


def _succeeds(target: str, is_module: bool) -> bool:
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        return not stop.code
    except Exception as error:
        _print_own_frames(error)
        return False
    return True


def _run(device: Device, gpus: int, target: str, is_module: bool, estimate: bool, report: Path | None) -> bool:
    from warplab.frontends.selection import use_virtual_gpus
    from warplab.perf.model import format_seconds
    from warplab.views.profile_terminal import print_profile
    from warplab.views.wording import count_of

    machine, log = use_virtual_gpus(device, gpus, is_forced=True), _Log(keep=report is not None)
    machine.listener, machine.race_listener, machine.estimate = log, log.add_races, estimate
    paths = str(Path(__file__).with_name("child_site")), os.environ.get("PYTHONPATH")
    os.environ.update(
        PYTHONPATH=os.pathsep.join(filter(None, paths)), WARPLAB_CHILD_DEVICE=device.name, WARPLAB_CHILD_GPUS=str(gpus)
    )
    succeeded = False
    try:
        succeeded = _succeeds(target, is_module)
    finally:
        machine.report_the_hosts_races()
        write_report(
            report, {"version": 1, "device": machine.device.name, "launches": log.launches, "findings": log.races}
        )
        sys.stdout.flush()
        print_profile(list(log.groups))
        launches = f"{count_of(log.count, 'launch')} on {machine.device.described(machine.count)}"
        seconds = f"{'an estimated ' * log.estimated}{format_seconds(log.seconds)} modelled"
        outcomes = {
            "with errors": log.failed,
            "and the program failed": not succeeded,
            "so no kernel was checked": not log.count,
            "not checked for races": estimate,
            "no errors found": True,
        }
        outcome = next(words for words, holds in outcomes.items() if holds)
        print(f"\nwarplab: {launches}, {seconds}, {outcome}.", file=sys.stderr)
    return succeeded and not log.failed


def run(
    program: Annotated[list[str] | None, typer.Argument(metavar="(SCRIPT | -m MODULE) [ARGS]...")] = None,
    device: Annotated[str, typer.Option(help=f"One of {', '.join(DEVICES)}.")] = "t4",
    gpus: Annotated[int, typer.Option(min=1, max=MAX_GPUS, help="How many of them.")] = 1,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Sample the blocks of long launches: times and counters, no results.")
    ] = False,
    report: ReportOption = None,
) -> None:
    """Run an unchanged Python program on the virtual GPU."""
    is_module = bool(program and program[0] == "-m")
    words = (program or [])[is_module:]
    if not words or words[0].startswith("-"):
        wrong_call(f"there is no option {words[0]}." if words else "name a script, or a module after -m.")
    try:
        chosen = device_named(device)
    except ValueError as error:
        wrong_call(str(error))
    sys.argv = list(words)
    sys.path.insert(0, os.getcwd() if is_module else str(Path(words[0]).resolve().parent))
    if not (importlib.util.find_spec(words[0].partition(".")[0] or "?") if is_module else Path(words[0]).is_file()):
        wrong_call(f"there is no {'module' if is_module else 'file'} named {words[0]}.")
    if not is_module and Path(words[0]).suffix.lower() in _NOT_PYTHON:
        wrong_call(f"{words[0]} is not Python. {_NOT_PYTHON[Path(words[0]).suffix.lower()]}")
    if not _run(chosen, gpus, words[0] if is_module else os.path.abspath(words[0]), is_module, estimate, report):
        raise typer.Exit(FAILED)
