"""Finds answers that are nearly the same, whatever their names, comments and spacing."""

import itertools
import keyword
import re
import zlib
from collections.abc import Mapping

THRESHOLD = 0.9  # of two answers' runs of tokens, the share that both have
_RUN = 6
_FEWEST_RUNS = 60  # shorter answers are alike by nature
_TOKEN = re.compile(r"#[^\n]*|(?<=[;{}\n])[ \t]*//[^\n]*|(\.?[^\W\d]\w*|\d[\w.]*|\S)")

Shape = frozenset[int]


def shape_of(source: str) -> Shape:
    words = filter(None, _TOKEN.findall(f"\n{source}"))
    tokens = ["name" if word.isidentifier() and not keyword.iskeyword(word) else word for word in words]
    return Shape(zlib.crc32(" ".join(tokens[start : start + _RUN]).encode()) for start in range(len(tokens) - _RUN + 1))


def likeness(first: Shape, second: Shape) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if min(len(first), len(second)) >= _FEWEST_RUNS else 0.0


def groups_of_alike(shapes: Mapping[str, Shape]) -> list[list[str]]:
    """Each member is nearly the same as some other of its group. The largest comes first."""
    groups = {name: {name} for name in shapes}
    for first, second in itertools.combinations(shapes, 2):
        if groups[first] is not groups[second] and likeness(shapes[first], shapes[second]) >= THRESHOLD:
            joined = groups[first] | groups[second]
            groups |= dict.fromkeys(joined, joined)
    distinct = {tuple(sorted(group)) for group in groups.values() if len(group) > 1}
    return sorted(map(list, distinct), key=lambda group: (-len(group), group))
