"""Virtual GPUs. Work runs at once, in the program's order; the order that a GPU would promise is kept as data."""
