"""What the shim says of the host's own code: that it has faulted, or is busy."""

import functools
import signal
import time
from dataclasses import dataclass, field

from warplab.driver.calls import called_from
from warplab.driver.virtual.machine import VirtualMachine
from warplab.frontends.cudart import mistakes
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import call
from warplab.frontends.cudart.values import Ref
from warplab.runtime.errors import KernelError

HOST_SECONDS = 60.0
_TICK, _NOTICE_SECONDS = 0.25, 15  # the first is the shim's, in the processor's time
_STILL_TICKS, _STILL_STATES = 16, 4


@dataclass
class Patience:
    seconds: float = HOST_SECONDS  # that the host may compute between two calls
    calls: int = -1
    since: float = 0.0
    states: list[int] = field(default_factory=list)


@call("warplabFault", needs_context=False)
def fault(runtime: Runtime, number: int, address: int, instruction: Ref, registers: Ref) -> int:
    """An x86 does not say which address it was, if that has more than 48 bits. Then one of the `registers` holds it."""
    address = next(filter(runtime.allocations.near, registers.all(16) if registers else ()), address)
    site, allocation = runtime.sites.of(runtime.message.frames, instruction), runtime.allocations.near(address)
    with called_from(lambda: site):
        if not (number == signal.SIGSEGV and allocation and runtime.host.let_through(allocation, address)):
            raise KernelError([mistakes.crash(number, site, address, allocation)])
    if isinstance(machine := runtime.driver.backend, VirtualMachine):
        machine.report_the_hosts_races()
    return True


@call("warplabTick", needs_context=False)
def tick(runtime: Runtime, state: int, instruction: Ref) -> None:
    patience = runtime.state(Patience)
    if patience.calls != runtime.calls:
        patience.calls, patience.since, patience.states = runtime.calls, time.monotonic(), []
    patience.states.append(state)
    latest = patience.states[-_STILL_TICKS:]
    stands_still = len(latest) == _STILL_TICKS and all(latest) and len(set(latest)) <= _STILL_STATES
    seconds = min(len(patience.states) * _TICK, time.monotonic() - patience.since)  # threads tick faster than the clock
    find_site = functools.partial(runtime.sites.of, runtime.message.frames, instruction)
    if stands_still or seconds > patience.seconds:
        raise KernelError([mistakes.endless(find_site(), None if stands_still else patience.seconds)])
    if len(patience.states) * _TICK == _NOTICE_SECONDS:
        place = find_site().step("").place
        runtime.note(f"The host's own code is still at work{f', at {place}' * bool(place)}. An interrupt stops it.")
