"""Measurements, each run in a process of its own. Arguments and results are plain JSON."""
