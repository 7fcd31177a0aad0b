"""The interpreter proper, compiled by Numba. It works on the records of `layout`."""
