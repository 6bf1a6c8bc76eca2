"""Each module has `tables(settings)`, which runs probes and sets their figures against the targets."""
