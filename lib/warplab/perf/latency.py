"""How long one warp takes with the SM to itself: its chain of dependent instructions.

ptxas moves loads up as far as their addresses allow, so independent loads wait together. It cannot move one
across a barrier, the edge of a loop, or a store that might be to the same place. An asynchronous copy makes nobody
wait until a wait_group asks for it.
"""

from dataclasses import dataclass

import numpy as np

from warplab.gpu.addresses import SHARED
from warplab.gpu.core.layout import BRANCH
from warplab.gpu.loading.kernel_cache import kernel_cache
from warplab.perf.assembly import FENCES, Assembly

_PREDICATED_OPS = 8  # a branch over no more machine instructions than this becomes a guard on each
_MOST_STAGES = 16


@dataclass(frozen=True)
class _Step:
    sources: tuple[int, ...]
    results: tuple[int, ...]
    pins: bool  # nothing moves across it
    waits_for: str  # the memory whose earlier stores it must follow
    stores_to: str
    copies: bool  # it is the store of an asynchronous copy


@kernel_cache
def _steps(assembly: Assembly) -> list[_Step]:
    ops, flow, instructions = assembly.program.ops, assembly.flow, assembly.program.instructions
    pins, carried = [item.name in FENCES for item in instructions], dict[int, tuple[int, ...]]()
    before = np.concatenate([[0], assembly.instructions.sum(axis=0).cumsum()])
    for pc in np.flatnonzero(ops["kind"] == BRANCH).tolist():
        target = int(ops["target"][pc])
        if target <= pc:
            pins[pc] = pins[target] = True
            carried[pc] = _carried(assembly, target, pc)
        elif ops["guard"][pc] and before[target] - before[pc + 1] > _PREDICATED_OPS:
            pins[pc] = True
    steps = []
    for pc, space in enumerate(ops["space"].tolist()):
        memory = "shared" if space == SHARED else "global"
        follows = assembly.loads[pc] and ".nc" not in instructions[pc].opcode  # .nc promises that nothing writes it
        stores = assembly.stores[pc] or assembly.atomics[pc]
        sources = (*flow.sources[pc], *carried.get(pc, ()))
        copies = bool(assembly.stores[pc]) and instructions[pc + 1].name == "cp" and instructions[pc + 1].synthetic
        results = tuple(flow.results[pc])
        steps.append(_Step(sources, results, pins[pc], memory * bool(follows), memory * bool(stores), copies))
    return steps


def _carried(assembly: Assembly, first: int, last: int) -> tuple[int, ...]:
    """The registers that one round of a loop leaves for the next."""
    flow, written, needed = assembly.flow, set[int](), set[int]()
    for pc in range(first, last + 1):
        needed.update(row for row in flow.sources[pc] if row not in written)
        written.update(flow.results[pc])
    return tuple(needed & written)


def _head_start(assembly: Assembly, wait: int) -> tuple[list[int], int]:
    """The ops that a warp runs between committing a group of copies and waiting for it, and how many waits they hold.

    That is the pipeline's depth. Outside a loop the way back ends at the kernel's start.
    """
    ops, instructions = assembly.program.ops, assembly.program.instructions
    ends = np.flatnonzero((ops["kind"] == BRANCH) & (ops["target"] <= wait) & (ops["pc"] > wait))
    back = list(range(wait - 1, -1, -1))
    if ends.size:
        one_round = [*range(wait - 1, int(ops["target"][ends[0]]) - 1, -1), *range(int(ends[0]), wait - 1, -1)]
        back = one_round * _MOST_STAGES
    commits = [at for at, pc in enumerate(back) if instructions[pc].opcode == "cp.async.commit_group"]
    pending = int(ops["count"][wait])
    between = back[: commits[pending]] if pending < len(commits) else back
    return between, between.count(wait)


def _add_copy_waits(
    assembly: Assembly, runs: np.ndarray, latency: np.ndarray, load: int, near: np.ndarray, far: np.ndarray
) -> None:
    """A wait lasts for what is left of the copies' latency, and the waits of a pipeline's rounds share that.

    Waits that run equally often are in one loop, where the longest covers the others.
    """
    each_run, longest = (near + far) / np.maximum(runs, 1e-9), dict[float, float]()
    for pc, item in enumerate(assembly.program.instructions):
        if item.opcode.startswith("cp.async.wait") and runs[pc]:
            between, waits = _head_start(assembly, pc)
            left = (latency[load] - each_run[between].sum()) / (1 + waits)
            longest[runs[pc]] = max(longest.get(runs[pc], 0.0), left)
    total = sum(count * cycles for count, cycles in longest.items())
    far[load] += max(total, latency[load])  # nothing hides the first


def chain_cycles(
    assembly: Assembly, runs: np.ndarray, issue: np.ndarray, latency: np.ndarray, is_far: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each op's part in the chain: cycles spent within the SM, and cycles spent waiting for the ops that `is_far`.

    The other arguments give how often the warp runs each op, how long it takes to issue, and to give its result.
    """
    near, far = np.zeros((2, runs.size))
    counts, is_far = runs.tolist(), is_far.tolist()
    ready: dict[int, tuple[float, int]] = {}  # when, and because of which op
    stored = {"": 0.0, "shared": 0.0, "global": 0.0}
    now = pinned = 0.0
    copied: set[int] = set()  # the loads of asynchronous copies
    for pc, (step, cycles, delay) in enumerate(zip(_steps(assembly), issue.tolist(), latency.tolist(), strict=True)):
        if not counts[pc]:
            continue
        start, cause = max(pinned, stored[step.waits_for]), pc
        for row in step.sources:
            if step.copies and row in ready and is_far[ready[row][1]]:
                copied.add(ready[row][1])
            elif row in ready and ready[row][0] > start:
                start, cause = ready[row]
        if start > now and cycles:  # a move makes nobody wait: it passes the wait on
            (far if is_far[cause] else near)[cause] += (start - now) * min(counts[pc], counts[cause])
            now = start
        near[pc] += cycles * counts[pc]
        now += cycles
        if step.pins:
            start = pinned = now = now + (0 if step.results else delay)
            near[pc] += 0 if step.results else delay * counts[pc]
        if step.stores_to:
            stored[step.stores_to] = now
        for row in step.results:
            ready[row] = start + delay, pc if delay else cause
    if copied:
        _add_copy_waits(assembly, runs, latency, max(copied, key=lambda pc: latency[pc] * runs[pc]), near, far)
    return near, far
