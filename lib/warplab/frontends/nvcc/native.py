"""Runs a program on a real GPU, with NVIDIA's own libraries."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from warplab.driver.real.card import Card, usable_card
from warplab.frontends.cudart.process import with_libraries
from warplab.frontends.nvcc.toolkit import native_libraries
from warplab.frontends.nvcc.wheels import CUBLAS, VERSION, native_card


def native_card_or_note(note: Callable[[str], None]) -> Card | None:
    if (card := usable_card()) and not native_card():
        note(f"nvcc {VERSION[0]} needs sm_75 and a driver for CUDA {VERSION[0]}, so the {card.title} is not used.")
    return native_card()


def run_natively(
    command: Sequence[str], card: Card, note: Callable[[str], None], write: Callable[[str], object] | None = None
) -> int:
    """Its exit status. With `write`, its output goes there."""
    note(f"running on this computer's {card.title}, with no checks. Name a device for a virtual one.")
    environment = with_libraries(native_libraries(os.fsencode(CUBLAS) in Path(command[0]).read_bytes()))
    if not write:
        return subprocess.run(command, env=environment).returncode
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    write(done.stdout.decode(errors="replace"))
    return done.returncode
