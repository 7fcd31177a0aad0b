"""The outcome of judging one answer."""

import functools
import importlib.metadata
from dataclasses import dataclass, field
from typing import Any, Literal

from warplab.frontends import nvrtc

# "unsupported" is a gap in warplab, so a person should look before it costs the student anything.
Outcome = Literal["correct", "wrong", "not attempted", "unsupported"]


@functools.cache
def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("warplab", "numba", "numba-cuda")}
    return packages | {"cuda": ".".join(map(str, nvrtc.version()))}


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: str
    outcome: Outcome
    reasons: list[str]
    score: float = 0.0
    seconds: float | None = None  # modelled, at the timed shape
    versions: dict[str, str] = field(default_factory=_versions)

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"

    def as_json(self) -> dict[str, Any]:
        names = ("exercise", "outcome", "correct", "score", "seconds", "reasons", "versions")
        return {"version": 1, **{name: getattr(self, name) for name in names}}
