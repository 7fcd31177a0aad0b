"""`warplab.profile`. Pandas, Matplotlib and the widgets are imported only when they are asked for."""

from collections.abc import Callable, Sequence
from typing import Any

from warplab.driver.current import attached_driver, current_device
from warplab.findings.finding import digest
from warplab.forecast import working
from warplab.frontends.programs import Program
from warplab.frontends.torch import session as torch_session
from warplab.gpu.devices import Device, device_named
from warplab.views.pictures import lanes, pipeline, request, source, stages, timeline, touches
from warplab.views.pictures.picture import Picture
from warplab.views.pictures.subject import BlockIndex, LaunchIndex, Preference, Subject
from warplab.views.profile_card import Card
from warplab.views.profiled import UNNAMED, Profiled, run_virtually
from warplab.views.profiled_program import ProfiledProgram
from warplab.views.profiled_torch import ProfiledTorch


class Profile:
    """What each launch did. `launch` is a position or a kernel's name; by default, the faulty or the slowest one."""

    def __init__(self, run: Profiled) -> None:
        self._run = run

    def __repr__(self) -> str:
        return Card(self._run).as_text()

    def _repr_html_(self) -> str:
        return Card(self._run).as_html()

    @property
    def seconds(self) -> float:
        """The modelled time of all its work on the GPU; NaN if the function is blank or could not run.

        With `transfers` or `call_seconds`, or on several GPUs, it is the time until all work is over, copies included.
        """
        return self._run.seconds

    @property
    def measured_seconds(self) -> float | None:
        """The median time on this computer's GPU; None if there is none, or it gave other results."""
        return self._run.measured.seconds if self._run.measured else None

    @property
    def problem(self) -> str | None:
        """Why the function is blank, could not run or has errors; None if all is well."""
        if self._run.failure:
            return self._run.failure.message
        return "\n\n".join(digest(item for item in self._run.findings if not item.is_advice)) or None

    def to_pandas(self) -> Any:
        """One row per launch or library operation, with its counters, modelled `seconds` and kinds of `findings`."""
        from warplab.views.profile_tables import launch_table

        return launch_table(self._run)

    def lines(self, *, launch: LaunchIndex = None) -> Any:
        """One row per line of the kernel, with its counters and its `share` of the modelled time."""
        from warplab.views.profile_tables import line_table, no_lines

        return no_lines(self._run) if self._run.failure else line_table(Subject(self._run, launch).analysis)

    def _draw(
        self, picture: Callable[..., Any], launch: LaunchIndex, *arguments: Any, prefer: Preference = bool
    ) -> Any:
        if self._run.failure:
            return self  # its card says why there is no picture
        with working("Drawing"):
            return picture(Subject(self._run, launch, prefer), *arguments)

    def touches(
        self,
        array: str | None = None,
        by: str | None = None,
        block: BlockIndex | None = None,
        *,
        launch: LaunchIndex = None,
    ) -> Picture:
        """Which "thread", "warp" or "block" touched which element: of one array, or of all in global memory.

        `by` defaults to "thread", and for a Triton kernel to "program".
        """
        return self._draw(touches.touches, launch, array, by, block)

    def request(
        self,
        line: int | str | None = None,
        array: str | None = None,
        block: BlockIndex = 0,
        warp: int = 0,
        *,
        launch: LaunchIndex = None,
    ) -> Picture:
        """One warp's most wasteful request, over sectors or banks. `line` may be a piece of its text, or an array."""
        return self._draw(request.request, launch, line, array, block, warp)

    def lanes(self, block: BlockIndex | None = None, warp: int | None = None, *, launch: LaunchIndex = None) -> Picture:
        """Which lanes of a warp run each line. By default, of a warp whose lanes part, in the first or last block."""
        return self._draw(lanes.lanes, launch, block, warp)

    def source(self, *, launch: LaunchIndex = None) -> Picture:
        """The kernel's source, coloured by each line's share of the modelled time. A line opens to show its PTX."""
        return self._draw(source.source, launch)

    def stages(self, line: int | str | None = None, *, launch: LaunchIndex = None) -> Picture:
        """A Triton kernel as Triton IR, GPU IR, LLVM IR and PTX. `line`, or a piece of its text, opens that line."""
        return self._draw(stages.stages, launch, line, prefer=stages.is_tritons)

    def timeline(self) -> Any:
        """When each copy and kernel runs, by the modelled clock, with a row for each stream."""
        return self if self._run.failure else timeline.timeline(self._run)

    def pipeline(self, *, launch: LaunchIndex = None) -> Picture:
        """When one block's bulk copies, wgmmas and waits happen, by the modelled clock."""
        return self._draw(pipeline.pipeline, launch)

    def roofline(self, *, launch: LaunchIndex = None) -> Any:
        """The speed of each kernel, or of one launch, against the most that the device allows."""
        from warplab.views.pictures.roofline import roofline_of_kernels

        return self if self._run.failure else roofline_of_kernels(self._run, launch)

    def stepper(self, block: BlockIndex = 0, *, launch: LaunchIndex = None) -> Any:
        """A widget that steps through one block's shared memory, from barrier to barrier."""
        from warplab.views.pictures.stepper import Stepper, uses_shared_memory

        return self._draw(Stepper, launch, block, prefer=uses_shared_memory)


def _run(
    name: str, function: Callable[..., Any], args: Sequence[Any], device: Device | None, **settings: Any
) -> Profiled:
    if not any(map(torch_session.is_on_the_virtual_gpu, args)):
        run = run_virtually(name, function, args, device, **settings)
        if not (run.failure and run.failure.kind == "refused" and torch_session.is_started() and attached_driver()):
            return run
    (in_place := ProfiledTorch(name, device or current_device(), **settings)).run(function, args)
    return in_place


def profile(
    function: Callable[..., Any],
    *args: Any,
    device: str | None = None,
    estimate: bool = False,
    transfers: bool = False,
    call_seconds: float = 0.0,
) -> Profile:
    """Runs a host function on a virtual GPU, on copies of its arrays, and shows what each launch did.

    Arrays may be NumPy's or on the device; the function gets device arrays. Mistakes are shown, not raised.
    With `estimate`, long launches run only a sample of their blocks. With `transfers`, NumPy's arrays stay on the host,
    pinned or not as they are, and the function's own copies count in the time. `main`, from a %%cuda cell, takes the
    words of its command line. torch's tensors on "cuda" stay tensors, and its operators show as library operations.
    With `call_seconds`, the host takes so long to queue each launch, copy or graph, and the GPU may have to wait.
    """
    if not 0 <= call_seconds <= 1:
        raise ValueError(f"`call_seconds` must be from 0 to 1, not {call_seconds!r}. For 20 µs, write 20e-6.")
    chosen = device_named(device) if device else None
    settings: dict[str, Any] = {"estimate": estimate, "transfers": transfers, "call_seconds": call_seconds}
    if hasattr(type(function), "__getitem__") or not callable(function):
        raise TypeError(
            "profile takes a function that launches kernels, and then its arguments: "
            "warplab.profile(host_function, x), or warplab.profile(kernel[blocks, threads], x)."
        )
    name = getattr(function, "__name__", "")
    if isinstance(function, Program):
        whole = ProfiledProgram(name, chosen or current_device(), program=function, arguments=args, **settings)
        whole.run()
        return Profile(whole)
    with working(f"Profiling {name}" if name.isidentifier() else "Profiling"):
        run = _run(name if name.isidentifier() else UNNAMED, function, args, chosen, **settings)
    print(*(launch.printed for launch in run.launches), sep="", end="")
    return Profile(run)
