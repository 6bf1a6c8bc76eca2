"""Benchmarks of the genomes pipeline."""
