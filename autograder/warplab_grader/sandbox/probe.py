"""The least program that a sandbox can run: the file `probe.py` in its folder."""

import runpy


def prepare() -> None:
    """It needs nothing."""


def main() -> None:
    runpy.run_path("probe.py")
