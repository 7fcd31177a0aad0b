"""Streams: overlapping copies with kernels, and ordering them with events."""

from collections.abc import Callable

import numpy as np

from warplab.exercises.spec.exercise import FLOAT32_STEP, Exercise, KernelExercise, Level, NumberExercise, Speed
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import Expected

LESSON = "01_execution_model/08_streams"

_CUTTING_HINT = (
    "look at warplab.profile(..., transfers=True). Does one piece travel in while another travels out? A row named "
    "`default` is a call that lacks its stream. A host array among a kernel's arguments is copied both ways. With few "
    "pieces, the first copy in and the last copy out are long; with many, the launches add up."
)
_WAITING_HINT = (
    "look at warplab.profile(..., transfers=True). Let a kernel wait only for the copy that it needs, and let the "
    "host wait only once, at the end."
)


def _softened(samples: np.ndarray) -> Expected:
    return samples / np.sqrt(1 + samples**2), np.asarray(8 * FLOAT32_STEP)


def _emphasised(samples: np.ndarray) -> Expected:
    echo = 0.5 * np.append(0, samples[:-1])
    return samples - echo, 2 * FLOAT32_STEP * (abs(samples) + abs(echo))


def _pipeline(name: str, expected: Callable[[np.ndarray], Expected], speed: Speed) -> KernelExercise:
    return KernelExercise(
        name,
        LESSON,
        shapes=lambda n: {"samples": (n,), "out": (n,)},
        inputs=normal_inputs,
        expected=expected,
        cases=((1,), (5,), (100,), (4099,)),
        grading_cases=((9,), (70_001,)),
        speed=speed,
        homes={"samples": "pinned", "out": "pinned"},
        instructions_per_thread=2**18,
        warp_instructions=2**24,
    )


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "pipeline_microseconds",
        LESSON,
        answer=300,
        explanation="The kernels take 240 µs. They wait 40 for the first piece, and the last takes 20 to leave.",
        hint="Which of the three engines has the most work? What must happen before it starts, and after it ends?",
        near_misses={
            480: "That is the time with no overlap at all.",
            240: "That is the kernels alone. What do they wait for at the start, and what is left when they end?",
            120: "That is one piece's journey. The four kernels cannot run at once.",
            280: "The last piece's result must still travel out.",
            260: "The first kernel cannot start until its piece has arrived.",
        },
    ),
    _pipeline(
        "softened",
        _softened,
        Speed(
            (262_144,),
            correct_score=0,
            levels=(
                Level("silver", "pipeline.softened", 1.5, 0.5, _CUTTING_HINT),
                Level("gold", "pipeline.softened", 1.2, 1.0, _CUTTING_HINT),
            ),
        ),
    ),
    _pipeline(
        "emphasised",
        _emphasised,
        Speed((262_144,), correct_score=0.4, levels=(Level("gold", "pipeline.emphasised", 1.2, 1.0, _WAITING_HINT),)),
    ),
)
