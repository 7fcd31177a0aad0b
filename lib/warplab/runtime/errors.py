"""Errors whose message says all that a student needs."""

import warnings
from typing import Any

from warplab.findings.finding import Finding, digest


class Explained(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through warplab's and Numba's own code."""
        return [f"{type(self).__name__}: {self}"]


def show_briefly(error: Any, words: str) -> None:
    """The same for another package's error, whose type must stay."""
    error.plain_words = words
    error._render_traceback_ = lambda: [f"{type(error).__name__}: {words}"]


class Unfinished(Explained, NotImplementedError):
    """A lesson's blank is still there, in the function of this name."""

    def __str__(self) -> str:
        return f"Replace `raise NotImplementedError()` in {self.args[0]} with your code."


class CompileError(Explained):
    """Of CUDA C++."""


class KernelError(Explained):
    """A kernel ran, and made a mistake."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n\n".join(digest(self.findings))


class KernelAdvice(UserWarning):
    """A kernel ran, and did something that is probably not meant."""


_said: dict = {}  # advice that has been given, so that a loop of launches does not repeat it


def warn_of(kernel: str, finding: Finding) -> None:
    warnings.warn_explicit(f"\n{finding.message}", KernelAdvice, kernel, max(finding.lines, default=0), registry=_said)
