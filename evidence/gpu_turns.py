"""Workers compile side by side, and take turns on the GPU, so that none spoils another's times."""

import contextlib
import fcntl
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from cuda import pathfinder

from warplab.driver.real import calls
from warplab.driver.real.building import machine_code
from warplab.driver.real.card import required_card
from warplab.driver.real.gpu import WARM_UPS, real_gpu
from warplab.exercises.plans import bench
from warplab.exercises.plans.bench import Job

# The environment takes these to the workers.
SCRATCH, RUNS = "EVIDENCE_SCRATCH", "EVIDENCE_RUNS"
_HANG_SECONDS = 10


def shorten_waits() -> None:
    calls.WAIT_SECONDS = _HANG_SECONDS


@contextlib.contextmanager
def turn(job: Job | None = None) -> Iterator[None]:
    if job:  # whatever can be done without the GPU to itself comes first
        real_gpu()
        for code in job.codes:
            machine_code(code.ptx, required_card().target, code.max_registers)
    with Path(os.environ[SCRATCH], "turn").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(job: Job) -> list[np.ndarray]:
    with turn(job):
        return bench.run_once(job)


def timed(job: Job) -> tuple[list[float], list[np.ndarray]]:
    runs = int(os.environ[RUNS])
    with turn(job):
        times, arrays = bench.timed_runs(job, runs + min(WARM_UPS, runs - 1))
    return [float(f"{seconds:.5g}") for seconds in times[-runs:]], arrays


def find_tool(name: str) -> str | None:
    return shutil.which(name) or pathfinder.find_nvidia_binary_utility(name)


def under_tool(command: Sequence[str], jobs: Sequence[Job], seconds: int) -> tuple[str, str]:
    """Runs the jobs in a new process, under one of NVIDIA's tools. Gives how they ended, and the tool's output."""
    with tempfile.TemporaryDirectory(dir=os.environ[SCRATCH]) as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        (ending := Path(folder, "ending")).write_text("did not start")
        replay = [sys.executable, "-P", "-m", "evidence.replay", folder, str(seconds)]
        with (log := Path(folder, "log")).open("wb") as output, contextlib.suppress(subprocess.TimeoutExpired):
            plain_numbers = os.environ | {"LC_ALL": "C"}
            subprocess.run([*command, *replay], stdout=output, stderr=output, env=plain_numbers, timeout=seconds + 60)
        return ending.read_text(), log.read_text(errors="replace")
