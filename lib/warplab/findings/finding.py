"""A mistake or a piece of advice, in the student's terms."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

CELL_FILE = "warplab_cell.cu"  # the name under which C++ is compiled that came as text
_C_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl")
_MESSAGES_SHOWN = 3


@dataclass(frozen=True)
class Step:
    """One row of a message: who did what, and where."""

    line: int | None
    action: str
    source: str
    file: str = ""

    @property
    def is_in_c_file(self) -> bool:
        return self.file.endswith(_C_SUFFIXES)

    @property
    def place(self) -> str:
        name = PurePath(self.file).name
        is_named = self.is_in_c_file and name != CELL_FILE
        return "" if not self.line else f"{name}:{self.line}" if is_named else f"line {self.line}"


@dataclass
class Finding:
    kind: str
    title: str
    steps: tuple[Step, ...]
    explanation: str
    remedy: str
    count: int = 1
    is_advice: bool = False  # it can be meant, so it raises nothing and fails no answer
    is_deeper: bool = False  # it names the cause of what others of its kind only notice
    stray_address: int | None = None  # of an access that is so far from any array that a GPU would fault
    cuda_error: str = ""  # what CUDA's runtime returns from then on, if this kills the context

    @property
    def severity(self) -> str:
        return "advice" if self.is_advice else "error"

    @property
    def lines(self) -> list[int]:
        return sorted({step.line for step in self.steps if step.line is not None})

    @property
    def message(self) -> str:
        places = [step.place for step in self.steps]
        place_width = max(map(len, places), default=0)
        action_width = max((len(step.action) for step in self.steps), default=0)
        rows = [
            f"  {place:{place_width}}  {step.action:{action_width}}   {step.source}".rstrip()
            for place, step in zip(places, self.steps, strict=True)
        ]
        more = f" {self.count - 1:,} more like it." if self.count > 1 else ""
        return "\n".join([self.title, *dict.fromkeys(rows), self.explanation + more, f"Try: {self.remedy}"])

    def as_json(self) -> dict[str, Any]:
        file = next((step.file for step in self.steps if step.line and step.file), "")
        lines = sorted({step.line for step in self.steps if step.line is not None and step.file in (file, "")})
        return {"kind": self.kind, "severity": self.severity, "file": file, "lines": lines, "message": self.message}


def digest(findings: Iterable[Finding]) -> list[str]:
    """A few messages for a person. Findings with the same remedy are told once, with the others' lines."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.kind, finding.remedy), []).append(finding)
    # Once a barrier has gone wrong, the races that follow would only point the wrong way.
    hidden = ("race", "uninitialized") if any(kind == "barrier_divergence" for kind, _ in groups) else ()
    shown, messages = [group for (kind, _), group in groups.items() if kind not in hidden][:_MESSAGES_SHOWN], []
    for first, *others in shown:
        lines = sorted({line for finding in others for line in finding.lines} - set(first.lines))
        also = f" See line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))} too." if lines else ""
        count = first.count + sum(finding.count for finding in others)
        messages.append(replace(first, explanation=first.explanation + also, count=count).message)
    if len(groups) > len(shown):
        messages.append(f"{len(groups) - len(shown)} more may show once that is mended.")
    return messages
