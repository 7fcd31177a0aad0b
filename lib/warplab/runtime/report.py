"""What became of one launch."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from warplab.findings.finding import Finding
from warplab.gpu.launch import Geometry
from warplab.perf.counters import Counters


@dataclass(frozen=True)
class LaunchReport:
    kernel: str
    geometry: Geometry
    findings: list[Finding]
    seconds: float = 0.0  # modelled
    bound: str = ""
    occupancy: float = 0.0
    counters: Counters = field(default_factory=Counters)
    printed: str = ""

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def as_json(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "grid": list(self.geometry.grid),
            "block": list(self.geometry.block),
            "seconds": self.seconds,
            "bound": self.bound,
            "occupancy": self.occupancy,
            "counters": dataclasses.asdict(self.counters),
            "findings": [finding.as_json() for finding in self.findings],
        }


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.{0 if seconds * scale >= 100 else 1 if seconds * scale >= 10 else 2}f} {unit}"
