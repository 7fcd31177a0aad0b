"""Where warplab runs, and where it keeps its cache."""

import functools
import os
import re
import sys
from pathlib import Path

from warplab.extras import installed_versions

_INSTEAD = {
    "darwin": "On macOS, use Colab, or Linux in a container or a virtual machine.",
    "win32": "On Windows, run `wsl --install` and work inside WSL 2, or use Colab.",
}


@functools.cache
def _old_numba_cuda() -> str | None:
    """pip does not see to this where warplab is installed with --no-deps, as on Colab."""
    version = installed_versions(["numba-cuda"]).get("numba-cuda")
    if version and tuple(map(int, re.findall(r"\d+", version))) < (0, 28, 2):
        return (
            f"warplab needs numba-cuda 0.28.2 or newer, and this is {version}. Run this, and then restart Python "
            "(on Colab: Runtime, Restart session): pip install 'numba-cuda>=0.28.2,<0.31' 'cuda-core<1.3'"
        )
    return None


def why_not_here() -> str | None:
    if sys.platform != "linux":
        return f"warplab needs Linux. {_INSTEAD.get(sys.platform, 'Use Colab.')}"
    return _old_numba_cuda()


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "warplab")
