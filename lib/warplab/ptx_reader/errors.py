"""The two ways in which PTX is turned down."""


class PtxError(ValueError):
    """The text is not valid PTX, or is past a limit."""

    def __init__(self, reason: str, line: int) -> None:
        super().__init__(reason, line)
        self.reason = reason
        self.line = line

    def __str__(self) -> str:
        return f"PTX line {self.line}: {self.reason}"


class UnsupportedPtx(PtxError):
    """The PTX may well be valid, but it uses something that warplab does not run."""

    def __str__(self) -> str:
        return (
            f"The virtual GPU does not support {self.reason} (PTX line {self.line}). "
            "This is a limit of warplab, not a mistake in your kernel."
        )
