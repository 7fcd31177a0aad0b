"""Calls that CUDA would turn down."""

from warplab.runtime.errors import Explained


class DriverError(Explained):
    """`status` is CUDA's own name for it, such as CUDA_ERROR_INVALID_HANDLE."""

    def __init__(self, status: str, explanation: str) -> None:
        super().__init__(status, explanation)
        self.status, self.explanation = status, explanation

    def __str__(self) -> str:
        return f"{self.explanation}\nOn a GPU this fails with {self.status}."
