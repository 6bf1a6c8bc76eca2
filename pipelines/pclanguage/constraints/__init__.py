"""Constraints on text, as automata over its UTF-8 bytes, lifted to classes of tokens."""
