"""What each PTX instruction means, one family to a file. Importing a family registers it."""

from warplab.gpu.instructions import (  # noqa: F401
    async_copy,
    atomics,
    bits,
    compare,
    control,
    convert,
    floating,
    half,
    integer,
    matrix,
    mbarrier,
    memory,
    move,
    quick_products,
    synchronize,
    textures,
    video,
    warp,
    wide_memory,
    wmma,
)
