"""CUDA's runtime, for a C++ program in another process. The program's libcudart only forwards its calls."""
