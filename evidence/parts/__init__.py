"""Each part has `items()`, which names its rows, and `gather(item)`, which makes one in a process apart."""
