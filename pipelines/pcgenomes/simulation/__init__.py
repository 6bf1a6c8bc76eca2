"""Artificial genomes, drawn in resumable blocks."""
