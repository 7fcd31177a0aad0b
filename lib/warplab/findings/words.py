"""What things are called in each language."""

_THREADS = {
    "block": "block",
    "thread": "thread",
    "guard": "guard this access, so that only threads whose index is inside the array make it.",
    "align": "start wide accesses at a multiple of their size, or access one element at a time.",
    "clear": "set the element in an earlier launch, before any atomic updates it. Does that launch cover it?",
}
WORDS = {
    "numba": _THREADS
    | {
        "barrier": "cuda.syncthreads()",
        "atomic": "cuda.atomic.add",
        "atomic_max": "cuda.atomic.max",
        "fence": "cuda.threadfence()",
    },
    "cuda_c": _THREADS
    | {"barrier": "__syncthreads()", "atomic": "atomicAdd", "atomic_max": "atomicMax", "fence": "__threadfence()"},
    "ptx": _THREADS | {"barrier": "bar.sync", "atomic": "atom.add", "atomic_max": "atom.max", "fence": "membar.gl"},
    "mlir": _THREADS
    | {
        "barrier": "gpu.barrier",
        "atomic": "memref.atomic_rmw addf",
        "atomic_max": "memref.atomic_rmw maximumf",
        "fence": "a second gpu.launch",
    },
    "triton": {
        "block": "program",
        "thread": "program",
        "guard": "give this load or store a mask that is false outside the array, on every axis. If it has one, "
        "check the offsets and the strides, which count elements.",
        "align": "remove any tl.multiple_of or tl.max_contiguous that is not true of these offsets.",
        "clear": "clear the array before the launch, with .zero_().",
        "barrier": "tl.debug_barrier()",
    },
}
