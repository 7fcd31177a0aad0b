"""Tries an answer on one set of shapes."""

from collections.abc import Callable, Sequence

import numpy as np

from warplab.exercises import plan
from warplab.exercises.differences import describe_difference
from warplab.exercises.exercise import Arrays, KernelExercise, Sizes
from warplab.exercises.inputs import seeded
from warplab.exercises.plan import BadSubmission, Plan, Submission
from warplab.exercises.replay import Replay
from warplab.exercises.rules import Trial, no_host_values
from warplab.exercises.verdict import Failed, enforce
from warplab.findings.finding import digest
from warplab.gpu.devices import device_named
from warplab.gpu.launch import Code
from warplab.gpu.loading.program import link
from warplab.gpu.memory import BadAddress, OutOfMemory
from warplab.ptx.errors import PtxError, UnsupportedPtx
from warplab.runtime.launcher import Allowance, TooMuchWork
from warplab.runtime.limits import LaunchError

MEMORY_BYTES = 2**29

_PRINTED_LINES_SHOWN = 10
_TF32_ERROR = 2**-7  # of the largest result: a few times what two factors lose, for sums that cancel
_COMPILERS_OWN_BYTES = 2**11  # a module's variables hold this much unasked: math tables, texts to print


def describe_case(exercise: KernelExercise, sizes: Sizes) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in exercise.shapes(*sizes).items())


def arguments(exercise: KernelExercise, sizes: Sizes, secret: str) -> Arrays:
    """The inputs, which follow from the secret, and then an output of zeros."""
    shapes = exercise.shapes(*sizes)
    *input_shapes, output_shape = shapes.values()
    arrays = [*exercise.inputs(seeded(secret, exercise.name, sizes), *input_shapes), np.zeros(output_shape, bool)]
    if (made := [np.shape(array) for array in arrays]) != list(map(tuple, shapes.values())):
        raise ValueError(f"`inputs` of {exercise.name} must give arrays of the shapes {input_shapes}, not {made[:-1]}.")
    return [np.asarray(array, exercise.dtype(name), order="C") for name, array in zip(shapes, arrays, strict=True)]


