"""Cuts the other kernels out of a compiler's PTX, unread. A library such as Thrust brings hundreds."""

import re
from collections.abc import Container, Sequence

_ENTRY = re.compile(r"(?m)^(\.visible |\.weak )?\s*\.entry\s+([\w$]+)[^{;]*\{")
_BRACE = re.compile(r"[{}]")


class Sliced:
    def __init__(self, text: str) -> None:
        self._pieces: list[tuple[str, str]] = []  # each with the name of its kernel, if it is one
        self.kernels: dict[str, str] = {}
        self.private_kernels: set[str] = set()
        end = 0
        while entry := _ENTRY.search(text, end):
            self._pieces.append(("", text[end : entry.start()]))
            depth = 1
            for brace in _BRACE.finditer(text, entry.end()):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    break
            end = len(text) if depth else brace.end()
            self.kernels[entry[2]] = text[entry.start() : end]
            self._pieces.append((entry[2], self.kernels[entry[2]]))
            self.private_kernels.update([] if entry[1] else [entry[2]])
        self._pieces.append(("", text[end:]))
        # One kernel may take a function's address for another to call, and that depends on all before it.
        self._is_whole = ".callprototype" in text

    def text_with(self, kernels: Container[str]) -> str:
        return "".join(piece for name, piece in self._pieces if self._is_whole or not name or name in kernels)


def keeping(parts: Sequence[Sliced], *kernels: str) -> tuple[str, ...]:
    """Each part's functions and variables, and these kernels, and the kernels that any of those name."""
    kept, defined = {*kernels}, {name for part in parts for name in part.kernels}
    while True:
        texts = tuple(part.text_with(kept) for part in parts)
        if not (named := defined.intersection(re.findall(r"[\w$]+", "\n".join(texts))) - kept):
            return texts
        kept |= named
