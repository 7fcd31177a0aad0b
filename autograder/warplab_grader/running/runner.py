"""The student's process. Nothing here is trusted: an answer can change all of it, and gains nothing by that."""

import ast
import base64
import contextlib
import hashlib
import io
import itertools
import linecache
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from numba import cuda
from traitlets.config import Config

import warplab
from warplab.exercises.plans import plan
from warplab.exercises.plans.answers import record_answer
from warplab.exercises.plans.recording import StandIn, describe_failure, recording
from warplab.exercises.plans.values import unpack
from warplab.exercises.spec.exercise import ChoiceExercise, Exercise, FunctionExercise, KernelExercise, NumberExercise
from warplab.forecast import quietly
from warplab.frontends.selection import use_virtual_gpus
from warplab.gpu.devices import DEVICES
from warplab_grader.running import stand_ins
from warplab_grader.running.protocol import (
    MAX_OUTPUTS,
    MAX_PICTURE_BYTES,
    MAX_TEXT,
    SCRIPT_FILE,
    Outcome,
    Outline,
    Output,
    Script,
    Step,
)


def _withheld(*_: Any) -> NoReturn:
    raise RuntimeError("Only the grader has this exercise's inputs and results.")


def _exercise(outline: Outline) -> Exercise:
    if outline.kind == "number":
        return NumberExercise(outline.name, None, _withheld, "", "")
    if outline.kind == "choice":
        return ChoiceExercise(outline.name, None, "", "", {})
    if outline.kind == "function":
        return FunctionExercise(outline.name, None, lambda _: list(map(unpack, outline.calls)), _withheld, "")
    shapes = dict(outline.cases)
    scalars = {sizes: values for (sizes, _), values in zip(outline.cases, outline.scalars, strict=True)}
    reads_back = dict(zip(shapes, outline.reads_back, strict=True))
    return KernelExercise(
        outline.name,
        None,
        lambda *sizes: shapes[sizes],
        _withheld,
        _withheld,
        tuple(shapes),
        dtypes=outline.dtypes,
        device=outline.device,
        homes=outline.homes,
        scalars=lambda *sizes: scalars[sizes],
        reads_back=lambda *sizes: reads_back[sizes],
    )


def _text(value: str) -> str:
    return value[:MAX_TEXT].encode(errors="replace").decode()


class _FirstOfIt(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: max(0, MAX_TEXT - self.tell())])
        return len(text)


def _output(kind: Any, data: dict[str, Any]) -> Output:
    png = data.get("image/png", b"")
    png = base64.b64decode(png) if isinstance(png, str) else png
    return Output(kind, _text(str(data.get("text/plain", ""))), png if len(png) <= MAX_PICTURE_BYTES else b"")


class _Notebook:
    def __init__(self, script: Script, ask: plan.Ask) -> None:
        self._script, self._ask = script, ask
        self._shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self._shell.enable_gui = lambda *_: None
        warplab.load_ipython_extension(self._shell)
        self._names = self._shell.user_ns
        if script.file:
            self._names.update(__name__="<run_path>", __file__=script.file)
            sys.argv[:] = [script.file]

    def _statements(self, step: Step) -> Iterator[Any]:
        """Runs them, and yields the value of the cell's last, if that is an expression."""
        source = self._script.sources[step.cell]
        # The same text gets the same name in every student's process, so that equal answers give equal plans.
        name = self._script.file or f"/notebook/{hashlib.sha256(source.encode()).hexdigest()[:12]}.py"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        body = ast.parse(source, name).body if step.statements or not step.outline else []
        is_whole_program = self._script.file and not step.outline
        for node in body if is_whole_program else (body[position] for position in step.statements):
            if node is body[-1] and isinstance(node, ast.Expr) and not self._script.file:
                yield eval(compile(ast.Expression(node.value), name, "eval"), self._names)
            else:
                exec(compile(ast.Module([node], []), name, "exec"), self._names)

    def _record(self, step: Step, outline: Outline) -> str:
        try:
            answer = stand_ins.as_answer(eval(step.answer, self._names))
        except NameError as error:
            failure = plan.Failure("unfinished", f"Your code defines nothing named `{error.name}` at its top level.")
            return plan.encode(plan.Submission(1, outline.name, failure=failure))
        return plan.encode(record_answer(_exercise(outline), answer, ask=self._ask))

    def run(self, step: Step) -> Outcome:
        results, error, submission, printed = [], "", "", _FirstOfIt()
        with (
            capture_output(stdout=False, stderr=False) as shown,
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
            warnings.catch_warnings(action="ignore"),
            stand_ins.during(step),
        ):
            try:
                values = [value for value in self._statements(step) if value is not None]
                results = [_output("result", self._shell.display_formatter.format(value)[0]) for value in values]
                submission = self._record(step, step.outline) if step.outline else ""
            except BaseException as raised:
                error = describe_failure(raised).message
            self._shell.events.trigger("post_execute")  # draws any figures
        outputs = [Output("printed", _text(printed.getvalue()))] * bool(printed.tell())
        outputs += [_output("shown", item.data) for item in shown.outputs[: MAX_OUTPUTS - 2]]
        return Outcome((*outputs, *results), _text(error), submission)


def _first_kernel(x: Any) -> None:
    tile = cuda.shared.array(32, np.float32)
    for step in range(x.shape[0]):
        tile[cuda.threadIdx.x] += x[step, cuda.grid(1)]
        cuda.syncthreads()


def prepare() -> None:
    """Numba loads most of itself when it compiles its first kernel."""
    stand_ins.install()
    with quietly(), recording(DEVICES["t4"], allow_library=True) as current:  # a fork must find no other thread
        current.plan(cuda.jit(_first_kernel)[1, 32], [StandIn((1, 32), np.dtype(np.float32))])


def main() -> None:
    def send(outcome: Outcome) -> None:
        grader.write(msgspec.json.encode(outcome) + b"\n")
        grader.flush()

    def ask(question: plan.Question) -> bytes | None:
        send(Outcome(question=question))
        data: bytes | None = msgspec.json.decode(replies.readline(), type=bytes | None)
        return data

    with open(int(sys.argv[1]), "wb") as grader, open(int(sys.argv[2]), "rb") as replies:
        for line in (grader, replies):
            os.set_inheritable(line.fileno(), False)
        script = msgspec.json.decode(Path(SCRIPT_FILE).read_bytes(), type=Script)
        os.remove(SCRIPT_FILE)
        os.environ.update(NBGRADER_EXECUTION="autograde", MPLBACKEND="module://matplotlib_inline.backend_inline")
        use_virtual_gpus(DEVICES["t4"], is_forced=True)
        notebook = _Notebook(script, ask)
        # Last, so that a file of the student's named numpy.py costs them nothing.
        sys.path.append(os.path.dirname(script.file) or os.getcwd())
        is_ready = Outcome()
        for outcome in itertools.chain([is_ready], map(notebook.run, script.steps)):
            send(outcome)