def expectation(exercise: KernelExercise, inputs: Arrays, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    result = exercise.expected(*(array.astype(np.float64 if array.dtype.kind == "f" else np.int64) for array in inputs))
    values, tolerance = map(np.asarray, result if isinstance(result, tuple) else (result, 0))
    if values.size == output.size == 1:
        values, tolerance = values.reshape(output.shape), tolerance.reshape(())
    if values.shape != output.shape:
        raise ValueError(f"`expected` of {exercise.name} must give the shape {output.shape}, not {values.shape}.")
    return values, tolerance


def right_results(exercise: KernelExercise, arrays: Arrays) -> Callable[[Arrays], bool]:
    """A test of what a run has made of these arguments."""
    expected, tolerance = expectation(exercise, arrays[:-1], arrays[-1])
    return lambda results: (
        not describe_difference("", results[-1], np.zeros(expected.shape, bool), expected, tolerance, True)
    )


def _run(replay: Replay, steps: Sequence[plan.Step], codes: Sequence[Code]) -> None:
    try:
        replay.run(steps, codes)
    except UnsupportedPtx as error:
        raise Failed(str(error), outcome="unsupported") from None
    except (PtxError, LaunchError, OutOfMemory, BadAddress, TooMuchWork) as error:
        raise Failed(str(error), too_slow=isinstance(error, TooMuchWork)) from None
    if errors := [finding for launch in replay.launches for finding in launch.errors]:
        kinds = {finding.kind for finding in errors}
        raise Failed(*digest(replay.findings), findings=kinds, too_slow=kinds == {"runaway"})


def _blank(recorded: Plan, submission: Submission, replay: Replay) -> str | None:
    """Says where the lesson's blank remains, if a kernel did nothing at all. C++ has no NotImplementedError."""
    runs = (step for step in recorded.steps if isinstance(step, plan.Run))
    for run, launch in zip(runs, replay.launches, strict=False):
        if launch.counters.warp_instructions <= launch.geometry.blocks * launch.geometry.warps and not launch.errors:
            if submission.codes[run.code].language == "cuda_c":
                return f"The kernel {launch.kernel} does nothing yet. Write its body."
            if submission.placeholder:
                return submission.placeholder
    return None


def _trial(recorded: Plan, submission: Submission, replay: Replay) -> Trial:
    steps = recorded.steps
    runs = [step for step in steps if isinstance(step, plan.Run)]
    modules = {step.module: submission.codes[step.code].ptx for step in runs}
    sizes = [
        sum(variable.size for variable in link(ptx).variables.values() if variable.space in ("global", "const"))
        for ptx in modules.values()
    ]
    in_modules = sum(size for size in sizes if size > _COMPILERS_OWN_BYTES)
    return Trial(
        recorded.sizes,
        replay.launches,
        [submission.codes[step.code] for step in runs],
        scratch_bytes=in_modules + sum(step.size for step in steps if isinstance(step, plan.Allocate)),
        host_bytes=in_modules + sum(len(step.data) for step in steps if isinstance(step, plan.Write)),
    )


def _tf32_rounding(replay: Replay, actual: np.ndarray, expected: np.ndarray, tolerance: np.ndarray) -> list[str]:
    """Says so, if that would account for all of the difference."""
    codes = [launch.analysis.code for launch in replay.launches if launch.analysis]
    rounding = [code for code in codes if any(".tf32.tf32" in text for text in code.ptx)]
    if not rounding or not (abs(actual - expected) <= tolerance + _TF32_ERROR * abs(expected).max()).all():
        return []
    remedy = "read about input_precision, in help(tl.dot)." if rounding[0].hides_threads else "use fma."
    return [
        f"This looks like TF32 rounding alone, not like a mistake in the indices. {rounding[0].name} multiplies "
        "float32 values on tensor cores, which keep only 10 of the 23 bits of each. This task asks for more."
        f"\nTry: {remedy}"
    ]


def _check_results(
    exercise: KernelExercise, sizes: Sizes, replay: Replay, arrays: Arrays, placeholder: str, hides_values: bool
) -> None:
    (*names, output_name), (*inputs, output) = exercise.shapes(*sizes), arrays
    unwritten = replay.unwritten(len(inputs), output)
    if unwritten.all() and placeholder:
        raise Failed(placeholder, outcome="not attempted")
    for buffer, (name, array) in enumerate(zip(names, inputs, strict=True)):
        if replay.values(buffer, array).tobytes() != array.tobytes():
            raise Failed(
                f"Your function changed its input `{name}`. It may write only `{output_name}` and scratch arrays."
            )
    if not replay.launches:
        raise Failed(f"Your function launched no kernel, so `{output_name}` was never computed.")
    if unwritten.all():
        raise Failed(
            f"Nothing was written to `{output_name}`.\nTry: assign to its elements, as in `{output_name}[i] = ...`. "
            f"A bare `{output_name} = ...` only gives the name to something else."
        )
    actual = replay.values(len(inputs), output)
    expected, tolerance = expectation(exercise, inputs, output)
    if problem := describe_difference(output_name, actual, unwritten, expected, tolerance, hides_values):
        printed = "".join(launch.printed for launch in replay.launches).splitlines()[:_PRINTED_LINES_SHOWN]
        shown = ["\n  ".join(["Your kernel printed:", *printed])[:2000]] if printed and not hides_values else []
        raise Failed(problem, *_tf32_rounding(replay, actual, expected, tolerance), *digest(replay.findings), *shown)


def try_case(exercise: KernelExercise, sizes: Sizes, submission: Submission, secret: str, hides_values: bool) -> Replay:
    """Raises Failed, with the reasons, unless the answer is right and keeps the exercise's rules."""
    recorded = next((item for item in submission.plans if item.sizes == sizes), None)
    if recorded is None:
        raise BadSubmission(f"it has no plan for {describe_case(exercise, sizes)}")
    if recorded.failure:
        raise Failed.because(recorded.failure)
    *inputs, output = arrays = arguments(exercise, sizes, secret)
    allowance = Allowance(exercise.instructions_per_thread, exercise.warp_instructions)
    replay = Replay(device_named(exercise.device), allowance, capacity=MEMORY_BYTES)
    for array in inputs:
        replay.add_array(array)
    replay.add_array(output, is_set=False)
    try:
        _run(replay, recorded.steps, submission.codes)
        _check_results(exercise, sizes, replay, arrays, submission.placeholder, hides_values)
    except Failed:
        if blank := _blank(recorded, submission, replay):
            raise Failed(blank, outcome="not attempted") from None
        raise
    # With no secret inputs, the host could work the whole output out.
    if rules := (*exercise.rules, *(() if inputs else (no_host_values,))):
        enforce(rules, _trial(recorded, submission, replay))
    return replay
