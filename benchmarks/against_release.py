"""This checkout's speed beside an earlier commit's, by the clock and in CPU time. The two take turns.

Usage: .venv/bin/python benchmarks/against_release.py COMMIT [PIECE ...]
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pieces import PIECES

ROOT = Path(__file__).parents[1]
WARM_UPS, TURNS = 3, 7
ONCE = {"estimates", "300 submissions"}  # they compile afresh each time, and take long


def start(root: Path) -> subprocess.Popen[str]:
    folders = [root / "lib", root / "autograder"]
    for folder in folders:
        compileall.compile_dir(folder, quiet=1)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, ROOT / "benchmarks/pieces.py"]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def seconds(version: subprocess.Popen[str], name: str) -> list[float]:
    """By the clock, and of CPU."""
    assert version.stdin and version.stdout
    print(name, file=version.stdin, flush=True)
    return json.loads(version.stdout.readline())


def compare(versions: list[subprocess.Popen[str]], name: str) -> str:
    turns = np.array([[seconds(one, name) for one in versions] for _ in range(1 if name in ONCE else WARM_UPS + TURNS)])
    (before, now), first = np.median(turns[-TURNS:], axis=0), turns[0, 0, 0] / turns[0, 1, 0]
    wall, cpu = before / now
    return f"{name:<32}{before[0]:>9.3f} s{now[0]:>9.3f} s{wall:>8.1f}x{cpu:>8.1f}x{first:>11.1f}x"


def main() -> None:
    if not sys.argv[1:]:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", sys.argv[1]], cwd=ROOT)
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
        with start(Path(folder)) as earlier, start(ROOT) as ours:
            for version in (earlier, ours):
                seconds(version, "200 tiny launches, the same")  # loads the engine
            print(f"{'':<32}{'before':>11}{'now':>11}{'clock':>9}{'CPU':>9}{'first call':>12}")
            for name in sys.argv[2:] or PIECES:
                print(compare([earlier, ours], name), flush=True)


if __name__ == "__main__":
    main()
