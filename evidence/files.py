"""An evidence file: one part's rows from one GPU, as JSON under xz."""

import json
import lzma
import re
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evidence.kit import ROOT
from warplab.driver.real.card import Card

VERSION = 1
GPUS = ROOT / "evidence/gpus"
SUFFIX = ".json.xz"
_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**26}]  # far enough back to find repeated operands

Row = dict[str, Any]


@dataclass
class Evidence:
    part: str
    card: Card
    about: dict[str, str]  # the day, the commit, and the compilers' versions
    rows: dict[str, Row] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # each item that has no row, and why


def folder_name(card: Card) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", card.title.lower()))


def without_paths(text: str) -> str:
    """A file says nothing of its sender, or of their machine's folders."""
    places = {
        ROOT: ".",
        sys.prefix: "PYTHON",
        sys.base_prefix: "PYTHON",
        tempfile.gettempdir(): "TMP",
        Path.home(): "~",
    }
    for place in sorted(places, key=lambda place: -len(str(place))):
        text = re.sub(rf"(?<![\w.]){re.escape(str(place))}(?=/)", places[place], text)
    return text


def write(folder: Path, evidence: Evidence) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    text = without_paths(json.dumps({"version": VERSION, **asdict(evidence)}, indent=1, ensure_ascii=False))
    (partial := folder / f"{evidence.part}.partial").write_bytes(lzma.compress(text.encode(), filters=_FILTERS))
    return partial.replace(folder / f"{evidence.part}{SUFFIX}")


def read(path: Path) -> Evidence:
    try:
        stored = json.loads(lzma.decompress(path.read_bytes()))
    except (lzma.LZMAError, ValueError):
        raise ValueError(f"{path} is no evidence file, or is damaged.") from None
    if (version := stored.pop("version")) != VERSION:
        raise ValueError(f"{path} has version {version}, which needs a newer warplab.")
    return Evidence(**stored | {"card": Card(**stored["card"])})
