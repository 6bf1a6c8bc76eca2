"""Scoring constrained generation against references, beside baselines."""
