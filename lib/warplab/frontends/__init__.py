"""From Numba, Triton, CUDA C++ and PTX to launches."""

import importlib

from warplab.frontends.imports import when_imported

when_imported("triton", lambda _: importlib.import_module("warplab.frontends.triton.hooks").install())
