"""How real and how private artificial genomes are."""
