"""warplab itself as a file to hand on, made with no network and no build tools."""

import base64
import hashlib
import importlib.metadata
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import warplab
from warplab.lessons import index, lessons, lessons_folder
from warplab_grader.intake.archives import folder_entries

_READ_ME = """\
warplab on Colab

1. At colab.research.google.com, choose File, Upload notebook, and pick a lesson from the folder `lessons` here.
2. Run its first cell. When it asks for a file, give it this zip, or the .whl file beside this note.
3. Go on with the lesson. Colab forgets its files, so each new session asks once more.
"""


def zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def files_in(folder: Path, under: str) -> dict[str, bytes]:
    return {f"{under}/{entry.name}": entry.read() for entry in folder_entries(folder)}


def wheel() -> dict[str, bytes]:
    """Of the warplab that is running, so that the very same code runs there."""
    installed = importlib.metadata.distribution("warplab")
    stem, files = f"warplab-{installed.version}", files_in(lessons_folder(), "warplab_lessons")
    for package in (Path(warplab.__file__).parent, Path(__file__).parents[1]):
        files |= files_in(package, package.name)
    files |= {
        f"{stem}.dist-info/{name}": (installed.read_text(name) or "").encode()
        for name in ("METADATA", "entry_points.txt")
    }
    files[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: warplab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    hashes = {
        name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        for name, data in files.items()
    }
    record = [f"{name},sha256={hashes[name]},{len(data)}" for name, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "\n".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    return {f"{stem}-py3-none-any.whl": zipped(files)}


def colab_bundle() -> bytes:
    notebooks = {f"lessons/{lesson.name}.ipynb": lesson.notebook.read_bytes() for lesson in (index(), *lessons())}
    return zipped({"README.txt": _READ_ME.encode(), **wheel(), **notebooks})
