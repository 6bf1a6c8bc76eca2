"""Reading and writing VCF, BCF, `.hapt` and VCF Zarr."""
