"""The modelled clock behind streams and events.

Work in one stream runs in order. Streams overlap, as far as there is one engine for kernels and one
for copies each way. The default stream waits for all others, and they for it. The host takes no time.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

Engine = Literal["kernel", "to_device", "to_host"]
_DEFAULT_STREAMS = (0, 1)  # the null handle, and CU_STREAM_LEGACY


class Timeline:
    def __init__(self) -> None:
        self._floor = 0.0  # nothing new starts before this
        self._streams: dict[int, float] = defaultdict(float)
        self._engines: dict[Engine, float] = defaultdict(float)

    def now(self, stream: int) -> float:
        """When all that has been put in the stream is done."""
        if stream in _DEFAULT_STREAMS:
            self.synchronize()
        return max(self._floor, self._streams[stream])

    def add(self, stream: int, engine: Engine, seconds: float) -> None:
        self._engines[engine] = self._streams[stream] = max(self.now(stream), self._engines[engine]) + seconds
        if stream in _DEFAULT_STREAMS:
            self.synchronize()

    def seconds_of(self, call: Callable[[], object]) -> float:
        start = self.now(0)
        call()
        return self.now(0) - start

    def wait(self, stream: int, moment: float) -> None:
        self._streams[stream] = max(self.now(stream), moment)

    def synchronize(self, moment: float | None = None) -> None:
        """The host waits until `moment`, or for everything."""
        if moment is None:
            moment = max(self._streams.values(), default=0.0)
            self._streams.clear()
        self._floor = max(self._floor, moment)
