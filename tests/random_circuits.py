"""Seeded random circuits that use every feature of the circuit type, and rows to ask them about."""

from collections import defaultdict

import numpy as np

import pccore as pc

DISCRETE = (2, 17, 1, 3, 2)
MIXED = (3, None, 2, 17, 1)  # None is a continuous variable.


def random_circuit(seed, sizes=MIXED, *, root="sum", widest=40, deterministic=False, tables_only=False, extreme=False):
    """Smooth and decomposable. With `extreme`, weights and tables are log-uniform down to 1e-37, or zero."""
    maker = _Maker(seed, sizes, widest, tables_only or extreme, extreme)
    scope = tuple(range(len(sizes)))
    if deterministic:
        return pc.build(maker.decision(scope, 1))
    return pc.build(maker.inputs(0, 1) if root == "input" else getattr(maker, root)(scope, 1, 0))


def random_rows(circuit, count, seed=0, missing=0.3):
    random = np.random.default_rng(seed)
    sizes = [column.leaf.cardinality for column in circuit.columns]
    rows = np.transpose([random.integers(size, size=count) if size else random.normal(0, 2, count) for size in sizes])
    return np.where(random.random(rows.shape) < missing, np.nan, rows)


class _Maker:
    def __init__(self, seed, sizes, widest, tables_only, extreme):
        self.random, self.sizes, self.widest = np.random.default_rng(seed), sizes, widest
        self.tables_only, self.extreme = tables_only, extreme
        self.by_scope, self.by_size, self.sums = defaultdict(list), defaultdict(list), []

    def chance(self, p):
        return self.random.random() < p

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def width(self):
        return int(self.random.integers(1, min(self.pick([4, 9, 40]), self.widest) + 1))

    def resized(self, node, size):
        return node if node.size == size else node[self.random.integers(node.size, size=size)]

    def positive(self, shape, density=1.0):
        """Each row has an entry above zero."""
        values = self.random.random(shape) + 0.05
        if self.extreme:
            values = 10 ** self.random.uniform(-self.pick([5, 20, 35.3]), 0, shape) / shape[1]
        values *= self.random.random(shape) < density
        values[np.arange(shape[0]), self.random.integers(shape[1], size=shape[0])] = 1
        return values

    def block(self, scope, size, depth):
        if self.by_scope[scope] and self.chance(0.3):
            return self.resized(self.pick(self.by_scope[scope]), size)
        if depth < 5 and self.chance(0.5 if len(scope) > 1 else 0.25):
            node = self.sum(scope, size, depth)
        else:
            node = self.product(scope, size, depth) if len(scope) > 1 else self.inputs(scope[0], size)
        self.by_scope[scope].append(node)
        return node

    def split(self, scope):
        parts = np.array_split(self.random.permutation(scope), min(len(scope), self.pick([2, 2, 3])))
        return [tuple(sorted(part.tolist())) for part in parts]

    def product(self, scope, size, depth):
        children = [self.block(part, self.pick([size, size, self.width()]), depth + 1) for part in self.split(scope)]
        return pc.product(*(self.resized(child, size) for child in children))

    def sum(self, scope, size, depth):
        if self.sums and depth and self.chance(0.3):
            tie = self.pick(self.sums)
            children = [self.block(scope, child.size, depth + 1) for child in tie.children]
            return self.resized(pc.sum(*children, tie=tie), size)
        widths = [self.width() for _ in range(self.pick([1, 1, 2, 3]))]
        if not depth:
            widths.append(self.widest)
        children = [self.block(scope, width, depth + 1) for width in widths]
        weights = self.positive((size, sum(widths)), self.pick([1, 1, 0.6, 0.15]) if depth else 1)
        self.sums.append(pc.sum(*children, weights=weights, fixed=self.random.random(size) < 0.1))
        return self.sums[-1]

    def inputs(self, variable, size):
        values = self.sizes[variable]
        if self.by_size[values] and self.chance(0.2):
            return self.resized(pc.inputs(variable, tie=self.pick(self.by_size[values])), size)
        leaf, parameters = self.leaf(values, size)
        self.by_size[values].append(pc.inputs(variable, leaf, fixed=self.random.random(size) < 0.1, **parameters))
        return self.by_size[values][-1]

    def leaf(self, values, size):
        def uniform(low, high):
            return self.random.uniform(low, high, size)

        if values is None:
            return pc.Gaussian(), {"mean": uniform(-3, 3), "variance": uniform(0.3, 4)}
        table = self.positive((size, values), self.pick([1, 1, 0.7]))
        options = 2 * [(pc.Categorical(values), {"probabilities": table})]
        if size >= values:
            options.append((pc.Indicator(values), {"value": self.random.permutation(size) % values}))
        if values == 2:
            options.append((pc.Bernoulli(), {"p": uniform(0.02, 0.98)}))
        if not self.tables_only:
            options.append((pc.DiscretizedLogistic(values), {"location": uniform(0, values), "scale": uniform(0.5, 3)}))
        if not self.tables_only and values > 1:
            options.append((pc.Binomial(values - 1), {"p": uniform(0.1, 0.9)}))
        return self.pick(options)

    def decision(self, scope, size):
        """Each sum's children give disjoint values to one variable."""
        discrete = [variable for variable in scope if self.sizes[variable]]
        if len(scope) == 1 and (not discrete or self.chance(0.5)):
            return self.inputs(scope[0], size)
        if not discrete or (len(scope) < len(self.sizes) and len(scope) > 1 and self.chance(0.3)):
            return pc.product(*(self.decision(part, size) for part in self.split(scope)))
        variable = self.pick(discrete)
        values, rest = self.sizes[variable], tuple(other for other in scope if other != variable)
        if self.chance(0.5):
            cases = pc.inputs(variable, pc.Indicator(values))
        else:
            part = self.random.permutation(values) % min(values, 3)
            table = (part == np.arange(part.max() + 1)[:, None]) * self.random.uniform(0.1, 1, values)
            cases = pc.inputs(variable, pc.Categorical(values), probabilities=table)
        joint = cases[np.tile(np.arange(cases.size), 2)]
        if rest:
            joint = pc.product(joint, self.resized(self.decision(rest, self.width()), joint.size))
        weights, first = self.positive((size, cases.size), 0.9), self.random.random((size, cases.size)) < 0.5
        return pc.sum(joint, weights=np.hstack([weights * first, weights * ~first]))
