"""What a notebook needs to start on Colab: its set-up cell, and the address that the course is published at."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warplab.extras import Package, extra_for, needed_by
from warplab.lessons import lessons_folder

_GITHUB = re.compile(r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?(?:/tree/([\w./-]+?))?/?", re.ASCII)
_FOR_PIP = re.compile(r"git\+(?:https|file)://[\w.~%+@:/-]+|(?:https|file)://[\w.~%+@:/-]+\.whl", re.ASCII)
_SETTING_VERSION = 1


@dataclass(frozen=True)
class Address:
    """A repository on GitHub, any other git URL, or a wheel's. Empty until someone publishes the course."""

    text: str = ""

    def __post_init__(self) -> None:
        if self.text and not (_GITHUB.fullmatch(self.text) or _FOR_PIP.fullmatch(self.text)):
            raise ValueError(
                f"{self.text!r} is no address to install from. Give https://github.com/OWNER/REPOSITORY, with "
                "/tree/BRANCH if that is not main; or git+https://...; or https://.../warplab-....whl"
            )

    @property
    def for_pip(self) -> str:
        github = _GITHUB.fullmatch(self.text)
        return f"git+https://github.com/{github[1]}@{github[2] or 'main'}" if github else self.text

    def colab_link(self, lesson: str) -> str:
        """As Markdown. Empty unless it is on GitHub, the only host that Colab opens notebooks from."""
        if not (github := _GITHUB.fullmatch(self.text)):
            return ""
        path = f"{github[1]}/blob/{github[2] or 'main'}/lessons/{lesson}.ipynb"
        return f"[Open in Colab](https://colab.research.google.com/github/{path})"


def _setting_file() -> Path:
    return lessons_folder() / "source" / "address.json"


def published_address() -> Address:
    return Address(json.loads(_setting_file().read_text(encoding="utf-8"))["address"])


def publish_at(address: Address) -> None:
    setting = {"version": _SETTING_VERSION, "address": address.text}
    _setting_file().write_text(json.dumps(setting, indent=2) + "\n", encoding="utf-8")


def packages_for(notebooks: Iterable[Any]) -> list[Package]:
    """The optional ones that they need."""
    cells = (cell for notebook in notebooks for cell in notebook.cells if cell.cell_type == "code")
    return needed_by("\n".join(cell.source for cell in cells if not is_setup_cell(cell)))


def setup_source(notebook: Any, address: Address) -> str:
    text = Path(__file__).with_name("setup_cell.py").read_text(encoding="utf-8").strip()
    text = text.replace('_source = ""', f"_source = {json.dumps(address.for_pip)}")
    packages = packages_for([notebook])
    text = text.replace("[EXTRA]", f"[{extra_for(packages)}]")
    if any("warplab.serve(" in cell.source for cell in notebook.cells):  # the server crashes on NumPy 2.0's arrays
        text = text.replace("_oldest_numpy = (2, 0)", "_oldest_numpy = (2, 1)")
    requirements = {package.module: package.requirement for package in packages}
    return text.replace("str] = {}", f"str] = {json.dumps(requirements)}")


def is_setup_cell(cell: Any) -> bool:
    return bool(cell.cell_type == "code" and cell.source.startswith("# Set-up. Where warplab is installed"))
