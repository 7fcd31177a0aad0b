"""Holds warplab to evidence. Each part's function yields what the GPU contradicts: a name, and how."""

import itertools
import math
import statistics
from dataclasses import replace

import numpy as np

from evidence import harness
from evidence.parts import instructions, sanitizer
from evidence.replay import FINISHED, HUNG
from evidence.subjects import built_for, subjects
from ladders.scoring import CLEAR_RATIO
from real_gpu import leeway
from warplab.exercises.plans.replay import Replay
from warplab.gpu.devices import DEVICES
from warplab.runtime.launcher import Allowance

MEAN_ERROR, WRONG_PAIRS = 0.25, 0.05  # the targets that the published ladders are held to
_COUNTER_ERROR, _STRAY_CONFLICTS = 0.02, 1.3
_FMA_LATENCY = 4  # cycles, on every architecture since Volta
_KINDS_BY_TOOL = {
    "memcheck": {"out_of_bounds", "misaligned", "trap"},
    "racecheck": {"race", "barrier_divergence", "aliased_shared"},
    "synccheck": {"barrier_divergence", "deadlock", "exit_before_barrier"},
    "initcheck": {"uninitialized"},
}


def _replayed(job, device, estimate=False):
    replay = Replay(device, Allowance(), checks=False, estimate=estimate)
    for array, is_set in job.arrays:
        replay.add_array(array, is_set)
    replay.run(job.steps, job.codes)
    assert not replay.findings, replay.findings[0].message
    return replay


def _results(batch, job):
    return harness.results_by_form(batch, _replayed(job, DEVICES["l4"]).values(1, job.arrays[1][0]))


def _sizes_of_sums(form, table, row):
    job = harness.job_for([form], [leeway.without_signs(form, table)], row["rows"], row["target"])
    return next(_results([form], job))


def _difference(form, results, row):
    stored = [instructions.column_from(text, row["rows"]) for text in row["results"][form]]
    table, sums = instructions.operands_in(row, form), None
    for number, (slot, ours, theirs) in enumerate(zip(harness.results_of(form), results, stored, strict=True)):
        for at in np.flatnonzero((ours != theirs).any(axis=1)):
            sums = sums or (leeway.is_float_sum(form) and _sizes_of_sums(form, table, row))
            sizes = sums[number][at].copy() if sums else None
            if not leeway.may_differ(form, table[:, at], slot, ours[at].copy(), theirs[at].copy(), sizes):
                given = [cell[: item.size] for cell, item in zip(table[:, at], harness.operands_of(form), strict=True)]
                *operands, mine, real = (f"0x{cell[::-1].tobytes().hex()}" for cell in (*given, ours[at], theirs[at]))
                return f"of {', '.join(operands)} in row {at}, result {number} is {real} there and {mine} here"
    return None


def _instructions(evidence, rows):
    for row in rows.values():
        for batch, job in instructions.jobs_of(row, list(row["results"])):
            for form, results in zip(batch, _results(batch, job), strict=True):
                if difference := _difference(form, results, row):
                    yield form, difference


def _exercises(evidence, rows):
    return ((name, f"wrong on the sizes {row['wrong']}") for name, row in rows.items() if row["wrong"])


def _hardware_tests(evidence, rows):
    return ((f"{file}::{test}", said) for file, row in rows.items() for test, said in row["failed"].items())


def _power_of_two(value):
    return 2 ** round(math.log2(value))


def measured_device(evidence):
    """The card as a virtual device, with the figures that its microbenchmarks give."""

    def seconds(name, times):
        return statistics.median(evidence.rows[f"micro/{name}/{times}"]["seconds"])

    def rate(name):
        return evidence.rows[f"micro/{name}/1"]["work"] / (seconds(name, 2) - seconds(name, 1))

    light_clock, sms = _FMA_LATENCY * rate("float32_latency"), evidence.card.sm_count  # one thread draws no power

    def per_cycle(name):
        return _power_of_two(rate(name) / (sms * light_clock) / 0.85)  # a busy GPU may run slower than that

    clock = rate("float32") / (sms * per_cycle("float32"))
    return replace(
        built_for(evidence.card),
        clock_hz=clock,
        dram_bytes_per_second=rate("dram_copy"),
        float32_lanes=per_cycle("float32"),
        float64_lanes=per_cycle("float64"),
        tensor_products=per_cycle("tensor"),
        load_store_lanes=per_cycle("shared_loads"),
        wavefront_cycles=max(1, round(1 / per_cycle("shared_conflicts"))),
        l2_bytes_per_cycle=round(rate("l2") / clock),
        **{f"{name}_latency": round(light_clock / rate(f"{name}_latency")) for name in ("shared", "l1", "l2", "dram")},
        launch_seconds=seconds("launch", 1),
        host_bytes_per_second=rate("to_device"),
    )


