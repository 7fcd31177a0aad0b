"""Puts in words what goes wrong between streams, between GPUs, and between a GPU and the host."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from warplab.driver.commands import Site
from warplab.driver.virtual.accesses import Access
from warplab.driver.words import words_at
from warplab.findings.finding import Finding, Step
from warplab.findings.footprint import Touch

_MOST_RACES = 20


def _line(site: Site, otherwise: str) -> str:
    return site.step("").place or otherwise


def _steps(access: Access, who: str) -> Iterator[Step]:
    work, touch = access.work, access.touch
    if touch.step:
        yield work.site.step(f"{who} launches {work.name}")
        yield replace(touch.step, action=f"  which {touch.verb} it")
    elif work.name:
        yield work.site.step(f"{who} runs {work.name}, which {touch.verb} it")
    else:
        copies = "copies into it" if touch.writes else "copies from it"
        yield work.site.step(f"{who} {'fills it' if work.cost.kind == 'fill' else copies}")


def _between_streams(earlier: Access, later: Access, shared: int) -> Finding:
    first, second, words = earlier.work, later.work, words_at(later.work.site)
    if first.stream.gpu == second.stream.gpu:
        kind, names = "streams", ["one stream", "another stream"]
        if not (first.stream.handle and second.stream.handle):
            names = [
                "a non-blocking stream" if work.stream.handle else "the default stream" for work in (first, second)
            ]
        other_cure = "Or put both in one stream."
    else:
        kind, names = "GPUs", [f"GPU {work.stream.gpu}" for work in (first, second)]
        other_cure = f"Make the event on GPU {first.stream.gpu}."
    named = later if later.touch.step or not earlier.touch.step else earlier
    array = named.touch.array + f" of {named.work.name}" * bool(named.touch.step)
    rounds = " That line runs more than once, and these are two of its turns." * (first.site == second.site)
    is_plain_copy = first.cost.kind == "copy to a GPU" and not first.stream.handle
    rounds += " Even a plain copy from the host may return before its data has arrived." * is_plain_copy
    return Finding(
        "race",
        f"Race between {kind} on {array}",
        (*_steps(earlier, names[0]), *_steps(later, names[1])),
        f"They share {shared:,} bytes, and nothing makes the second wait for the first, so either may come first."
        + rounds,
        f"after {_line(first.site, 'the first')}, record an event in its stream: {words['record']}. Before "
        f"{_line(second.site, 'the second')}, make the other stream wait for it: {words['wait']}. {other_cure}",
    )


def between_streams(races: Iterable[tuple[Access, Access, int]]) -> list[Finding]:
    """One for each earlier line that the new work races with."""
    found: dict[Site, Finding] = {}
    for earlier, later, shared in races:
        if earlier.work.site not in found and len(found) < _MOST_RACES:
            found[earlier.work.site] = _between_streams(earlier, later, shared)
    return list(found.values())


def with_the_host(earlier: Access, site: Site) -> Finding:
    """With no line, the host is the caller of a function that has returned."""
    work, verb = earlier.work, "uses" if earlier.touch.writes else "changes"
    words = words_at(work.site)
    wait = words["synchronize"] + f" {words['on_gpu'].format(work.stream.gpu)}" * bool(work.stream.gpu)
    if work.stream.handle:
        wait += f", or {words['synchronize_stream']} on that very stream. Waiting for another stream will not do"
    return Finding(
        "race",
        f"Race between the host and the GPU on {earlier.touch.array}",
        (*_steps(earlier, "the GPU's stream"), site.step(f"the {'host' if site.line else 'caller'} {verb} it")),
        f"The call on {_line(work.site, 'the first line')} returns at once, and its work may not even have started.",
        f"wait for it before {_line(site, 'your function returns')}: {wait}.",
    )


def on_another_gpu(kernel: str, site: Site, touch: Touch, gpu: int, home: int) -> Finding:
    assert touch.step
    return Finding(
        "wrong_argument",
        f"{kernel} runs on GPU {gpu}, and its {touch.array} is on GPU {home}",
        (site.step("launches"), replace(touch.step, action=touch.verb)),
        "A kernel reaches only its own GPU's memory, unless peer access has been enabled.",
        f"launch it {words_at(site)['on_gpu'].format(home)}, or copy the data to an array on GPU {gpu} first.",
    )
