"""Splits PTX into tokens."""

import re
from typing import NamedTuple

from warplab.ptx_reader.errors import PtxError

MAX_CHARACTERS = 16 * 2**20

_TOKEN = re.compile(
    r"""
      (?P<skip>      (?:\s+ | (?://|\#)[^\n]* | /\*.*?\*/ | \.section\s+[\w.]+\s*\{[^{}]*\})+ )
    | (?P<word>      (?:[A-Za-z_$]|%(?=[\w$]))[\w$]*(?:(?:\.|::)[\w$]+)* )
    | (?P<directive> \.[A-Za-z_]\w* )
    | (?P<number>    (?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+ | \d\w* )
    | (?P<string>    "(?:[^"\\\n]|\\.)*" )
    | (?P<mark>      << | >> | [<>=!]= | && | \|\| | /(?!\*) | [-+*%,;:?(){}\[\]<>@!~&^|=] )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(NamedTuple):
    kind: str
    text: str
    line: int


def _split(text: str) -> list[Token]:
    if len(text) > MAX_CHARACTERS:
        raise PtxError(f"the text is longer than the limit of {MAX_CHARACTERS // 2**20} MiB", 1)
    tokens, line, position = [], 1, 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise PtxError(f"unexpected character {text[position]!r}", line)
        if match.lastgroup == "skip":
            line += match.group().count("\n")
        else:
            tokens.append(Token(str(match.lastgroup), match.group(), line))
        position = match.end()
    return [*tokens, Token("end", "", line)]


class Tokens:
    """A cursor over the tokens of one text."""

    def __init__(self, text: str) -> None:
        self._tokens = _split(text.removeprefix("\ufeff").rstrip("\0"))
        self._position = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    @property
    def at_name(self) -> bool:
        return self.peek().kind == "word" and self.peek().text != "WARP_SZ"

    def take(self, kind: str | None = None) -> str:
        token = self.peek()
        if token.kind == "end" or kind not in (None, token.kind):
            raise self.unexpected(f"a {'name' if kind == 'word' else kind}" if kind else "more")
        self._position += 1
        return token.text

    def accept(self, text: str) -> bool:
        found = self._tokens[self._position].text == text
        self._position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def skip_past(self, text: str) -> None:
        while self.take() != text:
            pass

    def error(self, reason: str) -> PtxError:
        return PtxError(reason, self.peek().line)

    def unexpected(self, wanted: str) -> PtxError:
        token = self.peek()
        found = "the end of the text" if token.kind == "end" else f"`{token.text[:60]}`"
        return self.error(f"expected {wanted}, found {found}")
