"""Copies and fills, of one row or of many."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warplab.driver.commands import Location, Site
from warplab.frontends.cudart import mistakes
from warplab.frontends.cudart.allocations import Allocation
from warplab.frontends.cudart.calls.memory import device_address
from warplab.frontends.cudart.graph import Action
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import call, require
from warplab.frontends.cudart.values import Name, Ref, Structure

_DIRECTIONS = {"Host": False, "Device": True}
Extent = tuple[int, int, int]  # bytes in a row, rows and slices


class Side(NamedTuple):
    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def span(self, extent: Extent) -> int:
        return (extent[2] - 1) * self.slice_pitch + (extent[1] - 1) * self.pitch + extent[0]

    def is_packed(self, extent: Extent) -> bool:
        return self.span(extent) == math.prod(extent)

    def rows(self, extent: Extent) -> list[int]:
        return [z * self.slice_pitch + y * self.pitch for z in range(extent[2]) for y in range(extent[1])]


def checked(runtime: Runtime, address: int, size: int, verb: str) -> Allocation | None:
    """None for pageable memory."""
    found = runtime.allocations.near(address)
    if found and found.kind == "registered" and not found.holds(address, size):
        return None
    if found and (found.freed or not found.holds(address, size)):
        raise mistakes.outside(runtime.message.name.removesuffix("_v2"), runtime.site, verb, found, address, size)
    return found


def _check_direction(runtime: Runtime, kind: str, sides: Sequence[Side]) -> None:
    require(kind.startswith("cudaMemcpy"), f"There is no direction {kind}.", "cudaErrorInvalidMemcpyDirection")
    found = [runtime.allocations.near(side.address) for side in sides]
    on_device = [bool(item and item.memory is None) for item in found]
    claims = [_DIRECTIONS.get(word) for word in kind.removeprefix("cudaMemcpy").split("To")[::-1]]
    for claim, item, is_on_device, side in zip(claims, found, on_device, sides, strict=False):
        is_either = item and item.memory is not None
        if claim not in (None, is_on_device) and not is_either and all(side.address for side in sides):
            raise mistakes.wrong_direction(runtime.message.name, runtime.site, kind, on_device)


def _location(runtime: Runtime, found: Allocation | None, address: int, size: int, is_read: bool) -> Location:
    if found is None:
        return runtime.link.read(address, size) if is_read else np.empty(size, np.uint8)
    if found.kind == "registered":
        found.view(address, size)[:] = runtime.link.read(address, size)
    return address if found.memory is None else found.view(address, size)


def _part(whole: Location, offset: int, size: int) -> Location:
    return whole[offset : offset + size] if isinstance(whole, np.ndarray) else whole + offset


def copying(runtime: Runtime, target: Side, source: Side, extent: Extent, kind: str, is_async: bool = True) -> Action:
    """The host's memory is read when its turn comes, which in a graph is at each launch."""
    sides, driver = (target, source), runtime.driver
    if not math.prod(extent):
        return lambda _: None
    fits = extent[1] == 1 or min(target.pitch, source.pitch) >= extent[0]
    require(fits, "A row is wider than the pitch. Both are in bytes.", "cudaErrorInvalidPitchValue")
    _check_direction(runtime, kind, sides)
    is_packed = all(side.is_packed(extent) for side in sides)

    def copy(stream: int) -> None:
        spans = [side.span(extent) for side in sides]
        found = list(
            map(functools.partial(checked, runtime), (target.address, source.address), spans, ("writes", "reads"))
        )
        to = _location(runtime, found[0], target.address, spans[0], is_read=not is_packed)
        origin = _location(runtime, found[1], source.address, spans[1], is_read=True)
        rows, width = (
            ([(0, 0)], spans[0])
            if is_packed
            else (zip(target.rows(extent), source.rows(extent), strict=True), extent[0])
        )
        for there, here in rows:
            driver.copy(
                _part(to, there, width), _part(origin, here, width), width, stream if is_async or stream else None
            )
        if isinstance(to, np.ndarray) and (not found[0] or found[0].kind == "registered"):
            runtime.link.write(target.address, to)
        if not is_async and stream:  # the thread's own default stream
            driver.synchronize_stream(stream)

    return copy


def copy_now(runtime: Runtime, target: Side, source: Side, extent: Extent, kind: str, stream: int | None) -> None:
    if not all(runtime.allocations.near(side.address) for side in (target, source)):
        runtime.catch_up()  # pageable memory is the host's again when the call returns
    runtime.enqueue(stream or 0, "Memcpy", copying(runtime, target, source, extent, kind, stream is not None))
    if stream is None:
        runtime.waited()


