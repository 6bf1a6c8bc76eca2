"""A slow twin of the library's evaluation: unit by unit, in float64 logarithms, with SciPy's distributions.

Rows are float arrays in which NaN is missing.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import stats

import pccore as pc


class Flows(NamedTuple):
    units: np.ndarray  # [row, unit]
    edges: np.ndarray  # [row, edge]


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum(terms):
    """Over the first axis."""
    top = np.nan_to_num(terms.max(0), neginf=0)
    return top + log(np.exp(terms - top).sum(0))


def share(part, whole):
    """exp(part - whole), and zero where the whole is impossible."""
    return np.exp(part - np.nan_to_num(whole, neginf=np.inf))


def leaf_logs(block, x):
    """[unit, value of x]"""
    leaf = block.leaf
    if isinstance(leaf, pc.Categorical):
        return log(_numbers(block.packed).T[:, x.astype(int)])
    given = {name: _numbers(value)[:, None] for name, value in block.parameters.items()}
    if isinstance(leaf, pc.Gaussian):
        return stats.norm.logpdf(x, given["mean"], np.sqrt(given["variance"]))
    values = np.arange(leaf.cardinality)
    if isinstance(leaf, pc.Indicator):
        table = log(1.0 * (given["value"] == values))
    elif isinstance(leaf, pc.Binomial):
        table = stats.binom.logpmf(values, leaf.trials, given["p"])
    else:
        ends = (np.r_[-np.inf, values[1:] - 0.5, np.inf] - given["location"]) / given["scale"]
        rising, falling = np.diff(stats.logistic.cdf(ends)), -np.diff(stats.logistic.sf(ends))
        table = log(np.where(ends[:, :-1] < 0, rising, falling))
    return table[:, x.astype(int)]


def unit_logs(circuit, rows, maximize=False):
    """[unit, row]. A missing value's leaves count as 1."""
    values = np.zeros((circuit.units, len(rows)))
    for block in circuit.blocks:
        out = values[block.units]
        if block.kind == "input":
            seen = ~np.isnan(rows[:, block.variable])
            out[:, seen] = leaf_logs(block, rows[seen, block.variable])
        for unit, (children, weights) in enumerate(wiring(block)):
            if weights is None:
                out[unit] = values[children].sum(0)
            else:
                terms = values[children] + log(weights)[:, None]
                out[unit] = terms.max(0) if maximize else log_sum(terms)
    return values


def wiring(block):
    """For each unit of a sum or product: its children's numbers in the circuit, and a sum's weights."""
    if block.kind == "input":
        return []
    if block.kind == "product":
        picked = [child.units.start + index.numpy() for child, index in zip(block.children, block.indices, strict=True)]
        return [(children, None) for children in np.transpose(picked)]
    below = np.concatenate([np.arange(child.units.start, child.units.stop) for child in block.children])
    return [(below[row > 0], row[row > 0]) for row in _numbers(block.weights)]


def log_prob(circuit, rows):
    return unit_logs(circuit, np.asarray(rows, float))[-1]


def completions(circuit, rows):
    """Every way to fill in the rows' missing discrete values, and the row that each came from."""
    sizes = [column.leaf.cardinality for column in circuit.columns]
    filled, source = [], []
    for number, row in enumerate(rows):
        options = [range(size) if size and np.isnan(x) else [x] for x, size in zip(row, sizes, strict=True)]
        filled += itertools.product(*options)
        source += [number] * (len(filled) - len(source))
    return np.array(filled, float).reshape(-1, len(sizes)), np.array(source, int)


def states(circuit):
    """Every combination of the discrete variables' values."""
    return completions(circuit, np.full((1, circuit.variables), np.nan))[0]


class Enumeration:
    """Answers about rows, by adding up their completions. `soft` maps variables to likelihoods [row, value]."""

    def __init__(self, circuit, rows, soft=None):
        self.sizes = [column.leaf.cardinality for column in circuit.columns]
        self.filled, self.source = completions(circuit, rows)
        self.logs = log_prob(circuit, self.filled)
        for variable, likelihood in (soft or {}).items():
            self.logs += log(likelihood[self.source, self.filled[:, variable].astype(int)])
        self.log_prob = np.array([log_sum(self.logs[self.source == row]) for row in range(len(rows))])
        self.best = np.array([self.logs[self.source == row].max() for row in range(len(rows))])
        self.shares = share(self.logs, self.log_prob[self.source])
        self.possible = self.log_prob > -np.inf

    def posteriors(self):
        """[row, variable, value]; NaN for continuous variables and impossible rows."""
        out = np.zeros((len(self.log_prob), len(self.sizes), max(size or 1 for size in self.sizes)))
        for variable, size in enumerate(self.sizes):
            if size:
                np.add.at(out[:, variable], (self.source, self.filled[:, variable].astype(int)), self.shares)
            else:
                out[:, variable] = np.nan
        out[~self.possible] = np.nan
        return out


def flows(circuit, rows):
    values, table = unit_logs(circuit, rows), pc.edge_table(circuit)
    units, edges = np.zeros_like(values), np.zeros((circuit.edges, len(rows)))
    units[-1] = values[-1] > -np.inf
    for block in reversed(circuit.blocks):
        own = (table["block"] == block.number) & (table["weight"] > 0)
        owner, numbers = table["unit"][own], table["edge"][own]
        for position, (children, weights) in enumerate(wiring(block)):
            unit = block.units.start + position
            passed = units[unit]
            if weights is not None:
                passed = passed * share(values[children] + log(weights)[:, None], values[unit])
                edges[numbers[owner == position]] += passed
            np.add.at(units, children, passed)
    return Flows(units.T, edges.T)


def flat_flows(circuit, rows, weights=None, found=None):
    """What `pc.flows` returns: the edges, then each group of leaves as [statistic, unit]."""
    found, structure = found or flows(circuit, rows), circuit.structure
    weights = np.ones(len(rows)) if weights is None else weights
    out = np.zeros(structure.flow_start[-1])
    out[: circuit.edges] = weights @ found.edges[: len(rows)]
    for block in circuit.blocks:
        if block.kind == "input" and not isinstance(block.leaf, pc.Indicator):
            seen = np.flatnonzero(~np.isnan(rows[:, block.variable]))
            totals = _statistics(block, rows[seen, block.variable]) * weights[seen] @ found.units[seen, block.units]
            start = structure.flow_start[structure.group[block.number]]
            out[start : start + totals.size] += totals.ravel()
    return out


def _statistics(block, x):
    if isinstance(block.leaf, pc.Gaussian):
        return (x - float(block.packed[2, 0])) ** np.arange(3)[:, None]
    if isinstance(block.leaf, pc.Binomial):
        return x ** np.arange(2)[:, None]
    histogram = 1.0 * (x == np.arange(block.leaf.cardinality)[:, None])
    return histogram if isinstance(block.leaf, pc.Categorical) else np.vstack([np.ones_like(x), histogram])


def _numbers(tensor):
    return tensor.detach().double().numpy()
