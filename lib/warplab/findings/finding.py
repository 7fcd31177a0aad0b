"""A mistake or a piece of advice, in the student's terms."""

from dataclasses import dataclass
from typing import Any

ADVICE = frozenset({"stale_global", "exit_before_barrier", "negative_index"})


@dataclass(frozen=True)
class Step:
    """One row of a message: who did what, and where."""

    line: int | None
    action: str
    source: str


@dataclass
class Finding:
    kind: str
    title: str
    steps: tuple[Step, ...]
    explanation: str
    remedy: str
    count: int = 1

    @property
    def severity(self) -> str:
        return "advice" if self.kind in ADVICE else "error"

    @property
    def lines(self) -> list[int]:
        return sorted({step.line for step in self.steps if step.line is not None})

    @property
    def message(self) -> str:
        places = [f"line {step.line}" if step.line else "" for step in self.steps]
        place_width = max(map(len, places), default=0)
        action_width = max((len(step.action) for step in self.steps), default=0)
        rows = [
            f"  {place:{place_width}}  {step.action:{action_width}}   {step.source}".rstrip()
            for place, step in zip(places, self.steps, strict=True)
        ]
        more = f" {self.count - 1:,} more like it." if self.count > 1 else ""
        return "\n".join([self.title, *rows, self.explanation + more, f"Try: {self.remedy}"])

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "severity": self.severity, "lines": self.lines, "message": self.message}
