import pickle

import naive
import numpy as np
import pytest
import torch
from cases import NAMES, case, close, every_case
from scipy.sparse import csr_array

import pccore as pc
from pccore.circuit.families import BUILT_IN
from pccore.circuit.nodes import rebuild, thaw


def coin(variable=0, units=2):
    return pc.inputs(variable, pc.Bernoulli(), units)


def test_blocks_give_back_what_was_given():
    a = pc.inputs(0, pc.Categorical(3), probabilities=[[1, 1, 2], [0, 3, 1]])
    b = pc.inputs(1, pc.Gaussian(), mean=[-1, 0, 5], variance=4)
    circuit = pc.build(pc.sum(pc.sum(pc.product(a[[1, 0, 1]], b), weights=[[1, 0, 3], [0, 2, 0]]), weights=[1, 4]))
    table, gaussian, product, inner, root = circuit.blocks
    close(table.parameters["probabilities"], [[0.25, 0.25, 0.5], [0, 0.75, 0.25]])
    close(torch.stack(list(gaussian.parameters.values())), [[-1, 0, 5], [4, 4, 4]])
    assert [index.tolist() for index in product.indices] == [[1, 0, 1], [0, 1, 2]]
    close(inner.weights, [[0.25, 0, 0.75], [0, 1, 0]])
    assert (gaussian.variable, root.children, product.kind) == (1, [inner], "product")
    assert (circuit.variables, circuit.units, circuit.edges, circuit.parameter_count) == (2, 11, 5, 17)
    edges = pc.edge_table(circuit)
    expected = [
        [0, 3, 0, 2, 0, 0.25],
        [1, 3, 0, 2, 2, 0.75],
        [2, 3, 1, 2, 1, 1],
        [3, 4, 0, 3, 0, 0.2],
        [4, 4, 0, 3, 1, 0.8],
    ]
    close(np.transpose(list(edges.values())), expected)
    with pytest.raises(AttributeError, match="only sum blocks"):
        _ = table.weights


def test_sparse_weights_are_the_same_as_dense_ones_and_are_not_changed():
    dense = np.array([[0, 2.0, 0, 2], [1, 0, 0, 0]])
    matrix = csr_array(dense)
    first, second = (pc.build(pc.sum(pc.sum(coin(0, 4), weights=weights))) for weights in (dense, matrix))
    assert first.structure.fingerprint == second.structure.fingerprint
    assert torch.equal(first.parameters, second.parameters) and (matrix.toarray() == dense).all()


def test_indexing_composes_and_one_unit_serves_all():
    a, b = pc.inputs(0, pc.Bernoulli(), p=[0.1, 0.2, 0.3]), pc.inputs(1, pc.Bernoulli(), p=[0.5, 0.7])
    circuit = pc.build(pc.sum(pc.product(a[::-1][[0, 1]], b[-1]), weights=[1, 1]))
    close(pc.log_prob(circuit, [1, 1]).exp(), [0.25 * 0.7])


