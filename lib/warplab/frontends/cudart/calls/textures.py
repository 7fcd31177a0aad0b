"""Texture and surface objects. Each is the address of a descriptor, which the instructions read."""

from dataclasses import replace

import numpy as np

from warplab.driver.attributes import PITCH_ALIGNMENT, TEXTURE_ALIGNMENT
from warplab.frontends.cudart import mistakes
from warplab.frontends.cudart.calls.arrays import Arrays, texel_bytes
from warplab.frontends.cudart.calls.copies import checked
from warplab.frontends.cudart.runtime import Runtime
from warplab.frontends.cudart.table import Handles, NotThere, call, require
from warplab.frontends.cudart.values import Ref, Structure
from warplab.gpu.textures import BORDER, Texture


class Objects(Handles[tuple[np.ndarray, np.ndarray]]):
    """The descriptions that each was made from."""

    def __init__(self) -> None:
        super().__init__("texture or surface object", "cudaErrorInvalidValue")


def _texels(runtime: Runtime, resource: Structure) -> Texture:
    if resource.resType == "cudaResourceTypeMipmappedArray":
        raise NotThere("mipmaps")
    if resource.resType == "cudaResourceTypeArray":
        array = runtime.state(Arrays)[resource.res.array.array]
        address, format_, pitch = array.allocation.start, array.format, array.pitch
        shape = array.extent.width, max(1, array.extent.height), max(1, array.extent.depth)
    else:
        part = resource.res.linear if resource.resType == "cudaResourceTypeLinear" else resource.res.pitch2D
        address, format_, size = part.devPtr, part.desc, texel_bytes(part.desc)
        pitch = getattr(part, "pitchInBytes", 0)
        shape = (part.width, part.height, 1) if hasattr(part, "width") else (part.sizeInBytes // size, 1, 1)
        is_aligned = not (address % TEXTURE_ALIGNMENT or pitch % PITCH_ALIGNMENT)
        require(
            is_aligned, f"Its pointer must be a multiple of {TEXTURE_ALIGNMENT}, and its pitch of {PITCH_ALIGNMENT}."
        )
        if not checked(runtime, address, (shape[1] - 1) * pitch + shape[0] * size, "covers"):
            raise mistakes.not_for_the_gpu(runtime.message.name, runtime.site)
    return Texture(address, pitch, shape, texel_bytes(format_), format_.x // 8, format_.f.number)


def _create(runtime: Runtime, result: Ref, texture: Texture, resource: Ref, sampler: Ref) -> None:
    data, driver = np.frombuffer(texture.descriptor(), np.uint8), runtime.driver
    runtime.machine_for("textures").memory.write(handle := driver.allocate(data.size), data.size, data)
    runtime.state(Objects)[handle] = resource.raw(), sampler.raw()
    result.set(handle)


@call("cudaCreateTextureObject")
def create_texture(runtime: Runtime, result: Ref, resource: Ref, description: Ref, view: Ref) -> None:
    texture, sampler = _texels(runtime, source := resource.get()), description.get()
    if view or sampler.sRGB or sampler.seamlessCubemap:
        raise NotThere("textures with views, sRGB or seamless cube maps")
    texture = replace(texture, reads_fractions=bool(sampler.readMode.number))
    status = "cudaErrorInvalidNormSetting"
    require(not texture.reads_fractions or texture.channel_bytes < 4, "Only 8 or 16 bits can be normalised.", status)
    if source.resType == "cudaResourceTypeLinear":  # it is fetched by whole numbers, and is 0 outside
        texture = replace(texture, modes=(BORDER,) * 3)
    else:
        texture = replace(
            texture,
            modes=tuple(mode.number for mode in sampler.addressMode),
            is_filtered=bool(sampler.filterMode.number),
            is_normalized=bool(sampler.normalizedCoords),
            border=tuple(sampler.borderColor),
        )
        require(
            texture.gives_floats or not texture.is_filtered,
            "Only floats can be filtered.",
            "cudaErrorInvalidFilterSetting",
        )
    _create(runtime, result, texture, resource, description)


@call("cudaCreateSurfaceObject")
def create_surface(runtime: Runtime, result: Ref, resource: Ref) -> None:
    require((source := resource.get()).resType == "cudaResourceTypeArray", "A surface is made of a CUDA array.")
    _create(runtime, result, _texels(runtime, source), resource, resource)


@call("cudaDestroyTextureObject cudaDestroySurfaceObject")
def destroy(runtime: Runtime, handle: int) -> None:
    if handle:
        runtime.state(Objects).take(handle)
        runtime.driver.free(handle)


@call("cudaGetTextureObjectResourceDesc cudaGetSurfaceObjectResourceDesc")
def get_resource(runtime: Runtime, result: Ref, handle: int) -> None:
    runtime.host.write(result, runtime.state(Objects)[handle][0])


@call("cudaGetTextureObjectTextureDesc")
def get_sampler(runtime: Runtime, result: Ref, handle: int) -> None:
    runtime.host.write(result, runtime.state(Objects)[handle][1])