def _against_the_model(name, device, jobs, rows):
    measured = {item: statistics.median(rows[item]["seconds"]) for item in jobs}
    modelled = {item: _replayed(job, device, estimate=True).seconds for item, job in jobs.items()}
    errors = {item: modelled[item] / measured[item] - 1 for item in jobs}
    if (mean := statistics.fmean(map(abs, errors.values()))) > MEAN_ERROR:
        worst = sorted(errors, key=lambda item: -abs(errors[item]))[:10]
        yield f"{name}: mean error", f"{mean:.1%}. " + ", ".join(f"{item} {errors[item]:+.0%}" for item in worst)
    pairs = [
        (faster, slower)
        for faster, slower in itertools.permutations(jobs, 2)
        if faster.rpartition("/")[0] == slower.rpartition("/")[0] and measured[slower] >= CLEAR_RATIO * measured[faster]
    ]
    if len(wrong := [pair for pair in pairs if modelled[pair[0]] >= modelled[pair[1]]]) > WRONG_PAIRS * len(pairs):
        yield f"{name}: order", f"{len(wrong)} of {len(pairs)} pairs are the wrong way round: {wrong}"


def _timings(evidence, rows):
    yield from ((item, "its results are wrong") for item, row in rows.items() if not row.get("is_right", True))
    card, device = evidence.card, built_for(evidence.card)
    makers = subjects(device)
    if jobs := {item: makers[item](device) for item in rows if not item.startswith("micro/")}:
        yield from _against_the_model("with the card's figures", measured_device(evidence), jobs, rows)
        if card.is_modelled_by(card.nearest):
            yield from _against_the_model(f"as the virtual {card.nearest.name}", card.nearest, jobs, rows)


def _counters(evidence, rows):
    device = built_for(evidence.card)
    makers = subjects(device)
    for item, launches in (pair for row in rows.values() for pair in row.items()):
        for launch, counted in zip(_replayed(makers[item](device), device).launches, launches, strict=True):
            for name, value in counted.items():
                if name.startswith(("global_", "shared_")):  # the rest are modelled, and for people to read
                    ours = getattr(launch.counters, name)
                    most = _STRAY_CONFLICTS if name.startswith("shared_") else 1 + _COUNTER_ERROR
                    if not (1 - _COUNTER_ERROR) * ours <= value <= most * ours:
                        yield f"{item} {name}", f"{value:,.0f} there and {ours:,} here"


def _certain_to_show(finding):
    """The tool that cannot miss it. NVIDIA's know nothing of axes, or of races in global memory."""
    if finding.kind == "race" and finding.title.startswith("Race on shared"):
        return "racecheck"
    return "memcheck" if finding.kind == "misaligned" else None


def _sanitizer(evidence, rows):
    for item, row in rows.items():
        findings = sanitizer.findings_of(item)
        kinds, alarmed = {finding.kind for finding in findings}, [tool for tool in row if row[tool]["errors"]]
        ending = row["memcheck"]["ending"]
        for tool in alarmed[:1]:  # what the later ones say may only follow from it
            if not kinds & _KINDS_BY_TOOL[tool]:
                yield item, f"{tool} says {row[tool]['said'][:2]}, and we find {sorted(kinds) or 'nothing'}"
        for tool in set(filter(None, map(_certain_to_show, findings))) - set(alarmed):
            yield item, f"we find {sorted(kinds)}, and {tool} nothing"
        if ending != FINISHED and not kinds:
            yield item, f"we find nothing, and on the GPU it ends so: {ending}"
        if "runaway" in kinds and ending != HUNG:
            yield item, f"we call it endless, and on the GPU it ends so: {ending}"


PARTS = {
    "instructions": _instructions,
    "exercises": _exercises,
    "timings": _timings,
    "counters": _counters,
    "sanitizer": _sanitizer,
    "hardware_tests": _hardware_tests,
}


def contradictions(evidence, chosen=lambda item: True):
    rows = {
        item: row for item, row in evidence.rows.items() if chosen(item) and not isinstance(row.get("skipped"), str)
    }
    faults = {item: row["fault"] for item, row in rows.items() if "fault" in row}
    return faults | dict(PARTS[evidence.part](evidence, {item: rows[item] for item in rows if item not in faults}))
