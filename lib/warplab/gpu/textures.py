"""A texture or surface object is the address of this descriptor. A GPU's own is laid out otherwise."""

import struct
from dataclasses import dataclass

WRAP, CLAMP, MIRROR, BORDER = range(4)  # as in cudaTextureAddressMode
SIGNED, UNSIGNED, FLOAT = range(3)  # as in cudaChannelFormatKind

# Its first two words are the address, and then come these. The border's four channels follow.
WORDS = "pitch", "format", "width", "height", "depth", "sampling"
BORDER_OFFSET = 32
# The bytes of `format` are these. Those of `sampling` are each axis's mode, and then the flags.
TEXEL_BYTES, CHANNEL_BYTES, KIND, READS_FRACTIONS = range(4)
FLAGS, FILTERED, NORMALIZED = 3, 1, 2


@dataclass(frozen=True)
class Texture:
    address: int
    pitch: int
    shape: tuple[int, int, int]  # in texels. Layers, and a cube's faces, lie along the last axis
    texel_bytes: int
    channel_bytes: int
    kind: int
    reads_fractions: bool = False  # of an integer's largest value
    modes: tuple[int, ...] = (CLAMP,) * 3
    is_filtered: bool = False
    is_normalized: bool = False  # its coordinates
    border: tuple[float, ...] = (0.0,) * 4

    @property
    def gives_floats(self) -> bool:
        return self.kind == FLOAT or self.reads_fractions

    def descriptor(self) -> bytes:
        modes = (mode if self.is_normalized or mode == BORDER else CLAMP for mode in self.modes)
        format_ = self.texel_bytes, self.channel_bytes, self.kind, self.reads_fractions and self.kind != FLOAT
        flags = self.is_filtered * FILTERED | self.is_normalized * NORMALIZED
        head = struct.pack("QI4B3I4B", self.address, self.pitch, *format_, *self.shape, *modes, flags)
        return head + (
            struct.pack("4f", *self.border) if self.gives_floats else struct.pack("4i", *map(int, self.border))
        )
