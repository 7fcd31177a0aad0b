"""Errors whose message says all that a student needs."""

from warplab.findings.finding import Finding

_FINDINGS_SHOWN = 3


class Explained(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback through warplab's and Numba's own code."""
        return [f"{type(self).__name__}: {self}"]


class LaunchError(Explained):
    """A launch that a GPU would turn down."""

    def __init__(self, cuda_error: str, explanation: str) -> None:
        super().__init__(cuda_error, explanation)

    def __str__(self) -> str:
        return "{1}\nOn a GPU this launch fails with {0}.".format(*self.args)


class KernelError(Explained):
    """A kernel ran, and made a mistake."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        messages = [finding.message for finding in self.findings[:_FINDINGS_SHOWN]]
        if len(self.findings) > _FINDINGS_SHOWN:
            messages.append(f"{len(self.findings) - _FINDINGS_SHOWN} more findings are not shown.")
        return "\n\n".join(messages)


class KernelAdvice(UserWarning):
    """A kernel ran, and did something that is probably not meant."""
