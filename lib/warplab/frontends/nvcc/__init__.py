"""NVIDIA's nvcc, in a toolkit whose CUDA runtime is warplab's."""
