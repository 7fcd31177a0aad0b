"""Slips of the pen that MLIR's parser reports as something else, or at another line."""

import re

from warplab.frontends.mlir.messages import Problem

_NOT_CODE = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*')
_DEFINED_BARE = re.compile(r"(?:^\s*|\.for\s+|iter_args\()([A-Za-z_]\w*)\s*=|func.*?[(,]\s*([A-Za-z_]\w*)\s*:")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _braces(lines: list[str], file: str) -> tuple[Problem, str] | None:
    """The indentation tells which one lacks its partner."""
    surplus = sum(line.count("{") - line.count("}") for line in lines)
    opened: list[int] = []
    for number, line in enumerate(lines if surplus else (), 1):
        inner = _indent(lines[opened[-1] - 1]) if opened else -1
        closes = line.lstrip().startswith("}")
        if surplus > 0 and line.strip() and not line.lstrip().startswith("^") and _indent(line) + closes <= inner:
            return Problem("this `{` is never closed.", file, opened[-1]), f"add a `}}` before line {number}."
        for brace in re.findall("[{}]", line):
            if brace == "{":
                opened.append(number)
            elif not opened or (surplus < 0 and closes and _indent(line) > inner):
                return Problem(
                    "this `}` closes nothing.", file, number
                ), "remove it, or add the `{` that it belongs to."
            else:
                opened.pop()
    return (Problem("this `{` is never closed.", file, opened[-1]), "add a `}` at the end.") if opened else None


def _bare_name(problem: Problem, lines: list[str]) -> tuple[Problem, str] | None:
    line = "".join(lines[problem.line - 1 : problem.line])
    word = re.compile(r"\W*?(?<![%\w])([A-Za-z_]\w*)(?![.\w])").match(line, max(0, problem.column - 1))
    defined = {name for match in _DEFINED_BARE.findall(line) for name in match}
    if not word or not (word[1] in defined or re.search(rf"%{word[1]}\b", "\n".join(lines))):
        return None
    message = f"`{word[1]}` lacks the % that every value's name starts with."
    return Problem(message, problem.file, problem.line, word.start(1) + 1), f"write %{word[1]}."


def slip_behind(problem: Problem, text: str) -> tuple[Problem, str] | None:
    """What is really wrong, and its remedy."""
    if not re.match(r"expected |custom op |Dialect `", problem.message):
        return None
    lines = _NOT_CODE.sub(lambda match: " " * len(match[0]), text).split("\n")
    return _bare_name(problem, lines) or _braces(lines, problem.file)
