"""Why two accesses race, and which cure fits: a barrier, an atomic, a second array or another launch."""

import numpy as np

from warplab.findings.ordering import Access
from warplab.findings.scene import Scene

Diagnosis = tuple[str, str]  # an explanation and a remedy

_NOUNS = {"reads": "read", "writes": "write", "updates": "atomic"}
_TWO_LAUNCHES = "do the two steps in two kernels, launched one after the other."


def _line(scene: Scene, pc: int) -> int:
    return scene.line(pc)[0] or 0


def _barrier_lines(scene: Scene) -> list[int]:
    instructions = enumerate(scene.execution.program.instructions)
    return [
        _line(scene, pc) for pc, item in instructions if item.name in ("bar", "barrier") and "warp" not in item.opcode
    ]


def _is_written_back(scene: Scene, read: int, line: int) -> bool:
    """Whether a later store on that line goes to the very address of the read."""
    ops = scene.execution.ops
    same = (ops["address"] == ops["address"][read]) & (ops["offset"] == ops["offset"][read])
    return any(
        pc > read and scene.verb(pc) == "writes" and _line(scene, pc) == line for pc in np.flatnonzero(same).tolist()
    )


def _missing_barrier(scene: Scene, upper_pc: int, lower_pc: int) -> Diagnosis:
    upper, lower = (_NOUNS[scene.verb(pc)] for pc in (upper_pc, lower_pc))
    first, last, barrier = _line(scene, upper_pc), _line(scene, lower_pc), scene.words["barrier"]
    # With a barrier already on the way down from one line to the other, the way round the loop lacks one.
    if any(first < line < last for line in _barrier_lines(scene)):
        explanation = f"No barrier separates the {lower} from the {upper} in the loop's next round."
        return explanation, f"{barrier} as the last step of the loop that holds both lines."
    explanation = f"No barrier separates the {upper} from the {lower}, so either may come first."
    return explanation, f"{barrier} between lines {first} and {last}."


def _among_programs(scene: Scene, earlier: Access, later: Access) -> Diagnosis:
    verbs = {scene.verb(access.pc) for access in (earlier, later)}
    if earlier.block == later.block and _line(scene, earlier.pc) == _line(scene, later.pc):
        explanation = "Two of the block's pointers are the same, and either value may be stored last."
        return explanation, "check the offsets, the strides and the mask: each element needs a place of its own."
    if earlier.block == later.block:
        explanation = "Different threads of the program run these two lines for this element, in no fixed order."
        return explanation, f"keep the values in a variable, or put {scene.words['barrier']} between the lines."
    explanation = "Programs run at the same time and in any order, so either may come first."
    if "updates" in verbs:
        return f"{explanation} An atomic is safe only against other atomics.", _TWO_LAUNCHES
    return explanation, (
        "give each element to one program: check that the offsets use tl.program_id, and that the mask covers every "
        "axis. To add up what several programs find, use tl.atomic_add or a second launch."
    )


def diagnose(scene: Scene, earlier: Access, later: Access, in_shared: bool) -> Diagnosis:
    if scene.code.hides_threads:
        return _among_programs(scene, earlier, later)
    words, pcs = scene.words, sorted((earlier.pc, later.pc), key=lambda pc: _line(scene, pc))
    by_verb = {scene.verb(pc): pc for pc in pcs}
    one_line, apart = _line(scene, pcs[0]) == _line(scene, pcs[1]), earlier.block != later.block
    # A kernel that has no barrier, and a race in global memory, would most likely race across blocks too.
    barrier_would_do = in_shared or (not apart and bool(_barrier_lines(scene)))
    an_atomic = f"an atomic, such as {words['atomic']} or {words['atomic_max']}"

    if scene.execution.program.polls:
        explanation = "No barrier orders these, and an atomic orders other accesses only together with fences."
        return explanation, f"{words['fence']} before the atomic that releases and after the one that acquires."
    if set(by_verb) == {"writes"} and (one_line or not barrier_would_do):
        otherwise = f"combine the values with {an_atomic}." if one_line else _TWO_LAUNCHES
        return "Both write this element, and either may come last.", f"give each element to one thread, or {otherwise}"
    if set(by_verb) == {"reads", "updates"} and not barrier_would_do:
        remedy = "do without the plain read: the atomic reads the element too. Or read it in a later launch."
        return "An atomic is safe only against other atomics.", remedy
    if set(by_verb) == {"reads", "writes"}:
        written_back = _is_written_back(scene, by_verb["reads"], _line(scene, by_verb["writes"]))
        if written_back and (one_line or not barrier_would_do):
            explanation = "Between one thread's read and its write, another may change the element."
            return explanation, f"make the read and the write one step, with {an_atomic}."
    if one_line:
        explanation = "One thread may change the element before or after the other reads it."
        if not barrier_would_do:
            return explanation, "write the results into a second array, and not over values that others still need."
        return explanation, (
            "put a barrier between the rounds of the loop. If a round overwrites what other threads read in that same "
            "round, let them all read into a variable, meet at another barrier, and only then write."
        )
    if apart:
        return "Blocks run in any order, and no barrier reaches across them.", _TWO_LAUNCHES
    if not barrier_would_do:
        return "Threads run in no fixed order, so either may come first.", _TWO_LAUNCHES
    return _missing_barrier(scene, *pcs)
