"""The program that a tool watches: it runs some jobs once, and notes how that ended."""

import pickle
import signal
import sys
from pathlib import Path

from warplab.driver.real.building import machine_code
from warplab.driver.real.calls import CannotRun
from warplab.driver.real.gpu import real_gpu
from warplab.exercises.plans.bench import run_once

FINISHED, HUNG = "finished", "hung"


def main(folder: Path, seconds: int) -> None:
    ending = folder / "ending"
    try:
        gpu, jobs = real_gpu(), pickle.loads((folder / "jobs").read_bytes())
        for code in (code for job in jobs for code in job.codes):
            machine_code(code.ptx, gpu.card.target, code.max_registers)
        ending.write_text(HUNG)
        signal.alarm(seconds)  # under a tool, even a launch may wait for the kernel
        for job in jobs:
            run_once(job, reads_back=False)
        ending.write_text(FINISHED)
    except CannotRun as error:
        ending.write_text(error.reason)
    signal.alarm(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
