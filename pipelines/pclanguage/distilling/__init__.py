"""From samples of a language model to an HMM."""
