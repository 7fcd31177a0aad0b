"""Records what an answer asks of the GPU, and plays that on a virtual or a real one."""
