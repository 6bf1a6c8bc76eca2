"""The probability, under an HMM, that a text will meet its constraint."""
