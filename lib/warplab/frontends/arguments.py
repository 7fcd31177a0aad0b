"""Arguments that do not fit a kernel."""

from warplab.findings.finding import Finding
from warplab.frontends.user_code import calling_step


def wrong_argument(kernel: str, explanation: str, remedy: str) -> Finding:
    return Finding(
        "wrong_argument", f"Wrong argument to {kernel}", (calling_step("launches"),), explanation, remedy
    )
