"""Where the lessons are: in the checkout, or beside the installed package."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Lesson:
    source: Path

    @property
    def notebook(self) -> Path:
        return self.source.parents[1] / f"{self.source.stem}.ipynb"

    @property
    def name(self) -> str:
        return f"{self.source.parents[1].name}/{self.source.stem}"

    @property
    def assignment(self) -> str:
        return self.name.replace("/", "-")


def lessons() -> list[Lesson]:
    home = Path(__file__).parents[1]
    root = home / "warplab_lessons" if (home / "warplab_lessons").is_dir() else home.parent / "lessons"
    return [Lesson(source) for source in sorted(root.glob("*/source/*.py"))]
