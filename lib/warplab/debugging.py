"""Settings for whoever tunes the virtual GPU."""

import os
import sys


def note(stage: str, text: str) -> None:
    """WARPLAB_DEBUG=1 prints what is decoded, proved, compiled, sifted, replayed and reused."""
    if os.environ.get("WARPLAB_DEBUG", "0") != "0":
        print(f"warplab {stage:>8}: {text}", file=sys.stderr)


def is_plain() -> bool:
    """WARPLAB_PLAIN=1 turns every shortcut off. Results, findings and counters must be the same either way."""
    return os.environ.get("WARPLAB_PLAIN", "0") != "0"
