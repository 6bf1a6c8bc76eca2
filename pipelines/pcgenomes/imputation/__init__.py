"""Imputation: exact posteriors for the sites that a target lacks."""
