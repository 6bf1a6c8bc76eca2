"""Speed on a GPU beside the torch back end and PyJuice (`python -m benchmarks.gpu`), and `agreement` with float64."""
