"""The time of a library's work, whose kernels do not run: a point just under the roofline."""

from warplab.gpu.devices import Device

SHARE_OF_PEAK = 0.9
_TENSOR_RATES = {"16F": 1.0, "16BF": 1.0, "8I": 2.0, "TF32": 0.5}  # relative to float16


def library_seconds(device: Device, operations: int, unit: str, bytes_moved: int) -> float:
    """`unit` is the type of the factors, as cuBLAS names it."""
    peak = device.peak_float64_flops if unit == "64F" else device.peak_float32_flops
    if unit in _TENSOR_RATES and (device.target >= 80 or unit in ("16F", "8I")):
        peak = 2 * _TENSOR_RATES[unit] * device.tensor_products * device.sm_count * device.clock_hz
    return device.launch_seconds + max(operations / peak, bytes_moved / device.dram_bytes_per_second) / SHARE_OF_PEAK