@call("cudaMemcpy cudaMemcpyAsync")
def copy_row(runtime: Runtime, target: int, source: int, size: int, kind: str, stream: Ref | None = None) -> None:
    copy_now(runtime, Side(target), Side(source), (size, 1, 1), kind, stream)


@call("cudaMemcpyPeer cudaMemcpyPeerAsync")
def copy_to_peer(
    runtime: Runtime, target: Ref, _: int, source: Ref, __: int, size: int, stream: Ref | None = None
) -> None:
    copy_row(runtime, target, source, size, "cudaMemcpyDeviceToDevice", stream)


@call("cudaMemcpy2D cudaMemcpy2DAsync")
def copy_rows(
    runtime: Runtime,
    target: Ref,
    pitch: int,
    source: Ref,
    its_pitch: int,
    width: int,
    height: int,
    kind: Name,
    stream: Ref | None = None,
) -> None:
    copy_now(runtime, Side(target, pitch), Side(source, its_pitch), (width, height, 1), kind, stream)


def variable_at(runtime: Runtime, symbol: int) -> Allocation:
    if (found := runtime.allocations.near(symbol)) and found.is_static:
        return found
    module, name = runtime.symbols[symbol]
    address, size = runtime.driver.variable(module.variables, module.number, runtime.link.read_text(name))
    known = runtime.allocations.near(address)
    if known and not known.freed and known.start == address:
        return known
    return runtime.allocations.add(Allocation(address, size, "given", Site(), runtime.driver.gpu))


@call("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync")
def copy_to_symbol(runtime: Runtime, symbol: Ref, source: Ref, size: int, offset: int, *rest: Any) -> None:
    copy_row(runtime, variable_at(runtime, symbol).start + offset, source, size, *rest)


@call("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync")
def copy_from_symbol(runtime: Runtime, target: Ref, symbol: Ref, size: int, offset: int, *rest: Any) -> None:
    copy_row(runtime, target, variable_at(runtime, symbol).start + offset, size, *rest)


call("cudaGetSymbolAddress")(lambda runtime, result, symbol: result.set(variable_at(runtime, symbol).start))
call("cudaGetSymbolSize")(lambda runtime, result, symbol: result.set(variable_at(runtime, symbol).size))


def filling(runtime: Runtime, target: Side, pattern: bytes, extent: Extent) -> Action:
    def fill(stream: int) -> None:
        if not (found := checked(runtime, target.address, target.span(extent), "writes")):
            raise mistakes.not_for_the_gpu(runtime.message.name, runtime.site)
        start = device_address(runtime, found, target.address)
        rows, width = ([0], math.prod(extent)) if target.is_packed(extent) else (target.rows(extent), extent[0])
        with runtime.host.mirrored():
            for offset in rows:
                if len(set(pattern)) == 1:
                    runtime.driver.fill(start + offset, pattern[0], width, stream)
                else:
                    runtime.driver.copy(
                        start + offset, np.resize(np.frombuffer(pattern, np.uint8), width), width, stream
                    )

    require(extent[1] <= 1 or target.pitch >= extent[0], "A row is wider than the pitch. Both are in bytes.")
    return fill if math.prod(extent) else lambda _: None


def _fill(runtime: Runtime, target: Side, byte: int, extent: Extent, stream: int) -> None:
    runtime.enqueue(stream, "Memset", filling(runtime, target, bytes([byte % 256]), extent))


@call("cudaMemset cudaMemsetAsync")
def fill_row(runtime: Runtime, target: Ref, byte: int, size: int, stream: int = 0) -> None:
    _fill(runtime, Side(target), byte, (size, 1, 1), stream)


@call("cudaMemset2D cudaMemset2DAsync")
def fill_rows(runtime: Runtime, target: Ref, pitch: int, byte: int, width: int, height: int, stream: int = 0) -> None:
    _fill(runtime, Side(target, pitch), byte, (width, height, 1), stream)


@call("cudaMemset3D cudaMemset3DAsync")
def fill_volume(runtime: Runtime, target: Structure, byte: int, extent: Structure, stream: int = 0) -> None:
    side = Side(target.ptr, target.pitch, target.pitch * target.ysize)
    _fill(runtime, side, byte, (extent.width, extent.height, extent.depth), stream)
