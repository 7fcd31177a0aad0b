"""A whole virtual GPU: memory, launches with their observers and counters, and a modelled clock."""
