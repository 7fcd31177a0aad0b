"""compute-sanitizer's verdict on each faulty kernel of tests/findings, and on its twin."""

import dataclasses
import importlib
import re
from typing import Any

from evidence import gpu_turns
from evidence.files import Row
from evidence.kit import ROOT
from on_hardware import job_of
from warplab.driver.real.card import required_card
from warplab.driver.virtual.machine import VirtualMachine
from warplab.exercises.plans.bench import Job
from warplab.findings.finding import Finding
from warplab.frontends.patching import patched
from warplab.frontends.selection import use

_TOOLS = {
    "memcheck": ["--padding=256", "--report-api-errors=no"],
    "racecheck": [],
    "synccheck": [],
    "initcheck": ["--check-api-memory-access=no"],
}
_SECONDS, _LINES_KEPT = 15, 8
_SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: (\d+)")


def _cases(language: str) -> Any:
    """Every such file has `CASES`, and `launch(name, faulty)`, whose result ends with the findings."""
    return importlib.import_module(f"findings.test_{language}_mistakes")


def items() -> list[str]:
    files = sorted(ROOT.glob("tests/findings/test_*_mistakes.py"))
    languages = [path.stem.removeprefix("test_").removesuffix("_mistakes") for path in files]
    return [
        f"{name}/{case}/{which}" for name in languages for case in _cases(name).CASES for which in ("faulty", "twin")
    ]


def findings_of(item: str) -> list[Finding]:
    language, case, which = item.split("/")
    use("t4")
    return _cases(language).launch(case, which == "faulty")[-1]


def _jobs(item: str) -> tuple[list[Job], int]:
    """Its launches, each with memory as it found it, and the newest target among them."""
    jobs, targets, run = [], [0], VirtualMachine.run

    def note_and_run(gpu: VirtualMachine, launch: Any, *rest: Any) -> Any:
        if not gpu.estimate:
            jobs.append(dataclasses.replace(job_of(gpu, launch)[0], unset_byte=None))
            targets.append(gpu.device.target)
        return run(gpu, launch, *rest)

    with patched([(VirtualMachine, "run", note_and_run)]):
        findings_of(item)
    return jobs, max(targets)


def gather(item: str) -> Row:
    if not (sanitizer := gpu_turns.find_tool("compute-sanitizer")):
        raise FileNotFoundError("compute-sanitizer is not installed")
    jobs, target = _jobs(item)
    if not jobs or target > required_card().target:
        return {"skipped": f"it is for sm_{target}" if jobs else "it is refused before it runs"}
    row: Row = {}
    for tool, options in _TOOLS.items():
        command = [sanitizer, f"--tool={tool}", "--show-backtrace=no", "--print-limit=4", *options]
        ending, output = gpu_turns.under_tool(command, jobs, _SECONDS)
        said = [line for text in output.splitlines() if (line := text.removeprefix("=========").strip())]
        if "not supported" in output or ending == "did not start":
            raise RuntimeError(f"compute-sanitizer does not work here: {' '.join(said)[:500]}")
        summary = _SUMMARY.search(output)
        row[tool] = {"ending": ending, "errors": int(summary[1]) if summary else None, "said": said[1:][:_LINES_KEPT]}
        if ending == "hung" and tool == "memcheck":  # the others would wait as long, for nothing
            break
    return row
