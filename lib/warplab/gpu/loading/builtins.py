"""The functions that the CUDA driver would link in, written in PTX."""

from collections.abc import Sequence

from warplab.gpu.loading.device_runtime import DEVICE_RUNTIME, NAMES

_USUAL = """
.visible .func (.param .b32 printed) vprintf(.param .b64 format, .param .b64 arguments) {
    .reg .b64 %format, %arguments;
    ld.param.b64 %format, [format];
    ld.param.b64 %arguments, [arguments];
    warplab.printf %format, %arguments;
    st.param.b32 [printed], 0;
}

.visible .func __assertfail(
    .param .b64 message, .param .b64 file, .param .b32 line, .param .b64 function, .param .b64 char_size
) {
    .reg .b64 %message;
    ld.param.b64 %message, [message];
    warplab.assert %message;
}

.visible .func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope) {
    st.param.b64 [handle], 1;
}

.visible .func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags) {
    warplab.grid_sync;
    st.param.b32 [status], 0;
}
"""


def builtins_for(texts: Sequence[str]) -> str:
    """Most kernels need only the first few, and the rest take milliseconds to read."""
    return _USUAL + DEVICE_RUNTIME * any(name in text for text in texts for name in NAMES)
