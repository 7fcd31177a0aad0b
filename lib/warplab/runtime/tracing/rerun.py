"""A launch that is ready to run once more, whole or one block of it."""

from collections.abc import Iterator

import numpy as np

from warplab.findings.scene import Scene
from warplab.forecast import Forecast
from warplab.gpu.core import layout
from warplab.gpu.execution import Burst, Settings
from warplab.gpu.launch import Launch
from warplab.gpu.loading.program import atomics_among, load_program
from warplab.gpu.memory import Memory
from warplab.gpu.variables import Variables
from warplab.perf.analysis import Analysis
from warplab.runtime.launcher import start_scene, with_clusters

MAX_WORK = 2**24  # warp instructions: a few seconds' worth


def lanes_of(masks: np.ndarray) -> np.ndarray:
    """A row of 32 flags for each mask."""
    return np.unpackbits(masks.astype("<u4").view(np.uint8), bitorder="little").reshape(-1, 32).view(bool)


class Rerun:
    def __init__(self, launch: Launch, scene: Scene, block: int | None) -> None:
        self.launch, self.scene, self.execution, self.block = launch, scene, scene.execution, block
        self.cut_short = False

    def _block_is_over(self) -> bool:
        blocks = (slot.block for slot in self.execution.slots)
        return not any(block["index"] == self.block and block["state"] != layout.VACANT for block in blocks)

    def bursts(self) -> Iterator[Burst]:
        """Ends early, and notes it, once that has taken too much work. A block's own start is always reached."""
        execution, alone = self.execution, self.execution.settings.first_block == self.block
        wanted = execution.geometry.blocks if self.block is None else 1 if alone else self.block + 1
        forecast, start = Forecast(self.launch.code.name, wanted), 0 if alone or self.block is None else None
        for count, burst in enumerate(execution.run()):
            yield burst
            forecast.update(execution.blocks_done, 0)
            if start is None:
                if not (burst.events["block"] == self.block).any():
                    continue
                start = execution.work_done
            if execution.settings.events_per_burst == 1 and count % 64:
                continue  # the tests below cost more than such a burst
            if self.block is not None and self._block_is_over():
                return
            if execution.work_done - start > MAX_WORK:
                self.cut_short = execution.blocks_done < wanted
                return

    def events(self, *kinds: int) -> Iterator[np.ndarray]:
        for burst in self.bursts():
            events = burst.of_kind(*kinds)
            yield events if self.block is None else events[events["block"] == self.block]


def rerun(
    analysis: Analysis,
    launch: Launch,
    memory: Memory,
    variables: Variables,
    block: int | None,
    is_estimate: bool,
    every_op: bool,
    every_event: bool,
) -> Rerun:
    """`analysis` is of the launch's first run, and memory must be as it was before that."""
    program, device = load_program(launch.code.ptx, launch.code.entry), analysis.device
    launch, waits = with_clusters(launch, program), program.cooperative or program.polls
    has_atomics = bool(atomics_among(program.ops).any())
    # Blocks learn of each other only through atomics. Without any, one block does the same alone as in its turn.
    in_turn = waits or (not is_estimate and has_atomics)
    settings = Settings(
        analysis.occupancy.blocks_per_sm * device.sm_count,
        first_block=0 if block is None or in_turn else block,
        traced_block=block if every_op and block is not None else -1,
        events_per_burst=1 if every_event else Settings.events_per_burst,
    )
    scene = start_scene(launch, program, device, memory, variables, settings)
    if block is not None and not waits:
        scene.execution.stop_after(block + 1 if in_turn else 1)
    return Rerun(launch, scene, block)
