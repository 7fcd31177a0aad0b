"""NVIDIA's Triton Inference Server, for the last lesson."""
