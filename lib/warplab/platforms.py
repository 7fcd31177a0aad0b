"""Where warplab runs."""

import sys

_INSTEAD = {
    "darwin": "On macOS, use Colab, or Linux in a container or a virtual machine.",
    "win32": "On Windows, run `wsl --install` and work inside WSL 2, or use Colab.",
}


def why_not_here() -> str | None:
    return None if sys.platform == "linux" else f"warplab needs Linux. {_INSTEAD.get(sys.platform, 'Use Colab.')}"
