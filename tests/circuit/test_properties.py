import itertools

import naive
import numpy as np
import pytest
from cases import NAMES, case
from random_circuits import random_circuit

import pccore as pc


def scopes(circuit):
    return pc.upward(circuit, lambda block, below: frozenset().union(*below) or frozenset([block.variable]))


def splits(circuit, kind):
    scope = scopes(circuit)
    return [[scope[child.number] for child in block.children] for block in circuit.blocks if block.kind == kind]


def smooth(circuit):
    return all(len(set(parts)) == 1 for parts in splits(circuit, "sum"))


def decomposable(circuit):
    return all(not a & b for parts in splits(circuit, "product") for a, b in itertools.combinations(parts, 2))


def vtrees(variables):
    """Each binary tree over the variables, as the set of its nodes' scopes."""
    first, *rest = sorted(variables)
    if not rest:
        yield {variables}
    for size in range(len(rest)):
        for others in itertools.combinations(rest, size):
            left = frozenset([first, *others])
            yield from ({variables} | a | b for a in vtrees(left) for b in vtrees(variables - left))


def one_tree(*circuits):
    shared = frozenset(range(min(circuit.variables for circuit in circuits)))
    wanted = {scope & shared for circuit in circuits for scope in scopes(circuit)} - {frozenset()}
    return all(smooth(c) and decomposable(c) for c in circuits) and any(wanted <= tree for tree in vtrees(shared))


def deterministic(circuit):
    positive = naive.unit_logs(circuit, naive.states(circuit)) > -np.inf
    sums = [block for block in circuit.blocks if block.kind == "sum"]
    return all(positive[children].sum(0).max() <= 1 for block in sums for children, _ in naive.wiring(block))


def any_graph(seed):
    """Mostly neither smooth nor decomposable."""
    random = np.random.default_rng(seed)
    nodes = [pc.inputs(v, pc.Indicator(), value=random.integers(2)) for v in (0, 1, 2)]
    unused = list(nodes)
    while len(unused) > 1:
        children = [unused.pop(), unused.pop()] + [nodes[random.integers(len(nodes))]] * (random.random() < 0.3)
        nodes.append((pc.sum if random.random() < 0.4 else pc.product)(*children))
        unused.insert(random.integers(len(unused) + 1), nodes[-1])
    return pc.build(unused[0])


def logical(seed):
    """Structured, with sparse sums over sparse tables, so that supports overlap or not by chance."""
    random = np.random.default_rng(seed)

    def sparse(rows, columns, density):
        return (random.random((rows, columns)) < density) | np.eye(columns, dtype=bool)[
            random.integers(columns, size=rows)
        ]

    def leaf(v):
        if random.random() < 0.5:
            return pc.inputs(v, pc.Indicator(3), value=random.integers(3, size=4))
        return pc.inputs(v, pc.Categorical(3), probabilities=sparse(4, 3, 0.2))

    left, right = (pc.sum(pc.product(leaf(v), leaf(v + 1)), weights=sparse(2, 4, 0.2)) for v in (0, 2))
    return pc.build(pc.sum(pc.product(left[[0, 0, 1, 1]], right[[0, 1, 0, 1]]), weights=sparse(1, 4, 0.4)))


def test_scope_properties():
    circuits = [any_graph(seed) for seed in range(60)]
    circuits += [random_circuit(seed, (2, 2, 2, 2), widest=2, root="product") for seed in range(20)]
    checks = (pc.is_smooth, smooth), (pc.is_decomposable, decomposable), (pc.is_structured_decomposable, one_tree)
    for check, twin in checks:
        expected = [twin(circuit) for circuit in circuits]
        assert [check(circuit) for circuit in circuits] == expected and len(set(expected)) == 2


def test_compatibility():
    circuits = [random_circuit(seed, (2,) * (3 + seed % 2), widest=2, deterministic=True) for seed in range(12)]
    pairs = list(itertools.product([*filter(one_tree, circuits), any_graph(1)], repeat=2))
    expected = [one_tree(*pair) for pair in pairs]
    assert [pc.are_compatible(*pair) for pair in pairs] == expected and len(set(expected)) == 2


def test_a_factorised_circuit_is_compatible_with_an_unstructured_one():
    other = case("tables").circuit
    factorised = pc.build(pc.product(*(pc.inputs(v, column.leaf) for v, column in enumerate(other.columns))))
    assert pc.are_compatible(factorised, other) and not pc.are_compatible(other, other)


def test_determinism_is_decided_on_structured_circuits():
    circuits = [logical(seed) for seed in range(90)]
    expected = [deterministic(circuit) for circuit in circuits]
    assert [pc.is_deterministic(circuit) for circuit in circuits] == expected and 10 < sum(expected) < 50


def test_determinism_is_never_claimed_wrongly():
    proved = [circuit for circuit in map(any_graph, range(60)) if pc.is_deterministic(circuit)]
    assert proved and all(map(deterministic, proved))


@pytest.mark.parametrize("name", NAMES)
def test_determinism_of_random_circuits(name):
    assert pc.is_deterministic(case(name).circuit) == deterministic(case(name).circuit)


def test_determinism_follows_new_parameters():
    circuit = pc.build(pc.sum(pc.inputs(0, pc.Indicator())))
    same_value = circuit.parameters.clone()
    same_value[circuit.edges :] = 1
    assert pc.is_deterministic(circuit) and not pc.is_deterministic(circuit.with_parameters(same_value))


def test_a_long_chain_is_checked_without_comparing_blocks(monkeypatch):
    circuit = pc.markov(np.eye(2, 3000, dtype=int), order=2)
    monkeypatch.delattr("pccore.circuit.determinism._Overlaps")
    assert pc.is_deterministic(circuit) and pc.is_structured_decomposable(circuit)
