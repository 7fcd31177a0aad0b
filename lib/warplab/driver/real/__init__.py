"""A real GPU, through CUDA's driver API. Every call that warplab itself makes to a driver is in this package."""
