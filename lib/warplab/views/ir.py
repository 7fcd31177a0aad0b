"""`warplab.mlir`."""

import collections
import itertools
from typing import Any

from warplab.frontends.mlir.modules import Module
from warplab.frontends.mlir.sources import text_of
from warplab.frontends.mlir.transforms import Pipeline, Schedule, Step
from warplab.views import ir_listing, markup
from warplab.views.pictures.picture import Picture

_OPERATIONS_NAMED = 4
_CAPTION = (
    "Click a step to see it. Lines marked − are from before it, and lines marked + from after. "
    "MLIR renames values as it prints them, and that alone is not shown as a change."
)


def _some(counts: collections.Counter[str], sign: str) -> list[str]:
    named = [f"{sign}{count} {name}" for name, count in counts.most_common(_OPERATIONS_NAMED)]
    return named + ["…"] * (len(counts) > _OPERATIONS_NAMED)


def _summary(number: int, step: Step, before: Module, after: Module) -> str:
    old, new = before.counts(), after.counts()
    effect = ", ".join([*_some(old - new, "−"), *_some(new - old, "+")])
    effect = effect or ("no change" if before.text == after.text else "the same operations, changed")
    return f"{number}. {step.title}{f' (line {step.line})' * bool(step.line)}: {effect}"


class ShownModule(Module):
    def _repr_html_(self) -> str:
        return ir_listing.as_html([(" ", line) for line in str(self).splitlines()])

    def steps(self, transform: Module | str) -> Picture:
        """What each pass of a pipeline, or each step of a schedule, does to this IR."""
        text = text_of(transform)
        chosen = Schedule(text) if "transform.named_sequence" in text else Pipeline(text)
        chosen.apply(self.text)  # so that a failure names its own step
        versions = [Module(chosen.apply(self.text, count)) for count in range(len(chosen.steps) + 1)]
        summaries, parts = [], []
        for number, (step, (before, after)) in enumerate(
            zip(chosen.steps, itertools.pairwise(versions), strict=True), 1
        ):
            summaries.append(_summary(number, step, before, after))
            rows = list(ir_listing.changes(before.text, after.text)) or [(" ", "// Nothing changed but names.")]
            is_first_change = before.text != after.text and before.text == versions[0].text
            parts.append(markup.fold(summaries[-1], ir_listing.as_html(rows), is_open=is_first_change))
        return Picture("Step by step", None, _CAPTION, "\n".join(summaries), html="".join(parts))


def mlir(source: Any) -> ShownModule:
    """Reads MLIR from text, an xDSL module or a compiled Triton kernel. module["name"](*arguments) runs a function."""
    return ShownModule(source)
