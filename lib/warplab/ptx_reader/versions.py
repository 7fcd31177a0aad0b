"""PTX from a compiler that is newer than the assembler."""

import re

_COMPLAINT = re.compile(r"Unsupported \.version ([\d.]+); current version is '([\d.]+)'")


def lowered_as_asked(text: str, log: str) -> str:
    """With the version that the assembler's log names. Whatever is really new in the text will still be refused."""
    known = _COMPLAINT.search(log)
    return re.sub(rf"(\.version\s+){re.escape(known[1])}", rf"\g<1>{known[2]}", text, count=1) if known else text
