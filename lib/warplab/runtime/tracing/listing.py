"""The user's source, whole."""

import linecache
from pathlib import PurePath

from warplab.gpu.launch import Code


def listing(code: Code, file: str) -> dict[int, str]:
    """By line number. Of Python, a kernel keeps only the lines that made instructions, and not their indentation."""
    kept = code.sources.get(file, {})
    # A build from Triton's disk cache may name a cell of an earlier session, which had another folder.
    namesakes = [path for path in linecache.cache if PurePath(path).name == PurePath(file).name]
    for path in (file, *reversed(namesakes)):
        lines = dict(enumerate(linecache.getlines(path), 1))
        if lines and all(lines.get(number, "").strip() == text.strip() for number, text in kept.items()):
            kept = lines
            break
    return {number: text.rstrip().expandtabs(4) for number, text in kept.items()}
