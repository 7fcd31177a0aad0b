"""Compiles the stretches of a kernel that run most, each into one function. That changes nothing but the speed."""
