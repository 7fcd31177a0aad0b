"""`warplab.profile`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from warplab.exercises.recording import StandIn, recording
from warplab.exercises.replay import Replay
from warplab.findings.finding import digest
from warplab.frontends.selection import current_device
from warplab.gpu.devices import Device, device_named
from warplab.runtime.launcher import Allowance
from warplab.runtime.report import LaunchReport, format_seconds
from warplab.views import markup

_LAUNCHES_SHOWN = 20
_HEADER = (
    "kernel",
    "blocks",
    "block size",
    "load requests",
    "sectors loaded",
    "shared requests",
    "modelled time",
    "limited by",
)


def _row(launch: LaunchReport) -> list[str]:
    counters, geometry = launch.counters, launch.geometry
    counts = geometry.blocks, geometry.threads, counters.global_load_requests, counters.global_load_sectors
    return [
        launch.kernel,
        *(f"{count:,}" for count in (*counts, counters.shared_requests)),
        format_seconds(launch.seconds),
        launch.bound,
    ]


class Profile:
    def __init__(self, device: Device, launches: list[LaunchReport]) -> None:
        self._device, self._launches = device, launches

    def to_pandas(self) -> Any:
        """One row per launch, with its counters, its modelled `seconds` and the kinds of its `findings`."""
        import pandas

        return pandas.DataFrame(
            {
                "kernel": launch.kernel,
                "grid": launch.geometry.grid,
                "block": launch.geometry.block,
                "seconds": launch.seconds,
                "bound": launch.bound,
                "occupancy": launch.occupancy,
                **dataclasses.asdict(launch.counters),
                "findings": [finding.kind for finding in launch.findings],
            }
            for launch in self._launches
        )

    def _parts(self) -> tuple[str, list[list[str]], list[str]]:
        count, errors = len(self._launches), any(launch.errors for launch in self._launches)
        heading = f"{count:,} launch{'es' * (count != 1)} on a virtual {self._device.title}"
        heading += ", with errors" if errors else ""
        heading += f" (the first {_LAUNCHES_SHOWN} are shown)" if count > _LAUNCHES_SHOWN else ""
        messages = digest(finding for launch in self._launches for finding in launch.findings)
        return heading, [_row(launch) for launch in self._launches[:_LAUNCHES_SHOWN]], messages

    def __repr__(self) -> str:
        heading, rows, messages = self._parts()
        lines = ["  " + ", ".join(f"{name} {cell}" for name, cell in zip(_HEADER, row, strict=True)) for row in rows]
        return "\n\n".join(["\n".join([heading, *lines]), *messages])

    def _repr_html_(self) -> str:
        heading, rows, messages = self._parts()
        colour = markup.ORANGE if any(launch.errors for launch in self._launches) else markup.BLUE
        return markup.card(colour, heading, markup.table(_HEADER, rows), *map(markup.message, messages))


def _host_copy(value: Any) -> np.ndarray | None:
    if hasattr(value, "copy_to_host"):
        value = value.copy_to_host()
    if not isinstance(value, np.ndarray):
        return None
    return value if value.flags.forc else np.ascontiguousarray(value)


def profile(function: Callable[..., Any], *args: Any, device: str | None = None) -> Profile:
    """Runs a host function on a virtual GPU, on copies of its arrays, and shows what each launch did.

    Arrays may be NumPy's or on the device; the function gets device arrays. Mistakes are shown, not raised.
    """
    chosen = device_named(device) if device else current_device()
    copies = {id(value): copy for value in args if (copy := _host_copy(value)) is not None}
    stand_ins = {
        key: StandIn(copy.shape, copy.dtype, "C" if copy.flags.c_contiguous else "F") for key, copy in copies.items()
    }
    with recording(chosen, allow_library=True) as current:
        plan = current.plan(function, [stand_ins.get(id(value), value) for value in args])
    replay = Replay(chosen, Allowance())
    for copy in copies.values():
        replay.add_array(copy)
    replay.run(plan.steps, current.recorder.codes)
    print(*(launch.printed for launch in replay.launches), sep="", end="")
    return Profile(chosen, replay.launches)
