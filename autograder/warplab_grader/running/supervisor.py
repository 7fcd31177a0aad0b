"""Sees a script through the sandbox. A step that crashes or hangs is left out, and the rest start again."""

import ast
import contextlib
import hashlib
import importlib.util
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from warplab.c_source import needs_nvcc
from warplab.exercises.plans.values import pack
from warplab.exercises.spec.exercise import ChoiceExercise, Exercise, FunctionExercise, IrExercise, KernelExercise
from warplab.extras import needed_by
from warplab.frontends.mojo import installing as mojo
from warplab.frontends.nvcc.toolkit import HOME_VARIABLE, toolkit
from warplab.frontends.nvcc.wheels import place_of
from warplab.frontends.torch import building as torch_bridge
from warplab.gpu.core.native import cache_directory
from warplab.installing import InstallError
from warplab_grader.running.dialogue import Dialogue, Judges
from warplab_grader.running.protocol import SCRIPT_FILE, Outcome, Outline, Script
from warplab_grader.sandbox.process import Policy, Sandboxed, Stopped

STOPS_ALLOWED = 12
STEPS_OF_TIME = 5  # the whole script may take as long as this many of its steps
_START_SECONDS = 300
_MOJO = re.compile(r"run_cell_magic\('mojo'|\bmojo\(")
_PROCESSES_WITH_NVCC = 1024  # a build starts about 30, and each case one


class GraderFailure(Exception):
    """No fault of the student's."""


def outline_of(exercise: Exercise) -> Outline:
    if isinstance(exercise, FunctionExercise | IrExercise):
        return Outline(exercise.name, "function", calls=tuple(map(pack, exercise.calls(True))))
    if not isinstance(exercise, KernelExercise):
        return Outline(exercise.name, "choice" if isinstance(exercise, ChoiceExercise) else "number")
    cases = tuple((sizes, exercise.shapes(*sizes)) for sizes in exercise.all_cases(grading=True))
    dtypes = {name: exercise.dtype(name).str for name in exercise.dtypes}
    scalars = tuple(dict(exercise.scalars(*sizes)) for sizes, _ in cases)
    homes, reads_back = dict(exercise.homes), tuple(exercise.bytes_to_read(sizes) for sizes, _ in cases)
    return Outline(exercise.name, "kernel", cases, dtypes, scalars, exercise.device, homes, reads_back=reads_back)


def _engine_cache() -> dict[str, bytes]:
    """A copy, so that a student's own launches need not compile the engine, and cannot spoil it for others."""
    if (cache := cache_directory()) is None:
        return {}
    files = cache.rglob("*.nb[ci]")  # Numba's. Handlers are many, and quick to compile
    return {str(Path(".cache/warplab", path.relative_to(cache.parent))): path.read_bytes() for path in files}


def _texts_in(script: Script, files: Mapping[str, bytes]) -> Iterator[str]:
    """All that could be C++."""
    yield from (data.decode(errors="replace") for name, data in files.items() if name.endswith(".cu"))
    for source in script.sources.values():
        with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            constants = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
            yield from (value for value in constants if isinstance(value, str))


def _with_nvcc(policy: Policy, script: Script, files: Mapping[str, bytes]) -> Policy:
    """The sandbox can install nothing, and a missing compiler must not cost a student marks."""
    if not any(map(needs_nvcc, _texts_in(script, files))):
        return policy
    try:
        home = str(toolkit())
    except InstallError as error:
        raise GraderFailure(str(error)) from None
    readable = *policy.readable, home, str(place_of("nvcc"))
    return replace(
        policy, readable=readable, variables=(*policy.variables, (HOME_VARIABLE, home)), processes=_PROCESSES_WITH_NVCC
    )


def _with_installed(policy: Policy, install: Callable[[], object], variable: str, *also_readable: str) -> Policy:
    """Installs a tool outside the sandbox, which may then read it, and finds its folder in `variable`."""
    try:
        home = str(install())
    except InstallError as error:
        raise GraderFailure(str(error)) from None
    readable = *policy.readable, home, *also_readable
    return replace(policy, readable=readable, variables=(*policy.variables, (variable, home)))


def _with_torch(policy: Policy, script: Script) -> Policy:
    """Without its "cuda", only a program that asks for none by name can be marked."""
    code = "\n".join(script.sources.values())
    if not (any(package.module == "torch" for package in needed_by(code)) and importlib.util.find_spec("torch")):
        return policy
    if torch_bridge.obstacle() and not re.search(r"[\"']cuda\b|\.cuda\(", code):
        return policy
    return _with_installed(policy, torch_bridge.built, torch_bridge.HOME_VARIABLE)


def _with_mojo(policy: Policy, script: Script) -> Policy:
    if not any(map(_MOJO.search, script.sources.values())):
        return policy
    cpus = "/sys/devices/system/node"  # its allocator aborts if it may not list them
    return _with_installed(policy, mojo.mojo_home, mojo.HOME_VARIABLE, cpus)


def _salt(script: Script, files: Mapping[str, bytes]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode([script.sources, sorted(files.items())])).hexdigest()


def run_script(
    script: Script, files: Mapping[str, bytes], policy: Policy, step_seconds: float, judges: Judges
) -> list[Outcome]:
    """An outcome for each step."""
    policy = _with_mojo(_with_torch(_with_nvcc(policy, script, files), script), script)
    outcomes: dict[int, Outcome] = {}
    salt = _salt(script, files)
    stopped: set[int] = set()
    deadline = time.monotonic() + STEPS_OF_TIME * step_seconds
    while len(outcomes) < len(script.steps) and len(stopped) <= STOPS_ALLOWED and time.monotonic() < deadline:
        # Finished checks need not be recorded again, but what they rested on must be run again.
        todo = [n for n, step in enumerate(script.steps) if n not in stopped and not (step.outline and n in outcomes)]
        rest = msgspec.structs.replace(script, steps=tuple(script.steps[n] for n in todo))
        given = {**files, **_engine_cache(), SCRIPT_FILE: msgspec.json.encode(rest)}
        with Sandboxed(f"{__package__}.runner", given, policy) as process:
            starting = time.monotonic()
            try:
                Dialogue(process, None, judges, salt).outcome(_START_SECONDS)
            except Stopped as reason:
                raise GraderFailure(f"the sandbox did not start: {reason}. {process.last_error()}") from None
            deadline += time.monotonic() - starting
            for number in todo:
                dialogue = Dialogue(process, script.steps[number].outline, judges, salt)
                try:
                    seconds = max(1, min(step_seconds, deadline - time.monotonic()))
                    outcomes.setdefault(number, dialogue.outcome(seconds))
                    deadline += dialogue.seconds_waited
                except Stopped as reason:
                    outcomes.setdefault(number, Outcome(error=f"Your code was stopped: {reason}."))
                    stopped.add(number)
                    break
                if time.monotonic() > deadline:
                    break
    abandoned = Outcome(error="This was not run: the notebook had used up its time, or crashed too often.")
    return [outcomes.get(number, abandoned) for number in range(len(script.steps))]
