"""The backend that runs nothing, and writes a plan."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn, cast, get_args

import numpy as np
from msgspec.structs import replace

from warplab.driver import commands
from warplab.driver.backend import handles
from warplab.driver.calls import calling_site
from warplab.driver.commands import Stream
from warplab.driver.words import words_at
from warplab.exercises.plans import plan
from warplab.exercises.plans.dry_run import DryRun
from warplab.findings.finding import Finding
from warplab.gpu.core.native import address_of
from warplab.gpu.devices import Device
from warplab.gpu.launch import ArrayInfo, Code, Pointer
from warplab.gpu.loading.program import link
from warplab.runtime.errors import Explained, KernelError
from warplab.runtime.limits import check_geometry
from warplab.runtime.report import LaunchReport
from warplab.runtime.user_code import calling_step

MAX_CONSTANT_BYTES = 4 * 2**20  # copied from the host, in one call

# No GPU, real or virtual, has addresses up here, and no two recordings share any. So an array from
# anywhere else is recognised.
_FIRST_ADDRESS, _WINDOW_BITS = 0x7FF3 << 48, 36  # the high half of such an address is no usual float or int
_windows = itertools.count(_FIRST_ADDRESS >> _WINDOW_BITS)


class Refusal(Explained):
    """The function did something that a plan cannot hold. That is not the same as a wrong result."""


class Unanswered(Refusal):
    """A read got no answer. The steps before it may show why."""


@dataclass
class Reads:
    """What one call may copy to the host, and who knows the values."""

    ask: plan.Ask
    sizes: tuple[int, ...]
    limit: int  # bytes in all
    at_once: int = plan.MAX_READ_BYTES
    used: int = 0
    steps_told: int = 0


def _advice_to_keep(findings: Sequence[Finding]) -> Iterator[plan.Advice]:
    for item in findings:
        if item.kind in get_args(plan.AdviceKind):
            line, source = item.steps[0].line, item.steps[0].source[: plan.MAX_MESSAGE]
            yield plan.Advice(cast(plan.AdviceKind, item.kind), item.title, line, source, item.explanation, item.remedy)


class Recorder:
    def __init__(self, device: Device, count: int) -> None:
        self.device, self.count = device, count
        self.codes: list[Code] = []
        self.copies_host_memory = False  # for a profile; a judged plan may not depend on what the host holds
        self._dry_run: DryRun | None = None
        self._codes_told = 0
        self.begin()

    def begin(self, reads: Reads | None = None) -> None:
        self.steps: list[plan.Step] = []
        self._reads = reads
        self.refusal: Refusal | None = None  # kept, in case the function catches it
        self._buffers: dict[int, int] = {}
        self._sizes: dict[int, int] = {}  # by buffer
        self._copies: dict[tuple[int, int], tuple[int, bytes]] = {}  # of host memory: the address, and what it held
        self._modules: dict[int, int] = {}
        self._host_arrays: dict[int, np.ndarray] = {}  # those among the function's arguments, by buffer
        self._streams: dict[Stream, int] = {}
        self._events: dict[int, int] = {}
        self._constant_bytes = 0

    def end(self) -> None:
        """Numba's contexts keep the recorder in a cycle, which should not keep the arrays behind its reads too."""
        self._reads = None

    def object_to(self, what: str, remedy: str, kind: type[Refusal] = Refusal) -> Refusal:
        step = own if (own := calling_site().step("")).is_in_c_file else calling_step("")
        place = f"\n  line {step.line}  {step.source}" if step.line else ""
        self.refusal = self.refusal or kind(f"{what}{place}\nTry: {remedy}")
        return self.refusal

    def refuse(self, what: str, remedy: str) -> NoReturn:
        raise self.object_to(what, remedy)

    def _add(self, step: plan.Step) -> None:
        if self._dry_run:
            self._dry_run.add(step)
            return
        if len(self.steps) >= plan.MAX_STEPS:
            what = f"Your function makes more than {plan.MAX_STEPS:,} launches, copies, waits and allocations."
            self.refuse(what, "do the loop inside a kernel, or across its threads.")
        self.steps.append(step)

    def new_buffer(self, size: int) -> int:
        window = next(_windows)
        self._buffers[window] = len(self._buffers)
        self._sizes[self._buffers[window]] = size
        return (window << _WINDOW_BITS) + 2 ** (_WINDOW_BITS - 1)

    def new_host_buffer(self, memory: np.ndarray) -> None:
        self._host_arrays[len(self._buffers)] = memory
        self.new_buffer(memory.size)

    def _host_place(self, memory: np.ndarray) -> plan.Place | None:
        """None unless it lies in one of the function's arguments."""
        for buffer, array in self._host_arrays.items():
            if 0 <= (offset := address_of(memory) - address_of(array)) <= array.size - memory.size:
                return plan.Place(buffer, offset)
        return None

    def _place(self, address: int, array: ArrayInfo | None = None) -> plan.Place:
        window, offset = divmod(address, 2**_WINDOW_BITS)
        if window not in self._buffers:
            self.refuse(
                "Your function uses a device array that was made outside it, or in an earlier call.",
                "use only its arguments, and make any scratch array inside it with cuda.device_array.",
            )
        return plan.Place(self._buffers[window], offset - 2 ** (_WINDOW_BITS - 1), array)

    def _numbers(self, code: Code, module: int) -> tuple[int, int]:
        if code not in self.codes:
            self.codes.append(code)
        return self.codes.index(code), self._modules.setdefault(module, len(self._modules))

    def allocate(self, size: int, gpu: int) -> int:
        self._add(plan.Allocate(size, gpu))
        return self.new_buffer(size)

    def free(self, address: int) -> None:
        is_copy = any(address == copy for copy, _ in self._copies.values())  # a later launch may want it again
        if address >> _WINDOW_BITS in self._buffers and len(self.steps) < plan.MAX_STEPS and not is_copy:
            self._add(plan.Free(self._buffers[address >> _WINDOW_BITS]))

    def free_and_total_bytes(self, gpu: int) -> tuple[int, int]:
        return self.device.memory_bytes, self.device.memory_bytes

    def pin(self, memory: np.ndarray, owns_its_pages: bool) -> None:
        """What the function copies from memory of its own enters the plan as data, and is played as pageable."""

    def unpin(self, memory: np.ndarray) -> None:
        """See `pin`."""

    def map(self, memory: np.ndarray) -> int:
        if not self.copies_host_memory:
            what = "Your function shares memory between the host and the GPU, as a torch tensor on the CPU does."
            self.refuse(what, "make scratch arrays with cuda.device_array.")
        key, data = (address_of(memory), memory.size), memory.tobytes()
        address, before = self._copies.get(key) or (self.allocate(memory.size, 0), b"")
        if data != before:
            self._add(plan.Write(self._place(address), data))
        self._copies[key] = address, data
        return address

    def variable(self, code: Code, module: int, name: str, gpu: int) -> tuple[int, int]:
        self._add(plan.FindVariable(*self._numbers(code, module), name, gpu))
        size = link(code.ptx).variables[name].size
        return self.new_buffer(size), size

    def unload(self, module: int) -> None:
        """A plan's modules last as long as its replay."""

    def create_stream(self, is_blocking: bool) -> int:
        return next(handles)

    def create_event(self) -> int:
        return next(handles)

    def destroy(self, handle: int) -> None:
        """A plan's streams and events last as long as its replay."""

    def seconds_between(self, start: int, end: int) -> float:
        """Nothing has run."""
        return 0.0

    def benchmark(self, work: Callable[[], object]) -> tuple[list[float], list[LaunchReport]]:
        """Nothing of it enters the plan."""
        before = self._dry_run, dict(self._buffers), dict(self._copies), self._constant_bytes
        self._dry_run = dry_run = DryRun(self.device, self._sizes)
        try:
            work()
            return [dry_run.seconds], dry_run.launches
        finally:
            self._dry_run, self._buffers, self._copies, self._constant_bytes = before

    def _stream(self, stream: Stream) -> Stream:
        if stream.handle and self._streams.setdefault(stream, len(self._streams) + 1) > plan.MAX_STREAMS:
            self.refuse(f"Your function uses more than {plan.MAX_STREAMS:,} streams.", "use a few of them in turn.")
        return replace(stream, handle=self._streams.get(stream, 0))

    def _write(self, target: int, data: np.ndarray, is_async: bool) -> plan.Write | plan.Fill:
        if data.size > 8 and not data.any():
            return plan.Fill(self._place(target), 0, data.size)
        self._constant_bytes += data.size
        if self._constant_bytes > MAX_CONSTANT_BYTES:
            what = f"Your function copies more than {MAX_CONSTANT_BYTES // 2**20} MiB from the host."
            self.refuse(what, "fill the array with a kernel.")
        cleared, inner = self._pointers_in(data.tobytes())
        if len(inner) > plan.MAX_POINTERS:
            what = f"Your function copies more than {plan.MAX_POINTERS} pointers from the host at once."
            self.refuse(what, "copy offsets in their place.")
        return plan.Write(self._place(target), cleared, is_async, tuple(inner))

    def _pointers_in(self, data: bytes) -> tuple[bytes, list[tuple[int, plan.Place]]]:
        """As a structure, a lambda or a tensor map has them. They are cleared, so that plans repeat."""
        words = np.frombuffer(data, np.uint64, len(data) // 8).copy()
        found = np.flatnonzero(np.isin(words >> _WINDOW_BITS, np.array([*self._buffers], np.uint64))).tolist()
        inner, words[found] = [(8 * at, self._place(int(words[at]))) for at in found], 0
        return words.tobytes() + data[words.nbytes :], inner

    def _refuse_to_read(self) -> NoReturn:
        if self._host_arrays:
            self.refuse(
                "Your function copies device data to a host array of its own, where it cannot be checked.",
                "copy straight into the array that it was given, or a slice: `result.copy_to_host(out[a:b])`.",
            )
        self.refuse(
            "Your function brings device data to the host, where it cannot be checked. Its arrays are on the "
            "device already, and the result stays there.",
            words_at(calling_site())["stay_on_device"]
            + " To profile the copies too, pass transfers=True." * self.copies_host_memory,
        )

    def _read(self, copy: commands.Copy, target: np.ndarray, source: plan.Place | None) -> plan.Read:
        reads = self._reads
        if not (reads and source) or self._dry_run or (self.copies_host_memory and copy.size > reads.at_once):
            self._refuse_to_read()
        if self.refusal:  # which the function has caught
            raise self.refusal
        if copy.size > min(reads.at_once, reads.limit - reads.used):
            so_far = f", and has read {reads.used:,} already" * bool(reads.used)
            raise self.object_to(
                f"Your function copies {copy.size:,} bytes to the host{so_far}. Its limit here is {reads.limit:,}.",
                "bring back only a count or a flag, and leave the arrays on the device. If a loop waits for that to "
                "change, can it? Is it cleared before each round?",
                Unanswered,
            )
        read = plan.Read(source, copy.size, stream=self._stream(copy.stream), site=copy.site)
        news = tuple(self.codes[self._codes_told :]), tuple(self.steps[reads.steps_told :])
        self._codes_told, reads.steps_told = len(self.codes), len(self.steps) + 1
        if (data := reads.ask(plan.Question(reads.sizes, *news, read))) is None:
            what = "Your function reads a value that the work before it could not give."
            raise self.object_to(what, "copy from inside an array that is still allocated.", Unanswered)
        target[:], reads.used = np.frombuffer(data, np.uint8), reads.used + len(data)
        return read.answered(data)

    def _copy(self, copy: commands.Copy) -> plan.Copy | plan.Write | plan.Fill | plan.Read:
        sides = copy.target, copy.source
        target, source = (
            self._host_place(side) if isinstance(side, np.ndarray) else self._place(side) for side in sides
        )
        if target and source:
            return plan.Copy(target, source, copy.size, copy.is_async)
        if isinstance(copy.target, np.ndarray):
            return self._read(copy, copy.target, None if isinstance(copy.source, np.ndarray) else source)
        assert isinstance(copy.source, np.ndarray)
        return self._write(copy.target, copy.source, copy.is_async)

    def _arguments(
        self, given: Sequence[bytes | Pointer]
    ) -> tuple[tuple[bytes | plan.Place, ...], tuple[tuple[int, int, plan.Place], ...]]:
        """And the pointers inside them."""
        arguments, inner = list[bytes | plan.Place](), list[tuple[int, int, plan.Place]]()
        for position, item in enumerate(given):
            if isinstance(item, Pointer):
                arguments.append(self._place(item.address, item.array) if item.address else bytes(8))
                continue
            data, pointers = self._pointers_in(item) if len(item) > 8 else (item, [])
            inner += ((position, *pointer) for pointer in pointers)
            arguments.append(data)
        return tuple(arguments), tuple(inner)

    def _run(self, run: commands.Run) -> plan.Run | None:
        if errors := [finding for finding in run.findings if finding.severity == "error"]:
            raise KernelError(errors)
        check_geometry((launch := run.launch).code.name, launch.geometry)
        arguments, inner = self._arguments(launch.arguments)
        if self._dry_run:
            self._dry_run.launch(launch, plan.Run(0, 0, launch.geometry, arguments, inner=inner))
            return None
        advice = tuple(itertools.islice(_advice_to_keep(run.findings), plan.MAX_ADVICE))
        return plan.Run(*self._numbers(launch.code, launch.module), launch.geometry, arguments, advice, inner)

    def _step(self, command: commands.Command) -> plan.Step | None:
        match command:
            case commands.Run():
                return self._run(command)
            case commands.Copy(size=0) | commands.Fill(size=0):
                return None
            case commands.Copy():
                return self._copy(command)
            case commands.Fill(target, byte, size):
                return plan.Fill(self._place(target), byte, size)
            case commands.Operate(work):
                self.refuse(f"Your function calls {work.name}.", "do the work in a kernel of your own.")
            case commands.DisablePeerAccess():
                self.refuse("Your function takes peer access away again.", "leave it enabled.")
            case commands.RecordEvent() | commands.WaitForEvent() | commands.Synchronize("event"):
                return replace(command, event=self._events.setdefault(command.event, len(self._events) + 1))
        return cast(plan.Ordering, command)

    def submit(self, command: commands.Command) -> None:
        if step := self._step(command):
            self._add(replace(step, stream=self._stream(command.stream), site=command.site))
