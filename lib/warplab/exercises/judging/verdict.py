"""The outcome of judging one answer."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from warplab.exercises.plans.plan import Failure
from warplab.extras import PACKAGES, installed_versions

# "unsupported" is a gap in warplab, so a person should look before it costs the student anything.
Outcome = Literal["correct", "wrong", "not attempted", "unsupported"]
_OUTCOMES: dict[str, Outcome] = {"unfinished": "not attempted", "unsupported": "unsupported"}


class Failed(Exception):
    """Ends the judging of an answer."""

    def __init__(
        self, *reasons: str, outcome: Outcome = "wrong", findings: Iterable[str] = (), too_slow: bool = False
    ) -> None:
        self.reasons, self.outcome, self.too_slow = list(reasons), outcome, too_slow
        self.findings = sorted(set(findings))

    @classmethod
    def because(cls, failure: Failure) -> "Failed":
        return cls(failure.message, outcome=_OUTCOMES.get(failure.kind, "wrong"))


def enforce(rules: Iterable[Callable[[Any], str | None]], subject: object) -> None:
    """For an answer whose values are right."""
    if broken := [reason for rule in rules if (reason := rule(subject))]:
        raise Failed("The values are right, but the task asks for more than that.", *broken)


@functools.cache
def versions() -> dict[str, str]:
    from warplab.frontends import nvrtc  # slow to import, and showing progress has no need of it

    packages = installed_versions(["warplab", "numba", "numba-cuda", *(package.name for package in PACKAGES)])
    return packages | {"cuda": ".".join(map(str, nvrtc.version()))}


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: str
    outcome: Outcome
    reasons: list[str]
    score: float = 0.0
    seconds: float | None = None  # modelled, at the timed shape
    versions: dict[str, str] = field(default_factory=versions)
    findings: list[str] = field(default_factory=list)  # their kinds
    launches: list[dict[str, Any]] = field(default_factory=list)  # of a right answer, on the last shapes
    measured_seconds: float | None = None  # on a real GPU, at the last shapes

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"

    def as_json(self) -> dict[str, Any]:
        names = ("exercise", "outcome", "correct", "score", "seconds", "reasons", "versions", "findings", "launches")
        measured = {} if self.measured_seconds is None else {"measured_seconds": self.measured_seconds}
        return {"version": 1, **{name: getattr(self, name) for name in names}, **measured}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Verdict":
        return cls(**{item.name: stored[item.name] for item in fields(cls) if item.name in stored})
