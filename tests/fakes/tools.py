"""ncu and compute-sanitizer for the fake libcuda: their command lines, and the form of what they print."""

import argparse
import itertools
import os
import shutil
import subprocess
import sys

_SEES = {"memcheck": ("out_of_bounds", "misaligned"), "racecheck": ("race",), "synccheck": ("barrier_divergence",)}
_COLUMNS = ("ID", "Process ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value")
_numbers = itertools.count()


def install(folder):
    script = shutil.copy(__file__, folder / "fake_tools.py")
    for name in ("ncu", "compute-sanitizer"):
        (folder / name).write_text(f'#!/bin/sh\nexec python3 "{script}" {name} "$@"\n')
        (folder / name).chmod(0o755)


def is_sanitizing():
    return os.environ.get("FAKE_TOOL") in _SEES


def _print_row(*cells):
    print(",".join(f'"{cell}"' for cell in cells), flush=True)


def watch(report):
    """In the watched process, after each launch."""
    if (tool := os.environ.get("FAKE_TOOL")) == "ncu":
        from evidence.parts.counters import METRICS

        number = next(_numbers)
        for name, metric in METRICS.items():
            value = f"{getattr(report.counters, name):,}" if hasattr(report.counters, name) else "n/a"
            _print_row(number, os.getpid(), report.kernel, "Command line profiler metrics", metric, "", value)
    for finding in report.errors:
        if finding.kind in _SEES.get(tool, ()) and (tool != "racecheck" or "shared" in finding.title):
            print(f"========= Error: {finding.kind}\n=========     at {report.kernel[:40]}+0x40", flush=True)


def main(name, arguments):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    options = ("print-units", "clock-control", "metrics") if name == "ncu" else ("tool", "padding", "print-limit")
    for option in (*options, "report-api-errors", "check-api-memory-access", "show-backtrace"):
        parser.add_argument(f"--{option}")
    parser.add_argument("--csv", action="store_true")
    parser.add_argument("program", nargs=argparse.REMAINDER)
    given = parser.parse_args(arguments)
    tool = "ncu" if name == "ncu" else given.tool
    done = subprocess.run(given.program, env=os.environ | {"FAKE_TOOL": tool}, stdout=subprocess.PIPE, text=True)
    if name == "ncu":
        print("==PROF== Connected to process 1")
        _print_row(*_COLUMNS)
        print(done.stdout)
    else:
        count = done.stdout.count("= Error: ")
        summary = (
            f"RACECHECK SUMMARY: {count} hazards displayed" if tool == "racecheck" else f"ERROR SUMMARY: {count} errors"
        )
        print(f"========= COMPUTE-SANITIZER\n{done.stdout}========= {summary}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
