"""Nsight Compute's counters for each launch of the reference ladders."""

import csv
import itertools

from evidence import gpu_turns
from evidence.files import Row
from evidence.replay import FINISHED
from evidence.subjects import built_for, subjects
from warplab.driver.real.card import required_card
from warplab.exercises.plans import plan
from warplab.frontends.selection import use

_SECONDS = 120
_OPERATIONS = {"load": "ld", "store": "st"}

# By the name of our own counter.
METRICS = {
    **{
        f"global_{verb}_{unit}": f"l1tex__t_{unit}_pipe_lsu_mem_global_op_{operation}.sum"
        for (verb, operation), unit in itertools.product(_OPERATIONS.items(), ("requests", "sectors"))
    },
    **{
        f"shared_{verb}_wavefronts": f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{operation}.sum"
        for verb, operation in _OPERATIONS.items()
    },
    "l2_read_sectors": "lts__t_sectors_srcunit_tex_op_read.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_write_bytes": "dram__bytes_write.sum",
    "warp_instructions": "smsp__inst_executed.sum",
    "cycles": "sm__cycles_elapsed.max",
    "nanoseconds": "gpu__time_duration.sum",
}


def items() -> list[str]:
    ladders = (name.split("/")[1] for name in subjects(built_for(required_card())) if name.startswith("ladder/"))
    return list(dict.fromkeys(ladders))


def _launches(output: str) -> list[dict[str, float]]:
    names, launches = {metric: name for name, metric in METRICS.items()}, dict[str, dict[str, float]]()
    for line in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        counters = launches.setdefault(line["ID"], {})
        if line["Metric Name"] in names and (value := line["Metric Value"].replace(",", ""))[:1].isdigit():
            counters[names[line["Metric Name"]]] = float(value)
    return list(launches.values())


def gather(ladder: str) -> Row:
    if not (ncu := gpu_turns.find_tool("ncu")):
        raise FileNotFoundError("ncu is not installed")
    use("t4")
    device = built_for(required_card())
    jobs = {name: make(device) for name, make in subjects(device).items() if name.startswith(f"ladder/{ladder}/")}
    options = ["--csv", "--print-units=base", "--clock-control=none", f"--metrics={','.join(METRICS.values())}"]
    with gpu_turns.turn():
        ending, output = gpu_turns.under_tool([ncu, *options], list(jobs.values()), _SECONDS)
    counts = {name: sum(isinstance(step, plan.Run) for step in job.steps) for name, job in jobs.items()}
    if ending != FINISHED or len(launches := _launches(output)) != sum(counts.values()):
        complaints = [line for line in output.splitlines() if line.startswith("==ERROR==")] or [output[-500:]]
        raise RuntimeError(f"ncu read no counters ({ending}): {complaints[0]}")
    in_order = iter(launches)
    return {name: list(itertools.islice(in_order, count)) for name, count in counts.items()}
