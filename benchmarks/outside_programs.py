"""Builds programs that others wrote with their own CMake files, runs them on the virtual GPU, and prints a table.

    python benchmarks/outside_programs.py samples PATH [NAME...]    a checkout of NVIDIA/cuda-samples
    python benchmarks/outside_programs.py sgemm PATH                a checkout of siboehm/SGEMM_CUDA

A program has passed if its own checks say so, by its exit status. The last column has warplab's findings of errors.
One is too slow at the limit, or as soon as warplab says that a launch needs half as long again.
"""

import argparse
import collections
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from warplab.frontends.nvcc.toolkit import toolkit

WARPLAB = [sys.executable, "-m", "warplab"]
WAIVED = 2  # a sample's exit status where the hardware will not do
REFUSAL = re.compile(r"virtual GPU does not (?:have|run|support) ([^\n]*?)\.?$", re.MULTILINE)
FORECAST = re.compile(r"needs about ([\d,]+) minutes more")
NEEDS_MORE = re.compile(r"CUDA::(?!cudart)|find_package\((?!CUDAToolkit)|#include [<\"](?:curand|d3d|nvrtc)")


class Row(NamedTuple):
    name: str
    outcome: str
    seconds: float = 0.0
    detail: str = ""


def failure(name: str, log: str, seconds: float = 0.0) -> Row:
    if refusal := REFUSAL.search(log):
        return Row(name, "refused by name", seconds, refusal[1][:70])
    return Row(name, "wrong", seconds, "see its log")


def build(source: Path, folder: Path) -> str | None:
    """The log, if it fails."""
    environment = os.environ | {"PATH": f"{toolkit() / 'bin'}:{os.environ['PATH']}"}
    for command in (["cmake", "-S", source, "-B", folder, "-DCMAKE_BUILD_TYPE=Release"], ["cmake", "--build", folder]):
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            (folder / "log").write_text(done.stdout)
            return done.stdout
    return None


def run(name: str, folder: Path, command: list[str], limit: float) -> Row:
    report, log, start = folder / "report.json", folder / "log", time.monotonic()
    with log.open("w") as output:
        words = [*WARPLAB, "run", "--report", str(report), "--host-seconds", str(limit), *command]
        child = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        while child.poll() is None and time.monotonic() < start + limit:
            forecasts = FORECAST.findall(log.read_text(errors="replace"))
            if any(60 * int(minutes.replace(",", "")) > 1.5 * limit for minutes in forecasts):
                break
            time.sleep(0.1)
        seconds, was_stopped = time.monotonic() - start, child.poll() is None
        child.send_signal(signal.SIGINT)
        child.wait()
    text, results = log.read_text(errors="replace"), json.loads(report.read_text())
    findings = [*results["findings"], *(item for launch in results["launches"] for item in launch["findings"])]
    errors = {
        f"{item['kind']} {Path(item['file']).name}:{item['lines']}" for item in findings if item["severity"] == "error"
    }
    detail = "; ".join(sorted(errors)[:3]) + f"; {len(errors) - 3} more" * (len(errors) > 3)
    if not results["exit_status"]:
        return Row(name, "passed", seconds, detail)
    if was_stopped or results["exit_status"] == WAIVED:
        return Row(name, "too slow" if was_stopped else "waived", seconds, detail)
    return failure(name, text, seconds)


def samples_in(root: Path) -> list[Path]:
    def text_of(folder: Path) -> str:
        files = (path for path in folder.rglob("*") if path.suffix in (".txt", ".cu", ".cpp", ".h", ".cuh"))
        return "".join(path.read_text(errors="replace") for path in files)

    folders = sorted(path.parent for path in root.glob("Samples/[0-6]_*/*/CMakeLists.txt"))
    return [folder for folder in folders if not NEEDS_MORE.search(text_of(folder))]


def try_sample(source: Path, work: Path, limit: float) -> Row:
    """With the arguments that NVIDIA's own runner gives it; of several runs, the first."""
    name, folder = source.name, work / source.name
    if not (folder / name).exists() and (log := build(source, folder)):
        return failure(name, log)
    given = json.loads((source.parents[2] / "test_args.json").read_text()).get(name, {})
    arguments = given.get("runs", [given])[0].get("args", [])
    gpus = 2 if re.search("P2P|p2p|MultiGPU|topology", name) else 1
    return run(name, folder, ["--device", "a100", "--gpus", str(gpus), f"./{name}", *arguments], limit)


def try_sgemm(source: Path, work: Path, limit: float) -> Iterable[Row]:
    """Its sizes are in its source, so a copy is built that verifies each kernel at 256, and times it once."""
    shutil.copytree(source, work / "source", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git"))
    text = re.sub(r"SIZE = {.*}", "SIZE = {256}", (main := work / "source/sgemm.cu").read_text())
    main.write_text(re.sub(r"repeat_times = \d+", "repeat_times = 1", text))
    if log := build(work / "source", work):
        return [failure("sgemm", log)]
    return (run(f"kernel {number}", work, ["./sgemm", str(number)], limit) for number in range(13))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", choices=("samples", "sgemm"))
    parser.add_argument("path", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=600, help="after which a program is too slow")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder for the builds and the logs")
    options = parser.parse_args()
    counts = collections.Counter()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background it is ignored, and by children too
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        work = (options.keep or Path(scratch)).absolute()
        if options.project == "sgemm":
            rows = try_sgemm(options.path, work, options.seconds)
        else:
            chosen = [folder for folder in samples_in(options.path) if folder.name in (options.names or [folder.name])]
            rows = pool.map(lambda folder: try_sample(folder, work, options.seconds), chosen)
        for row in rows:
            counts[row.outcome] += 1
            print(f"{row.name:28} {row.outcome:16} {row.seconds:5.0f} s  {row.detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()), f"of {counts.total()}")


if __name__ == "__main__":
    main()
