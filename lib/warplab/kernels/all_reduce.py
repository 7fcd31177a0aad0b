"""Every GPU ends with the sum of all the GPUs' arrays. A launcher takes those arrays, and then the outputs."""

from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray as Array

THREADS = 256


@cuda.jit
def _add(part: Array, total: Array) -> None:
    i = cuda.grid(1)
    if i < total.size:
        total[i] += part[i]


def through_one(*arrays: Array) -> None:
    """GPU 0 gathers, adds and sends back. Its one link carries everything, while the others' mostly idle."""
    gradients, sums = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    with cuda.gpus[0]:
        inbox = cuda.device_array_like(sums[0])
        sums[0].copy_to_device(gradients[0])
        for gradient in gradients[1:]:
            inbox.copy_to_device(gradient)
            _add[(inbox.size + THREADS - 1) // THREADS, THREADS](inbox, sums[0])
        for other in sums[1:]:
            other.copy_to_device(sums[0])


def ring(*arrays: Array) -> None:
    """In each turn every GPU sends one piece to its right, so all the links work at once."""
    count, length = len(arrays) // 2, arrays[0].size
    gradients, sums, streams, sent, inboxes = arrays[:count], arrays[count:], [], [], []
    pieces = [slice(length * number // count, length * (number + 1) // count) for number in range(count)]
    for gpu in range(count):
        with cuda.gpus[gpu]:
            streams.append(cuda.stream())
            sent.append(cuda.event())
            inboxes.append(cuda.device_array_like(sums[gpu]))
            sums[gpu].copy_to_device(gradients[gpu], stream=streams[gpu])
    for turn in range(2 * (count - 1)):
        is_adding = turn < count - 1
        for gpu in range(count):
            piece, target = pieces[(gpu - turn) % count], (inboxes if is_adding else sums)[(gpu + 1) % count]
            with cuda.gpus[gpu]:
                target[piece].copy_to_device(sums[gpu][piece], stream=streams[gpu])
                sent[gpu].record(streams[gpu])
        for gpu in range(count):
            piece = pieces[(gpu - 1 - turn) % count]
            with cuda.gpus[gpu]:
                sent[gpu - 1].wait(streams[gpu])
                if is_adding:
                    blocks = (piece.stop - piece.start + THREADS - 1) // THREADS
                    _add[blocks, THREADS, streams[gpu]](inboxes[gpu][piece], sums[gpu][piece])
