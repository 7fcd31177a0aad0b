"""The fake driver as a libcuda.so.1, so that Numba, Triton and warplab's other processes run natively on it."""

import ctypes
import functools
import os
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path

from cuda.bindings import driver

from fakes import tools
from fakes.driver import SIGNATURES, FakeDriver, image_size

_ARGUMENTS = 11
_RESULTS = {"I": ctypes.c_int32, "Q": ctypes.c_uint64, "F": ctypes.c_float}
_SOURCE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

/* Python's own, which the process already has. */
int PyGILState_Ensure(void), Py_IsInitialized(void), PyRun_SimpleString(const char *);
void PyGILState_Release(int);

int (*fake_answer)(const char *, uint64_t *);

static int forward(const char *name, uint64_t *arguments) {
    if (!Py_IsInitialized()) return 4; /* CUDA_ERROR_DEINITIALIZED */
    if (!fake_answer) {
        int state = PyGILState_Ensure();
        PyRun_SimpleString("__import__('fakes.libcuda').libcuda.connect()");
        PyGILState_Release(state);
    }
    return fake_answer(name, arguments);
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    (void)version, (void)flags;
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    if (status) *status = !*function;
    return 0;
}

#define CALL(symbol, name) int symbol(PARAMETERS) { uint64_t all[] = {NAMES}; return forward(#name, all); }
"""


def environment(folder, card="t4", version=13000):
    """Builds the library in `folder`, and gives the variables under which Python finds it."""
    folder, names = Path(folder), [f"a{number}" for number in range(_ARGUMENTS)]
    if not (library := folder / "libcuda.so.1").exists():
        calls = {re.sub(r"_v\d$", "", name) for name in dir(driver) if re.match("cu(?!GetProcAddress)[A-Z]", name)}
        source = _SOURCE.replace("PARAMETERS", ", ".join(f"uint64_t {name}" for name in names))
        source = source.replace("NAMES", ", ".join(names))
        source += "".join(f"CALL({name}{end}, {name})\n" for name in sorted(calls) for end in ("", "_v2"))
        flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["gcc", *flags, "-x", "c", "-", "-o", library], input=source, text=True, check=True)
        tools.install(folder)
    paths = {"LD_LIBRARY_PATH": folder, "PATH": folder, "PYTHONPATH": Path(__file__).parents[1]}
    return {
        **{name: os.pathsep.join(filter(None, [str(path), os.environ.get(name)])) for name, path in paths.items()},
        "TRITON_LIBCUDA_PATH": str(folder),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "FAKE_GPU": card,
        "FAKE_GPU_DRIVER": str(version),
        "FAKE_GPU_FOLDER": str(folder),
    }


class _Blocking(FakeDriver):
    def _note_faults(self, report):
        tools.watch(report)
        super()._note_faults(report)

    def _launch(self, *arguments):
        self.gpu.checks = tools.is_sanitizing()
        super()._launch(*arguments)

    def _wait(self):
        while self.is_hung:
            time.sleep(1)


def _given(kind, value):
    if kind == "e":
        return ctypes.string_at(value, image_size(ctypes.string_at(value, 64)))
    return ctypes.string_at(value) if kind == "s" else value % 2**32 if kind == "i" else value


def _answer(fake, name, arguments):
    try:
        if (name := name.decode()) not in SIGNATURES:
            print(f"The fake driver has no {name}.", file=sys.stderr)
            return driver.CUresult.CUDA_ERROR_NOT_SUPPORTED
        pairs = list(zip(SIGNATURES[name], arguments[:_ARGUMENTS], strict=False))
        status, *results = fake.answer(name, *(_given(*pair) for pair in pairs if pair[0].islower()))
        for (kind, address), result in zip((pair for pair in pairs if pair[0].isupper()), results, strict=False):
            if kind == "S":
                ctypes.memmove(address, result, len(result))
            elif address:
                _RESULTS[kind].from_address(address).value = result
    except Exception:
        traceback.print_exc()
        return driver.CUresult.CUDA_ERROR_UNKNOWN
    return status


def _note_sources(fake):
    """Wherever machine code is made. A module that is not loaded yet is left to a later call."""

    def wrap(owner, name, texts_of):
        if owner and not hasattr(original := getattr(owner, name, wrap), "notes") and original is not wrap:

            def noting(*arguments, **options):
                made = original(*arguments, **options)
                fake.sources.remember(getattr(made, "code", made), texts_of(*arguments))
                return made

            noting.notes = True
            setattr(owner, name, noting)

    def member(module, name):
        return getattr(sys.modules.get(module), name, None)

    wrap(sys.modules.get("warplab.driver.real.building"), "machine_code", lambda texts, *_: texts)
    wrap(member("numba.cuda.codegen", "CUDACodeLibrary"), "get_cubin", lambda library, *_: library.get_asm_strs())
    wrap(member("triton.backends.nvidia.compiler", "CUDABackend"), "make_cubin", lambda _, ptx, *__: [ptx])


@functools.cache
def connect():
    """The library calls this when it is first used."""
    fake = _Blocking(os.environ["FAKE_GPU"], os.environ["FAKE_GPU_FOLDER"], int(os.environ["FAKE_GPU_DRIVER"]))

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
    def answer(name, arguments):
        _note_sources(fake)
        return int(_answer(fake, name, arguments))

    slot = ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "fake_answer")
    slot.value = ctypes.cast(answer, ctypes.c_void_p).value
    return fake, answer
