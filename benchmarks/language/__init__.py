"""Benchmarks of the language pipeline."""
