"""A verdict that displays itself."""

from warplab.exercises.course.progress import Mark
from warplab.exercises.judging.verdict import Verdict
from warplab.views import markup


def summary(verdict: Verdict | Mark) -> str:
    if verdict.outcome == "correct":
        if verdict.score == 0:
            return "correct, but too slow for any marks yet"
        return "correct, full marks" if verdict.score == 1 else f"correct, {verdict.score:.0%} of the marks"
    return {"wrong": "not right yet", "unsupported": "could not be judged"}.get(verdict.outcome, verdict.outcome)


def as_text(verdict: Verdict) -> str:
    return "\n\n".join([f"{verdict.exercise}: {summary(verdict)}", *verdict.reasons])


def as_html(verdict: Verdict) -> str:
    if verdict.correct:
        colour = markup.GREEN if verdict.score == 1 else markup.BLUE
    else:
        colour = markup.ORANGE if verdict.outcome == "wrong" else markup.GREY
    return markup.card(colour, f"{verdict.exercise}: {summary(verdict)}", *map(markup.message, verdict.reasons))


class ShownVerdict(Verdict):
    __repr__ = as_text
    _repr_html_ = as_html

    def _ipython_display_(self) -> None:
        """As a display, not as the cell's result, which nbgrader would try to read as points."""
        from IPython.display import display

        display({"text/plain": as_text(self), "text/html": as_html(self)}, raw=True)
