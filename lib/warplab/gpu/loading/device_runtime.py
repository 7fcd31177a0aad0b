"""What kernels can call of CUDA's runtime, written in PTX: malloc, and launches of their own."""

import itertools
import struct

# A launch from a kernel has these bytes before its arguments: the kernel, the grid, the block and its shared memory.
LAUNCH_HEADER = struct.Struct("Q7I12x")
_HEAP_AND_LAUNCHES = """
.visible .func (.param .b64 address) malloc(.param .b64 size) {
    .reg .b64 %value;
    ld.param.b64 %value, [size];
    warplab.malloc %value;
    st.param.b64 [address], %value;
}

.visible .func free(.param .b64 address) {
    .reg .b64 %value;
    ld.param.b64 %value, [address];
    warplab.free %value;
}

.visible .func (.param .b32 status) __cudaCDP2Malloc(.param .b64 result, .param .b64 size) {
    .reg .b64 %value, %result;
    .reg .b32 %status;
    .reg .pred %failed;
    ld.param.b64 %value, [size];
    ld.param.b64 %result, [result];
    warplab.malloc %value;
    st.b64 [%result], %value;
    setp.eq.u64 %failed, %value, 0;
    selp.b32 %status, 2, 0, %failed;
    st.param.b32 [status], %status;
}

.visible .func (.param .b32 status) __cudaCDP2Free(.param .b64 address) {
    .reg .b64 %value;
    ld.param.b64 %value, [address];
    warplab.free %value;
    st.param.b32 [status], 0;
}

.visible .func (.param .b64 arguments) __cudaCDP2GetParameterBufferV2(
    .param .b64 kernel, .param .align 4 .b8 grid[12], .param .align 4 .b8 block[12], .param .b32 shared
) {
    .reg .b64 %buffer, %kernel;
    .reg .b32 %word;
    warplab.launch_buffer %buffer;
    ld.param.b64 %kernel, [kernel];
    st.global.b64 [%buffer], %kernel;
    GEOMETRY
    add.u64 %buffer, %buffer, HEADER;
    st.param.b64 [arguments], %buffer;
}

.visible .func (.param .b32 status) __cudaCDP2LaunchDeviceV2(.param .b64 arguments, .param .b64 stream) {
    .reg .b64 %buffer, %stream;
    ld.param.b64 %buffer, [arguments];
    ld.param.b64 %stream, [stream];
    sub.u64 %buffer, %buffer, HEADER;
    warplab.launch %buffer, %stream;
    st.param.b32 [status], 0;
}

.visible .entry cudaMemcpyAsync(.param .b64 target, .param .b64 source, .param .b64 size) {
    .reg .b64 %target, %source, %size, %at;
    .reg .b32 %block, %thread, %byte;
    .reg .pred %is_past;
    ld.param.b64 %target, [target];
    ld.param.b64 %source, [source];
    ld.param.b64 %size, [size];
    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %at, %thread;
    mad.wide.u32 %at, %block, 256, %at;
    setp.ge.u64 %is_past, %at, %size;
    @%is_past ret;
    add.u64 %source, %source, %at;
    add.u64 %target, %target, %at;
    ld.global.u8 %byte, [%source];
    st.global.u8 [%target], %byte;
}

.visible .func (.param .b32 status) __cudaCDP2MemcpyAsync(
    .param .b64 target, .param .b64 source, .param .b64 size, .param .b32 kind, .param .b64 stream
) {
    .reg .b64 %buffer, %value;
    .reg .b32 %blocks;
    warplab.launch_buffer %buffer;
    mov.u64 %value, cudaMemcpyAsync;
    st.global.b64 [%buffer], %value;
    ld.param.b64 %value, [target];
    st.global.b64 [%buffer+HEADER], %value;
    ld.param.b64 %value, [source];
    st.global.b64 [%buffer+HEADER+8], %value;
    ld.param.b64 %value, [size];
    st.global.b64 [%buffer+HEADER+16], %value;
    shr.u64 %value, %value, 8;
    cvt.u32.u64 %blocks, %value;
    add.u32 %blocks, %blocks, 1;
    st.global.v2.b32 [%buffer+8], {%blocks, 1};
    st.global.v4.b32 [%buffer+16], {1, 256, 1, 1};
    st.global.b32 [%buffer+32], 0;
    ld.param.b64 %value, [stream];
    warplab.launch %buffer, %value;
    st.param.b32 [status], 0;
}

.visible .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value) {
    .reg .b64 %handle;
    .reg .b32 %value;
    ld.param.b64 %handle, [handle];
    ld.param.b32 %value, [value];
    st.global.b32 [%handle], %value;
}
"""
_WORDS = [*(f"{name}+{offset}" for name in ("grid", "block") for offset in (0, 4, 8)), "shared"]
_GEOMETRY = "".join(
    f"ld.param.b32 %word, [{word}]; st.global.b32 [%buffer+{8 + 4 * at}], %word;" for at, word in enumerate(_WORDS)
)
# Launches from a kernel run one by one in their order, which keeps all that streams and events could ask for. One that
# a GPU would turn down stops the program, so there is never an error to report.
_ALWAYS_KEPT = {
    "StreamCreateWithFlags": (64, 32),
    "StreamDestroy": (64,),
    "StreamWaitEvent": (64, 64, 32),
    "EventCreateWithFlags": (64, 32),
    "EventRecord": (64, 64),
    "EventDestroy": (64,),
    "GetLastError": (),
    "PeekAtLastError": (),
}


def _succeeding(name: str, widths: tuple[int, ...]) -> str:
    parameters = ", ".join(f".param .b{bits} given{at}" for at, bits in enumerate(widths))
    handle = ".reg .b64 %result; ld.param.b64 %result, [given0]; st.b64 [%result], 16;" * ("Create" in name)
    return (
        f".visible .func (.param .b32 status) __cudaCDP2{name}({parameters}) {{ {handle} st.param.b32 [status], 0; }}"
    )


_ERROR_STRING = """
.global .b8 no_error[9] = {110, 111, 32, 101, 114, 114, 111, 114};
.visible .func (.param .b64 text) __cudaCDP2GetErrorString(.param .b32 status) {
    .reg .b64 %text;
    mov.u64 %text, no_error;
    st.param.b64 [text], %text;
}
"""


NAMES = "malloc", "free", "__cudaCDP2", "cudaGraphSet"  # PTX that has none of these needs nothing here
DEVICE_RUNTIME = "".join(
    [
        _HEAP_AND_LAUNCHES.replace("GEOMETRY", _GEOMETRY).replace("HEADER", str(LAUNCH_HEADER.size)),
        _ERROR_STRING,
        *itertools.starmap(_succeeding, _ALWAYS_KEPT.items()),
    ]
)
