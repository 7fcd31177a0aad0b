"""Reference kernels, written to be read. Each file is a ladder: every rung adds one idea to the last.

The launchers take float32 device arrays of any shape.
"""