def test_the_seed_fixes_drawn_parameters():
    root = pc.sum(pc.product(*(pc.inputs(v, leaf, 3) for v, leaf in enumerate([pc.Gaussian(), pc.Binomial(4)]))))
    first, again, other = (pc.build(root, seed=seed).parameters for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_circuit_with_shared_and_tied_blocks_trains():
    a = coin(0)
    shared = pc.product(a, pc.inputs(1, tie=a))
    circuit = pc.build(pc.sum(pc.sum(shared, units=2), shared))
    rows = np.repeat([[0, 0], [1, 1]], 50, axis=0)
    fitted = pc.fit(circuit, rows, optimizer=pc.EM(pseudocount=0), epochs=30)
    assert circuit.parameter_count == 4 + 4 + 4
    close(pc.log_prob(fitted, rows).mean(), np.log(0.5), 1e-3)


@every_case
def test_thawing_and_pickling_change_nothing(name):
    circuit = case(name).circuit
    for copy in rebuild(thaw(circuit)[-1], circuit), pickle.loads(pickle.dumps(circuit)):
        assert copy.structure.fingerprint == circuit.structure.fingerprint
        assert torch.equal(copy.parameters, circuit.parameters)


def test_traversals_count_the_paths_to_the_inputs():
    circuit = case("tables").circuit
    up = pc.upward(circuit, lambda _, below: sum(below) or 1)
    down = pc.downward(circuit, 1, lambda block, above: [sum(above)] * len(block.children))
    inputs = [block.number for block in circuit.blocks if block.kind == "input"]
    assert up[-1] == sum(sum(down[number]) for number in inputs) > len(inputs)


def test_the_twins_marginals_are_sums_over_its_whole_rows():
    c = case("mixed")
    close(naive.log_prob(c.circuit, c.rows), c.truth.log_prob)


def test_the_random_circuits_use_every_feature():
    circuits = [case(name).circuit for name in NAMES]
    blocks = [block for circuit in circuits for block in circuit.blocks]
    assert {type(block.leaf) for block in blocks if block.kind == "input"} == set(BUILT_IN)
    assert len({(block.kind, child.kind) for block in blocks for child in block.children}) == 6
    assert {circuit.blocks[-1].kind for circuit in circuits} == {"input", "product", "sum"}
    for s in case("mixed").circuit.structure, case("tables").circuit.structure:
        tied = np.bincount(s.group[s.group >= 0]) > 1
        assert tied[: s.sum_groups].any() and tied[s.sum_groups :].any() and np.bincount(s.child).max() > 1
        assert 0 < s.sparse.sum() < s.sum_groups and s.indexed.any() and s.fixed.any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pc.inputs(-1, pc.Bernoulli()), "numbered from 0"),
        (lambda: pc.inputs(0, pc.Bernoulli), "Give a leaf family"),
        (lambda: pc.inputs(0, pc.Bernoulli(), q=0.5), "takes the parameters p"),
        (lambda: pc.inputs(0, pc.Bernoulli(), p=1.5), "not valid"),
        (lambda: pc.inputs(0, pc.Bernoulli(), p=[]), "one value for each unit"),
        (lambda: pc.inputs(0, pc.Bernoulli(), 3, p=[0.1, 0.2]), "`units` is 3"),
        (lambda: pc.inputs(0, pc.Bernoulli(), 3, fixed=[True, False]), "one for each of the 3"),
        (lambda: pc.inputs(0, pc.Gaussian(), mean=[0, 1], variance=[1, 2, 3]), "one value for each unit"),
        (lambda: pc.inputs(0, pc.Gaussian(), mean=0, variance=0), "not valid"),
        (lambda: pc.inputs(0, pc.Categorical(3), probabilities=[1, 1]), r"\[units, 3\]"),
        (lambda: pc.inputs(0, pc.Categorical(2), probabilities=[0, 0]), "not valid"),
        (lambda: pc.inputs(0, pc.Indicator(2), value=2), "not valid"),
        (lambda: pc.inputs(0, tie=pc.sum(coin())), "tied only"),
        (lambda: pc.inputs(1, pc.Gaussian(), tie=coin()), "tied only"),
        (lambda: pc.inputs(1, tie=coin(), fixed=True), "fixed together"),
        (lambda: pc.Categorical(0), "whole number"),
        (lambda: coin()[[]], "at least one unit"),
        (lambda: pc.product(coin(0, 2), coin(1, 3)), "equal sizes"),
        (lambda: pc.product([coin()]), "its own argument"),
        (lambda: pc.sum(coin(), weights=[1, 2, 3]), r"\[units, 2\]"),
        (lambda: pc.sum(coin(), weights=[1, -1]), "not negative"),
        (lambda: pc.sum(coin(), weights=[[1, 1], [0, 0]]), "one above zero"),
        (lambda: pc.sum(coin(0, 3), tie=pc.sum(coin())), "as many units"),
        (lambda: pc.sum(coin(), units=2, tie=pc.sum(coin())), "`units` is 2"),
        (lambda: pc.build(coin()), "root has 2 units"),
        (lambda: pc.build(coin(1, 1)), "variables 0 to 1"),
        (lambda: pc.build(pc.sum(coin(), pc.inputs(0, pc.Categorical(3)))), "same values"),
        (lambda: pc.build(coin(0, 1), [pc.Column(pc.Bernoulli(), "a", ("x", "y", "z"))]), "3 labels"),
        (lambda: pc.build(coin(0, 1), dtype=torch.float16), "float32 or"),
        (lambda: pc.build(coin(0, 1)).with_parameters(torch.ones(3)), "takes 2 parameters"),
    ],
)
def test_mistakes_are_refused(make, message):
    with pytest.raises(pc.InputError, match=message):
        make()
