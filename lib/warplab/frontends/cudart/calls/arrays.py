"""CUDA arrays, and copies of volumes. An array's rows lie one after the other in device memory."""

from typing import Any, NamedTuple

from warplab.frontends.cudart.allocations import Allocation
from warplab.frontends.cudart.calls.copies import Extent, Side, copy_now
from warplab.frontends.cudart.calls.memory import allocate_on_device, release
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import Handles, NotThere, call, require
from warplab.frontends.cudart.values import Name, Ref, Structure

LAYERED, CUBEMAP = 1, 4  # flags of an array


def texel_bytes(format_: Structure) -> int:
    bits = [size for size in (format_.x, format_.y, format_.z, format_.w) if size]
    if format_.f.number > 2:
        raise NotThere(f"textures of the kind {format_.f}")
    is_valid = len(bits) in (1, 2, 4) and len(set(bits)) == 1 and bits[0] in (16, 32, *[8] * (format_.f.number < 2))
    require(is_valid, "A texel has 1, 2 or 4 channels of 8, 16 or 32 bits.", "cudaErrorInvalidChannelDescriptor")
    return sum(bits) // 8


class Array(NamedTuple):
    allocation: Allocation
    format: Structure
    extent: Structure  # in texels, and 0 along an axis that it lacks
    flags: int

    @property
    def pitch(self) -> int:
        return self.extent.width * texel_bytes(self.format)

    def at(self, byte: int, row: int, layer: int = 0) -> Side:
        slice_pitch = self.pitch * max(1, self.extent.height)
        return Side(self.allocation.start + layer * slice_pitch + row * self.pitch + byte, self.pitch, slice_pitch)


class Arrays(Handles[Array]):
    def __init__(self) -> None:
        super().__init__("CUDA array")


@call("cudaMalloc3DArray")
def allocate_volume(runtime: Runtime, result: Ref, description: Ref, extent: Structure, flags: int) -> None:
    require(extent.width, "An array needs a width.")
    size = texel_bytes(format_ := description.get()) * extent.width * max(1, extent.height) * max(1, extent.depth)
    result.set(runtime.state(Arrays).add(Array(allocate_on_device(runtime, size), format_, extent, flags)))


@call("cudaMallocArray")
def allocate_rows(runtime: Runtime, result: Ref, description: Ref, width: int, height: int, flags: int) -> None:
    allocate_volume(runtime, result, description, Structure(width=width, height=height, depth=0), flags)


@call("cudaFreeArray")
def free(runtime: Runtime, array: Ref) -> None:
    if array and not (allocation := runtime.state(Arrays).take(array).allocation).freed:
        runtime.driver.synchronize()
        release(runtime, allocation)


@call("cudaArrayGetInfo")
def describe(runtime: Runtime, format_: Ref, extent: Ref, flags: Ref, array: Ref) -> None:
    for result, value in zip((format_, extent, flags), runtime.state(Arrays)[array][1:], strict=True):
        result.set_if_given(value)


call("cudaGetChannelDesc")(lambda runtime, result, array: result.set(runtime.state(Arrays)[array].format))


def _side(runtime: Runtime, array: int, byte: int, row: int) -> Side:
    return runtime.state(Arrays)[array].at(byte, row)


@call("cudaMemcpyToArray cudaMemcpyToArrayAsync")
def copy_in(
    runtime: Runtime, array: Ref, x: int, y: int, source: Ref, size: int, kind: Name, stream: Any = None
) -> None:
    copy_now(runtime, _side(runtime, array, x, y), Side(source), (size, 1, 1), kind, stream)


@call("cudaMemcpyFromArray cudaMemcpyFromArrayAsync")
def copy_out(
    runtime: Runtime, target: Ref, array: Ref, x: int, y: int, size: int, kind: Name, stream: Any = None
) -> None:
    copy_now(runtime, Side(target), _side(runtime, array, x, y), (size, 1, 1), kind, stream)


def _copy_rows(
    runtime: Runtime, target: Side, source: Side, width: int, height: int, kind: Name, stream: Any = None
) -> None:
    copy_now(runtime, target, source, (width, height, 1), kind, stream)


@call("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync")
def copy_rows_in(runtime: Runtime, array: Ref, x: int, y: int, source: Ref, pitch: int, *rest: Any) -> None:
    _copy_rows(runtime, _side(runtime, array, x, y), Side(source, pitch), *rest)


@call("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync")
def copy_rows_out(runtime: Runtime, target: Ref, pitch: int, array: Ref, x: int, y: int, *rest: Any) -> None:
    _copy_rows(runtime, Side(target, pitch), _side(runtime, array, x, y), *rest)


@call("cudaMemcpy2DArrayToArray")
def copy_rows_across(runtime: Runtime, *arguments: Any) -> None:
    _copy_rows(runtime, _side(runtime, *arguments[:3]), _side(runtime, *arguments[3:6]), *arguments[6:])


def volume_of(runtime: Runtime, copy: Structure) -> tuple[Side, Side, Extent, str]:
    """Of a cudaMemcpy3DParms, whose widths count texels where an array takes part."""
    sides, unit = [], 1
    for handle, at, pitched in ((copy.dstArray, copy.dstPos, copy.dstPtr), (copy.srcArray, copy.srcPos, copy.srcPtr)):
        require(bool(handle) != bool(pitched.ptr), "Each side is either an array or a pointer.")
        if handle:
            unit = texel_bytes((array := runtime.state(Arrays)[handle]).format)
            sides.append(array.at(at.x * unit, at.y, at.z))
        else:
            slice_pitch = pitched.pitch * pitched.ysize
            sides.append(
                Side(pitched.ptr + at.z * slice_pitch + at.y * pitched.pitch + at.x, pitched.pitch, slice_pitch)
            )
    kind = getattr(copy, "kind", "cudaMemcpyDefault")
    return sides[0], sides[1], (copy.extent.width * unit, copy.extent.height, copy.extent.depth), kind


@call("cudaMemcpy3D cudaMemcpy3DAsync cudaMemcpy3DPeer cudaMemcpy3DPeerAsync")
def copy_volume(runtime: Runtime, copy: Ref, stream: Ref | None = None) -> None:
    copy_now(runtime, *volume_of(runtime, copy.get()), stream)
