"""What every front end needs to describe a launch."""

import itertools
from collections.abc import Iterable

from warplab.findings.finding import Finding
from warplab.gpu.launch import Geometry
from warplab.runtime.user_code import calling_step

module_numbers = itertools.count(1)


def geometry_of(grid: Iterable[int], block: Iterable[int], shared_bytes: int | None) -> Geometry:
    (x, y, z), (width, height, depth) = map(int, grid), map(int, block)
    return Geometry((x, y, z), (width, height, depth), int(shared_bytes or 0))


def wrong_argument(kernel: str, explanation: str, remedy: str, is_advice: bool = False) -> Finding:
    title = f"{'Doubtful' if is_advice else 'Wrong'} argument to {kernel}"
    return Finding("wrong_argument", title, (calling_step("launches"),), explanation, remedy, is_advice=is_advice)
