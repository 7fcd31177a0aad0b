"""Turns MLIR's complaints and crashes into a message at the user's line."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from warplab.frontends.mlir.messages import PAYLOAD, SCHEDULE, Problem
from warplab.frontends.mlir.origins import origin_of
from warplab.frontends.mlir.process import Aborted, Rejected
from warplab.frontends.mlir.slips import slip_behind
from warplab.runtime.errors import Explained

_WIDTH, _LONGEST_MESSAGE = 110, 600
_ASSERTION = re.compile(r"Assertion `(.*)' failed|LLVM ERROR: (.*)|(UNREACHABLE executed)|(std::bad_alloc)")
_BAD_ACCESS = re.compile(rf'Runtime op verification failed\n.*?\^ (.*?)\nLocation: .*?"{PAYLOAD}":(\d+)', re.DOTALL)
_UNKNOWN_OPERATION = re.compile(r"Dialect `.*' not found for custom op '(.*?)'.*")
_NOISE = ("see current operation", "Available dialects")
_REMEDIES = {
    "undeclared SSA value": "check its spelling. A value defined inside a region cannot be used after the region.",
    "redefinition of SSA value": "give each result a new name. A value is defined once, and never changes.",
    "expects different type than prior uses": "make the type after the colon that of the operands. "
    "Nothing converts by itself: use arith.index_cast, arith.sitofp or arith.extf.",
    "decimal integer literal for a float": "write the number with a point, as in 1.0.",
    r"custom op '(e\d*|inf)' is unknown|expected constant integer or floating point": "write a float with a point, "
    "as in -1.0e30. Minus infinity is 0xFF800000.",
    "Attempted to vectorize": "vectorize an operation whose sizes are constants. Tile sizes must divide the shape.",
    "number of required parallel resources": "make a block's tile, divided by a thread's patch, fit the block_dims. "
    "In the lessons those are 16 × 16.",
    "custom op '.*' is unknown|Dialect `.*' not found": "check the spelling, and write the dialect first: arith.addf.",
    "does not dominate": "define the value before its use.",
    "block with no terminator|expect at least a terminator": "end the function with `return`, and a region with "
    "its dialect's yield.",
    "region (control flow edge|branch point)": "yield one value for each of iter_args, of the same type.",
    "does not refer to a registered pass": "check the pass's spelling: https://mlir.llvm.org/docs/Passes/ lists them.",
    "restricted to '(.*?)' on a PassManager": "nest the pass in the operation that it names, as in func.func(pass).",
    "handle invalidated|consumed": "use the handle that the earlier step returned. It used up the one that it took.",
    "expected number of loops|results were provided|but was provided \\d+ to bind": "count the results. "
    "tile_using_for gives the tiled operation, and then one loop for each size that is not 0.",
    "requires exactly one|expected exactly one|a single payload": "split the handle with transform.split_handle, "
    "or match fewer operations.",
    "could not find next producer": "fuse an operation only after everything that reads its result is in the loop.",
    "out-of-bounds|out of bounds": "compare the index with the size of that axis. A loop's upper bound is left out.",
}


class MlirError(Explained, ValueError):
    """IR, a pass or a schedule that MLIR cannot use."""


def _excerpt(problem: Problem, texts: Mapping[str, str]) -> list[str]:
    lines = texts.get(problem.file, "").split("\n")
    if problem.file not in texts or not 0 < problem.line <= len(lines):
        return []
    source = lines[problem.line - 1]
    if origin := origin_of(source):
        return [f"  line {origin[0]}  {origin[1][:_WIDTH]}"]
    start = max(len(source) - len(source.lstrip()), problem.column - _WIDTH + 20)
    where = "the schedule's line" if problem.file == SCHEDULE else "line"
    margin = f"  {where} {problem.line}  "
    pointer = [" " * (len(margin) + problem.column - 1 - start) + "^"] * (problem.column > start + 1)
    return [margin + source[start : start + _WIDTH].rstrip(), *pointer]


def describe(what: str, problem: Problem, texts: Mapping[str, str]) -> str:
    if slip := slip_behind(problem, texts.get(problem.file, "")):
        return "\n".join([f"{what}: {slip[0].message}", *_excerpt(slip[0], texts), f"Try: {slip[1]}"])
    message = _UNKNOWN_OPERATION.sub(r"there is no operation named `\1`.", problem.message)
    parts = [f"{what}: {message[:_LONGEST_MESSAGE]}", *_excerpt(problem, texts)]
    for note in [note for note in problem.notes if not note.message.startswith(_NOISE)][:2]:
        is_elsewhere = (note.file, note.line) != (problem.file, problem.line)
        parts += [f"Note: {note.message[:_LONGEST_MESSAGE]}", *_excerpt(note, texts) * is_elsewhere]
    remedies = [f"Try: {remedy}" for pattern, remedy in _REMEDIES.items() if re.search(pattern, problem.message)]
    return "\n".join(parts + remedies[:1])


def problem_of(aborted: Aborted, file: str = "", line: int = 0) -> Problem:
    if access := _BAD_ACCESS.search(aborted.output):
        return Problem(access[1], PAYLOAD, int(access[2]))
    said = _ASSERTION.search(aborted.output)
    cause = f" Its last words: {said[said.lastindex or 0]}" if said else ""
    return Problem(f"MLIR {aborted.how}, in a process of its own. Nothing else is lost.{cause}", file, line)


@contextmanager
def explained(what: str, payload: str) -> Iterator[None]:
    try:
        yield
    except Rejected as rejected:
        raise MlirError(describe(what, rejected.problem, {PAYLOAD: payload})) from None
    except Aborted as aborted:
        raise MlirError(describe(what, problem_of(aborted), {PAYLOAD: payload})) from None
