"""`./run evidence`."""

import argparse
import datetime
import fnmatch
import importlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evidence import kit

PARTS = ("instructions", "exercises", "timings", "counters", "sanitizer", "hardware_tests")  # the most valuable first
_PART_SECONDS = 420  # which leaves a minute to start and to save


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run evidence", description="Gather evidence from this computer's GPU.")
    parser.add_argument("parts", nargs="*", metavar="PART[:PATTERN]", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, help="where to write; by default evidence/gpus/CARD")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long in all")
    parser.add_argument("--runs", type=int, default=11, help="the timed runs of each kernel")
    parser.add_argument("--again", action="store_true", help="keep no row of an earlier run")
    parser.add_argument("--pack", nargs="?", const="3.12", metavar="PYTHON", help="only fill evidence/carried")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name.partition(":")[0] not in PARTS]:
        parser.error(f"there is no part named {unknown[0]!r}. There are: {', '.join(PARTS)}")
    if given.runs < 1 or not given.minutes > 0:
        parser.error("--runs and --minutes must be more than 0")
    return given


def _about() -> dict[str, str]:
    from warplab.exercises.judging.verdict import versions
    from warplab.extras import installed_versions

    commit = subprocess.run("git rev-parse --short HEAD", shell=True, cwd=kit.ROOT, capture_output=True, text=True)
    when = {"day": str(datetime.date.today()), "commit": commit.stdout.strip(), "python": platform.python_version()}
    return when | versions() | installed_versions(["numpy", "cuda-bindings", "cuda-core"])


def _gather(given: argparse.Namespace) -> bool:
    """Whether every item has its row."""
    from evidence import files, gathering
    from warplab.driver.real.card import required_card

    card, end, is_whole = required_card(), time.monotonic() + 60 * given.minutes, True
    usual = files.GPUS / files.folder_name(card)
    folder = given.out or usual
    for part, _, pattern in (name.partition(":") for name in given.parts or PARTS):
        if (start := time.monotonic()) > end:
            print(f"{part}: no time is left")
            is_whole = False
            continue
        evidence = files.Evidence(part, card, _about())
        earlier = (place / f"{part}{files.SUFFIX}" for place in (usual, folder) if not given.again)
        for kept in map(files.read, filter(Path.is_file, earlier)):
            if kept.card.title != card.title:
                raise ValueError(f"{folder} holds evidence of a {kept.card.title}. Choose another folder with --out.")
            evidence.rows |= kept.rows
        items = fnmatch.filter(importlib.import_module(f"evidence.parts.{part}").items(), pattern or "*")
        seconds = min(end, start + _PART_SECONDS) - time.monotonic()
        path = gathering.gather(evidence, items, seconds, folder, print)
        done = f"{len(items) - len(evidence.missing)} of {len(items)} in {time.monotonic() - start:.0f} s"
        print(f"{part}: {done}. Wrote {path}, {path.stat().st_size / 1000:.0f} kB.")
        is_whole &= not evidence.missing
    return is_whole


def main() -> None:
    given = _arguments()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory(prefix="warplab-evidence-") as scratch:
        kit.set_up(Path(scratch))
        from evidence import gpu_turns, toolkit
        from warplab.driver.real.calls import CannotRun
        from warplab.platforms import why_not_here

        if reason := why_not_here():
            sys.exit(reason)
        if given.pack:
            kit.pack_wheels(given.pack)
            importlib.import_module("evidence.parts.exercises").pack()
            size = sum(path.stat().st_size for path in kit.CARRIED.rglob("*") if path.is_file())
            print(f"Packed {size / 1e6:.1f} MB into {kit.CARRIED}. Bring it along with the checkout.")
            return
        toolkit.borrow(Path(scratch))
        os.environ |= {gpu_turns.SCRATCH: scratch, gpu_turns.RUNS: str(given.runs)}
        try:
            if not _gather(given):
                sys.exit("Some rows are missing. The same command goes on from here, if it finds these files.")
        except (CannotRun, ValueError, OSError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
