"""The one layer between the front ends and the devices. It is shaped like CUDA's driver."""
