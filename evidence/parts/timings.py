"""The times of the microbenchmarks, the reference ladders, and the kernels whose published times the model rests on."""

from evidence import gpu_turns
from evidence.files import Row
from evidence.microbenchmarks import BENCHMARKS
from evidence.subjects import built_for, problem_of, subjects
from warplab.driver.real.card import required_card
from warplab.exercises.judging.cases import right_results
from warplab.frontends.selection import use


def items() -> list[str]:
    return list(subjects(built_for(required_card())))


def gather(item: str) -> Row:
    use("t4")
    device, (kind, ladder, _) = built_for(required_card()), item.split("/")
    job = subjects(device)[item](device)
    seconds, results = gpu_turns.timed(job)
    row: Row = {"seconds": seconds}
    if kind == "micro":
        row |= {"work": BENCHMARKS[ladder].work(device), "unit": BENCHMARKS[ladder].unit}
    elif kind != "published":
        row["is_right"] = right_results(*problem_of(kind, ladder), [array for array, _ in job.arrays])(results)
    return row
