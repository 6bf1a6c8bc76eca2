"""Posteriors under the names and labels of the user's table."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import Column
from pccore.circuit.families import Gaussian
from pccore.inference.evidence import Variable, positions, rows_for
from pccore.inference.posteriors import posterior_moments, posteriors
from pccore.storage.dataset import Data


@dataclass(frozen=True)
class PosteriorTable:
    keys: list[tuple[str, str]]  # A variable, and one of its values; "mean" and "variance" if it is continuous.
    values: np.ndarray  # [row, key]

    @property
    def columns(self) -> list[Column]:
        """For `write_rows`."""
        return [Column(Gaussian(), f"{name}={value}") for name, value in self.keys]

    def records(self) -> list[dict[str, dict[str, float]]]:
        records: list[dict[str, dict[str, float]]] = [{} for _ in self.values]
        for record, row in zip(records, self.values.tolist(), strict=True):
            for (name, value), number in zip(self.keys, row, strict=True):
                record.setdefault(name, {})[value] = number
        return records


def posterior_table(
    circuit: Circuit, data: Data | None = None, variables: Iterable[Variable] | Variable | None = None
) -> PosteriorTable:
    """`posteriors` for discrete variables and `posterior_moments` for the others, side by side."""
    data, asked = rows_for(circuit, data, partial=True), list(dict.fromkeys(positions(circuit, variables)))
    discrete = [v for v in asked if circuit.columns[v].leaf.cardinality]
    continuous = [v for v in asked if not circuit.columns[v].leaf.cardinality]
    found: dict[int, dict[str, np.ndarray]] = {}
    if discrete:
        for v, table in zip(discrete, posteriors(circuit, data, discrete).permute(1, 2, 0).cpu().numpy(), strict=True):
            found[v] = {str(value): table[code] for value, code in _values(circuit.columns[v])}
    if continuous:
        means, variances = (moment.T.cpu().numpy() for moment in posterior_moments(circuit, data, continuous))
        for v, mean, variance in zip(continuous, means, variances, strict=True):
            found[v] = {"mean": mean, "variance": variance}
    keys = [(circuit.columns[v].name or str(v), value) for v in asked for value in found[v]]
    return PosteriorTable(keys, np.stack([numbers for v in asked for numbers in found[v].values()], 1))


def _values(column: Column) -> list[tuple[object, int]]:
    """Each value with its code; numbers in rising order."""
    values = [(value, code) for code, value in enumerate(column.labels or range(column.leaf.cardinality or 0))]
    return [*sorted(values)] if column.numbers else [*values]
