"""Speed and memory against their targets (`python -m benchmarks`), and on a GPU (`benchmarks.gpu`)."""
