"""From Numba, Triton, CUDA C++ and PTX to launches."""

import wrapt

# Triton is optional, and may be imported before or after warplab.
wrapt.register_post_import_hook("warplab.frontends.triton.hooks:install", "triton")
