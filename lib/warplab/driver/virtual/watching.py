"""Holds each piece of work against all that it is not ordered with."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from warplab.driver.commands import Location, Run
from warplab.driver.virtual import mistakes
from warplab.driver.virtual.accesses import Access, AccessLog
from warplab.driver.virtual.order import Moment, Order, Work
from warplab.driver.virtual.page_guard import MakeGuard
from warplab.driver.virtual.pinned import PinnedMemory
from warplab.findings.byte_sets import ByteSet
from warplab.findings.finding import Finding
from warplab.findings.footprint import Touch
from warplab.gpu.memory import Memory


class Watcher:
    def __init__(self, memory: Memory, order: Order, guard: MakeGuard | None) -> None:
        self._memory, self._order = memory, order
        self.log = AccessLog()
        self.pinned = PinnedMemory(self.log, guard)
        self.peers: set[tuple[int, int]] = set()  # each GPU with one whose memory its kernels may use

    def _access(self, origin: Location, touch: Touch, work: Work) -> Access | None:
        """The touch counts from `origin`. No GPU is at pageable memory once the call has returned."""
        if not isinstance(origin, np.ndarray):
            if (allocation := self._memory.find(origin)) is None:
                return None
            offset = origin - allocation.start
            if allocation.gpu is not None:
                return Access(allocation.start, replace(touch, bytes=touch.bytes.moved(offset)), work)
            origin = allocation.data[offset:]
        if place := self.pinned.find(origin):
            array = touch.array if touch.step else "a pinned host array"
            return Access(place[0], replace(touch, bytes=touch.bytes.moved(place[1]), array=array), work)
        return None

    def races_of(self, work: Work, touches: Iterable[tuple[Location, Touch]]) -> list[Finding]:
        """It also remembers the work, until the host has waited for it."""
        accesses = [access for origin, touch in touches if (access := self._access(origin, touch, work))]
        races = [(earlier, later, shared) for later in accesses for earlier, shared in self.log.races(later)]
        for access in accesses:
            self.log.add(access)
        self.pinned.guard(accesses)
        return mistakes.between_streams(races)

    def races_of_transfer(
        self, work: Work, size: int, target: Location, source: Location | None = None
    ) -> list[Finding]:
        whole = ByteSet.of(0, size)
        touches = [(target, Touch("writes", whole, "a device array"))]
        touches += [] if source is None else [(source, Touch("reads", whole, "a device array"))]
        return self.races_of(work, touches if size else ())

    def on_other_gpus(
        self, run: Run, touches: Sequence[tuple[int, Touch]]
    ) -> tuple[list[Finding], Counter[tuple[int, int]]]:
        """The kernel's mistakes, and the bytes that it moves by target and source."""
        gpu, found, moved = run.stream.gpu, dict[int, Finding](), Counter[tuple[int, int]]()
        for start, touch in touches:
            if (allocation := self._memory.find(start)) and (home := allocation.gpu) is not None and home != gpu:
                moved[(home, gpu) if touch.writes else (gpu, home)] += touch.bytes.size
                if (gpu, home) not in self.peers:
                    found.setdefault(start, mistakes.on_another_gpu(run.launch.code.name, run.site, touch, gpu, home))
        return list(found.values()), moved

    def host_waits_until(self, moment: Moment) -> None:
        self._order.host_waits_until(moment)
        if moment.seen:
            self.pinned.guard_anew(self.log.settle(self._order.is_settled))
