"""What few launches need is not remembered. It is found out by running blocks again, on arrays as they were."""

from collections.abc import Iterator

import numpy as np

from warplab.forecast import Forecast
from warplab.gpu.core.native import copy_of
from warplab.gpu.execution import Burst, Execution


def can_run_again(execution: Execution) -> bool:
    """Whether each block ends before the next starts, and hands on nothing but the contents of arrays."""
    program = execution.program
    return not (program.polls or program.cooperative or program.uses_heap or execution.is_pipelined)


def copied_bytes(execution: Execution) -> int:
    """As far as can be told, since only an array that is written is copied."""
    return int(execution.regions["size"][execution.regions["is_written"] != 0].sum())


def seek_gap(execution: Execution, least_block: int = 1) -> bool:
    """Whether this burst has ended between two blocks, with `least_block` or more done. If not, a later one will."""
    execution.pause_before = max(execution.blocks_done + (not execution.is_between_blocks), least_block)
    return execution.pause_before == execution.blocks_done < execution.geometry.blocks


class SecondRun:
    """Made in a gap between blocks. From then on, the launch copies each array before it first writes to it."""

    def __init__(self, execution: Execution) -> None:
        self._execution, self.first_block = execution, execution.blocks_done
        execution.make_spares()
        self._spares = execution.regions["spare"].copy()

    def bursts(self, end: int) -> Iterator[Burst]:
        """Of the blocks before `end`, and only once."""
        regions, blocks = copy_of(self._execution.regions), end - self.first_block
        is_copied = regions["spare"] != self._spares
        regions["data"], regions["map"] = np.where(is_copied, self._spares, regions["data"]), 0
        again = self._execution.rehearsal_from(self.first_block, regions)
        again.stop_after(blocks)
        again.spare_shared_reads(may_race=False)
        forecast = Forecast("Checking for races", blocks)
        for burst in again.run() if blocks else ():
            yield burst
            forecast.update(again.blocks_done, 0)
        self._execution.drop_copies()
