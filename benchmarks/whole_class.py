"""Grades a made-up class on the GEMM lesson. No two students' kernels are alike, so every one is replayed.

    python benchmarks/whole_class.py [--students 300] [--sample 150]

The sample is graded first, with one worker. The whole class is then graded with two, and passes the sample on its way.
"""

import argparse
import contextlib
import csv
import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
import psutil

ASSIGNMENT = "02_tiling-05_gemm"
EXAMPLES = Path(__file__).parents[1] / "examples" / "sample_class"
KINDS = {"tiled": 14, "naive": 3, "racy": 2, "off by one": 1}  # in every 20 students


def answer(number: int, kind: str) -> str:
    source = (EXAMPLES / ("naive.py" if kind == "naive" else "tiled.py")).read_text()
    source = source.replace("SIDE = 32", f"SIDE = {(16, 16, 32, 8)[number % 4]}")
    if kind == "racy":
        source = "".join(source.rsplit("        cuda.syncthreads()\n", 1))
    if kind == "off by one":
        source = source.replace("k in range(SIDE)", "k in range(SIDE - 1)")
    return source.replace("matmul_kernel", f"kernel_{number}")


def hand_in(course: Path, inbox: Path, students: int) -> None:
    notebook = nbformat.read(course / "release" / ASSIGNMENT / "05_gemm.ipynb", as_version=4)
    kinds = [kind for kind, count in KINDS.items() for _ in range(count)]
    random.Random(0).shuffle(kinds)
    for number, kind in zip(range(students), itertools.cycle(kinds)):
        answers = {"tiled_loads_answer": "tiled_loads = 32", "tile_bytes_answer": "tile_bytes = 8192"}
        for cell in notebook.cells:
            cell.source = (answers | {"matmul_answer": answer(number, kind)}).get(cell.id, cell.source)
        (folder := inbox / f"student{number:04}").mkdir(parents=True)
        nbformat.write(notebook, folder / "05_gemm.ipynb")


@dataclass
class Run:
    seconds: list[float]  # when each student was finished
    peaks: list[int]  # the most memory until then, of all the processes together
    rows: list[list[str]]


def resident_bytes(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def grade(folder: Path, students: int, workers: int) -> Run:
    warplab, course = [sys.executable, "-m", "warplab"], folder / "course"
    for words in (["new", course], ["release", course, ASSIGNMENT]):
        subprocess.run([*warplab, "course", *words], check=True, stdout=subprocess.DEVNULL)
    hand_in(course, folder / "inbox", students)
    command = [*warplab, "grade", course, ASSIGNMENT, folder / "inbox", f"--workers={workers}"]
    run, peak, start = Run([], [], []), 0, time.perf_counter()
    with subprocess.Popen([*command, "--csv", folder / "marks.csv"], stdout=subprocess.PIPE, text=True) as grading:

        def watch() -> None:
            nonlocal peak
            while grading.poll() is None:
                peak = max(peak, resident_bytes(grading.pid))
                time.sleep(0.5)

        threading.Thread(target=watch).start()
        for _ in (line for line in grading.stdout or () if line.startswith("student")):
            run.seconds.append(time.perf_counter() - start)
            run.peaks.append(peak)
            if len(run.seconds) % 30 == 0:
                print(f"  {len(run.seconds)} in {run.seconds[-1]:.0f} s, peak {peak >> 20:,} MiB", flush=True)
    if grading.returncode:
        sys.exit("Some students were not graded.")
    run.rows = list(csv.reader((folder / "marks.csv").read_text().splitlines()))[1:]
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--students", type=int, default=300)
    parser.add_argument("--sample", type=int, default=150)
    students, sample = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        one, two = grade(Path(first), sample, workers=1), grade(Path(second), students, workers=2)
    print(f"{students} students with two workers: {two.seconds[-1] / 60:.1f} minutes")
    print(f"Two workers against one, on the first {sample}: {one.seconds[-1] / two.seconds[sample - 1]:.2f}x")
    print(f"Peak memory at the end against after a tenth: {two.peaks[-1] / two.peaks[(students - 1) // 10]:.2f}x")
    print(f"The same marks with one worker and two: {one.rows == two.rows[:sample]}")
    print("Scores:", {score: len(list(same)) for score, same in itertools.groupby(sorted(row[1] for row in two.rows))})


if __name__ == "__main__":
    main()
