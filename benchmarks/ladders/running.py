"""Launches a row's kernel on the virtual GPU."""

import functools
from typing import Any

from numba import cuda

import warplab
from ladders.cases import CASES, Array, Case
from ladders.rows import FOLDER, Subject
from warplab.frontends.modules import Module
from warplab.frontends.selection import use_virtual_gpus
from warplab.gpu.devices import Device
from warplab.runtime.errors import KernelError
from warplab.runtime.report import LaunchReport


@functools.cache
def module_of(program: str) -> Module:
    return warplab.cuda_c((FOLDER / "kernels" / f"{program}.cu").read_text())


def case_of(subject: Subject) -> Case:
    return CASES[subject.program](subject.kernel, **subject.sizes)


def launch(subject: Subject, device: Device, arguments: list[Any]) -> None:
    case, module = case_of(subject), module_of(subject.program)
    module[subject.kernel][case.grid, case.block, 0, case.dynamic_shared_bytes(device)](*arguments)


def report_of(subject: Subject, device: Device, estimate: bool = True) -> LaunchReport:
    """Runs on arrays that were never filled, and so hold zeros. Only the histogram's time depends on its input."""
    gpu, reports = use_virtual_gpus(device, checks=False), list[LaunchReport]()
    before = gpu.listener, gpu.estimate
    gpu.listener, gpu.estimate = reports.append, estimate
    try:
        arguments = [
            cuda.device_array(item.shape, item.dtype) if isinstance(item, Array) else item
            for item in case_of(subject).arguments
        ]
        launch(subject, device, arguments)
    finally:
        gpu.listener, gpu.estimate = before
    (report,) = reports
    if report.errors:
        raise KernelError(report.errors)
    return report
