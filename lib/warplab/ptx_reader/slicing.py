"""Cuts the other kernels out of a compiler's PTX, unread. A library such as Thrust brings hundreds."""

import re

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

    def keeping(self, kernel: str) -> str:
        """With all functions and variables, and the kernels that those or this one name."""
        kept = {"", kernel}
        while True:
            text = "".join(piece for name, piece in self._pieces if self._is_whole or name in kept)
            if not (named := (self.kernels.keys() & re.findall(r"[\w$]+", text)) - kept):
                return text
            kept |= named
