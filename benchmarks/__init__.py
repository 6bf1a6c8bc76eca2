"""Speed and memory against their targets (`python -m benchmarks`), and a check of each device (`gpu_check`)."""
