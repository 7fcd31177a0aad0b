"""Gives Numba's device arrays the few methods that Triton, and code written for it, expect of a tensor."""

from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.cudadrv import devicearray, driver


class _Tensor:
    def data_ptr(self: Any) -> int:
        return int(self.device_ctypes_pointer.value or 0)

    def element_size(self: Any) -> int:
        return self.dtype.itemsize

    def numel(self: Any) -> int:
        return self.size

    def stride(self: Any, dim: int | None = None) -> Any:
        """In elements, where `strides` is in bytes."""
        strides = tuple(int(stride) // self.dtype.itemsize for stride in self.strides)
        return strides if dim is None else strides[dim]

    def is_contiguous(self: Any) -> bool:
        return self.is_c_contiguous()

    def zero_(self: Any) -> Any:
        if not devicearray.is_contiguous(self):
            self[:] = self.dtype.type(0)
        elif self.size:
            driver.device_memset(self, 0, self.alloc_size, self.stream)
        return self

    def copy_(self: Any, source: Any) -> Any:
        if devicearray.is_contiguous(self) and (self.shape, self.strides) == (source.shape, source.strides):
            self.copy_to_device(source)
        else:
            self[:] = source
        return self

    def clone(self: Any) -> Any:
        order = "F" if self.is_f_contiguous() and not self.is_c_contiguous() else "C"
        return cuda.device_array(self.shape, self.dtype, order=order).copy_(self)


def add_tensor_methods() -> None:
    """To the class itself, so that scratch arrays and slices have them too."""
    for name, method in vars(_Tensor).items():
        if not name.startswith("_"):
            setattr(devicearray.DeviceNDArray, name, method)


def to_device(array: Any) -> Any:
    """Copies an array to the GPU. The result is a Numba device array that Triton accepts too."""
    add_tensor_methods()
    if cuda.is_cuda_array(array):
        return cuda.to_device(array)
    array = np.asarray(array)
    array = array if array.flags.forc else np.ascontiguousarray(array)
    if array.dtype.kind != "V" or array.dtype.names:
        return cuda.to_device(array)
    # bfloat16 and its kin have no buffer format, so they travel as integers.
    words = cuda.to_device(array.view(f"u{array.itemsize}"))
    return devicearray.DeviceNDArray(array.shape, array.strides, array.dtype, gpu_data=words.gpu_data)
