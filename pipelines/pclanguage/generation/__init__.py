"""Searching for, or sampling, text under guidance."""
