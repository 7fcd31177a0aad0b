"""Data and model parallelism."""

from typing import Any

import numpy as np

from warplab.exercises.catalog._values import as_tuples
from warplab.exercises.spec.exercise import Exercise, FunctionExercise, KernelExercise, Level, NumberExercise, Speed
from warplab.exercises.spec.inputs import normal_inputs
from warplab.exercises.spec.tolerances import summed

LESSON = "05_frameworks/04_many_devices"

_HOMES = {f"{name}{gpu}": gpu for name in ("x", "out") for gpu in range(4)}
_LINKS_HINT = (
    "look at the timeline: in every round, all four GPUs should be sending a quarter of an array. If they take turns, "
    "either a copy is in a default stream, which holds up both GPUs, or a stream waits for a piece before it has "
    "sent its own."
)
_SPLITS = {"up/kernel": (None, "model"), "up/bias": ("model",), "down/kernel": ("model", None), "down/bias": (None,)}
_WHY_NOT = {
    "up/kernel": "Which axis can be split so that each device has finished values to apply relu to?",
    "up/bias": "Each device needs the biases of its own hidden units, and no others.",
    "down/kernel": "Each device holds only its own hidden units. Which part of this matrix do they multiply?",
    "down/bias": "It is added once, after the partial results are summed, and every device ends with the whole output.",
}


def _is_a_ring(messages: Any, random: np.random.Generator, devices: int) -> str | None:
    gradients = random.integers(1, 10**6, (devices, devices, 2))  # by device and piece
    held, messages = gradients.copy(), as_tuples(messages)
    if not isinstance(messages, tuple) or len(messages) != 2 * (devices - 1):
        return f"With {devices} devices, your function must return a list of {2 * (devices - 1)} rounds."
    for number, pieces in enumerate(messages):
        if not (
            isinstance(pieces, tuple)
            and len(pieces) == devices
            and all(type(n) is int and 0 <= n < devices for n in pieces)
        ):
            return f"Round {number} must name a piece for each device, from 0 to {devices - 1}."
        sent = [held[device, piece].copy() for device, piece in enumerate(pieces)]
        for device, piece in enumerate(pieces):
            held[(device + 1) % devices, piece] *= number < devices - 1
            held[(device + 1) % devices, piece] += sent[device]
        if number == devices - 2 and not (held == gradients.sum(0)).all(2).any(0).all():
            return (
                "After the rounds that add, some piece is complete on no device.\nTry: pass on what you just received."
            )
    if (held == gradients.sum(0)).all():
        return None
    return (
        "Each piece was completed, but did not reach every device.\nTry: which complete piece does a device start with?"
    )


def _splits_the_hidden_layer(layout: Any, _: np.random.Generator) -> str | None:
    if not isinstance(layout, dict) or set(layout) != set(_SPLITS):
        return f"Your function must return a dict with the keys {', '.join(_SPLITS)}."
    if any(not isinstance(axes, tuple) for axes in layout.values()):
        return 'Each layout must be a tuple. One with a single entry needs a comma: ("model",).'
    wrong = next((name for name, axes in _SPLITS.items() if layout[name] != axes), None)
    return wrong and f"Look again at {wrong}. {_WHY_NOT[wrong]}"


EXERCISES: tuple[Exercise, ...] = (
    NumberExercise(
        "all_reduce_bytes",
        LESSON,
        answer=4 * (64 * 256 + 256 + 256 * 16 + 16),
        explanation="There is one gradient for each of the 20,752 weights, at 4 bytes each, whatever the batch.",
        hint="A gradient has the shape of its weight. Count both kernels and both biases.",
        near_misses={
            20_752: "That is the number of weights. Give it in bytes.",
            81_920: "The biases have gradients too.",
            8 * 83_008: "That is all eight devices' together.",
        },
    ),
    FunctionExercise(
        "ring",
        LESSON,
        calls=lambda grading: [(devices,) for devices in (2, 3, 4, 8, *[5, 7] * grading)],
        verify=_is_a_ring,
        explanation="Each device sent 2 × (devices - 1) pieces, which is always less than twice its gradient.",
    ),
    KernelExercise(
        "all_reduce",
        LESSON,
        shapes=lambda n: dict.fromkeys(_HOMES, (n,)),
        inputs=normal_inputs,
        expected=lambda *gradients: {f"out{gpu}": summed(np.stack(gradients), axis=0) for gpu in range(4)},
        cases=((4,), (5,), (7,), (1030,)),
        grading_cases=((9,), (20_001,)),
        outputs=4,
        homes=_HOMES,
        speed=Speed(
            (262_144,),
            correct_score=0.4,
            levels=(
                Level("silver", "all_reduce.ring", 2.3, 0.7, _LINKS_HINT),
                Level("gold", "all_reduce.ring", 1.3, 1.0, _LINKS_HINT),
            ),
        ),
        instructions_per_thread=2**18,
        warp_instructions=2**24,
    ),
    FunctionExercise(
        "model_layout",
        LESSON,
        calls=lambda grading: [()],
        verify=_splits_the_hidden_layer,
        explanation="Columns first, and then rows: the hidden layer never leaves its device. Megatron-LM splits a "
        "transformer's layers in this way.",
    ),
)
