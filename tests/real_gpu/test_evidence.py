"""Every committed evidence file is a test: what a real GPU did, warplab must do."""

import re
import tomllib

import pytest

from evidence import files
from evidence.__main__ import PARTS
from real_gpu import holding
from support import ROOT

COMMITTED = sorted(files.GPUS.glob(f"*/*{files.SUFFIX}"))


def is_long(item):
    return item.startswith(("published/", "large/"))


def explained(path):
    """The differences that are known and accepted, each with its reason."""
    listing = path.with_name("explained.toml")
    reasons = tomllib.loads(listing.read_text("utf-8")) if listing.is_file() else {}
    return reasons.get(path.name.removesuffix(files.SUFFIX), {})


def cases():
    for path in COMMITTED:
        name = f"{path.parent.name}-{path.name.removesuffix(files.SUFFIX)}"
        yield pytest.param(path, False, id=name)
        if path.name.startswith("timings"):
            yield pytest.param(path, True, id=f"{name}-published", marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("path", "long"), list(cases()) or [pytest.param(None, None, marks=pytest.mark.skip("no GPU has been met"))]
)
def test_no_gpu_contradicts_us(path, long):
    evidence = files.read(path)
    found = holding.contradictions(evidence, lambda item: item.startswith("micro/") or is_long(item) == long)
    found = {f"published, {name}" if long else name: how for name, how in found.items()}
    known = {name for name in explained(path) if name.startswith("published, ") == long}
    assert not (new := [f"{name}: {how}" for name, how in found.items() if name not in known]), "\n".join(new[:40])
    assert not known - set(found), "explained.toml lists what has since been mended"


def test_every_part_is_held():
    assert tuple(holding.PARTS) == PARTS


def test_the_files_come_from_hardware_and_the_manual_names_their_gpus():
    cards = {path: files.read(path).card for path in COMMITTED}
    for path, card in cards.items():
        assert re.match("NVIDIA|Tesla|Quadro", card.title), f"{path} is from no real GPU"
        assert path.parent.name == files.folder_name(card)
    met = (ROOT / "docs/real-gpus.md").read_text().partition("## Which GPUs have been met")[2].partition("\n## ")[0]
    assert set(re.findall(r"(?m)^\| ((?:NVIDIA|Tesla|Quadro)[^|]*?) \|", met)) == {
        card.title for card in cards.values()
    }
    assert met.strip().startswith("None") == (not cards)
