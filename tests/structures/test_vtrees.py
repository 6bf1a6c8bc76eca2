import numpy as np
import pytest

import pccore as pc

ROWS = np.random.default_rng(0).integers(2, size=(50, 7))


def test_a_variable_is_paired_with_a_balanced_tree_over_its_children():
    vtree = pc.Vtree.from_tree([-1, 0, 0, 0, 0, 4])
    assert (vtree.variables, vtree.root) == (6, 10)
    assert set(vtree.scopes()[6:]) == {0b110000, 0b000110, 0b111000, 0b111110, 0b111111}
    assert vtree.pairs[-1][0] == 0 and pc.Vtree.from_tree([-1]) == pc.Vtree([])


def test_a_deep_vtree_needs_no_recursion():
    assert pc.Vtree.from_tree(np.arange(5000) - 1).scopes()[-1] == 2**5000 - 1


@pytest.mark.parametrize("learn", [pc.independent, pc.markov, pc.chow_liu, pc.hclt, pc.hmm])
def test_a_circuit_follows_its_own_vtree(learn):
    circuit = learn(ROWS)
    assert pc.Vtree.of(circuit).is_followed_by(circuit)
    assert not pc.Vtree.of(learn(ROWS[:, :6])).is_followed_by(circuit)


def test_products_that_split_differently_share_no_vtree():
    a, b, c = (pc.inputs(v, pc.Bernoulli()) for v in range(3))
    left, right, flat = pc.product(pc.product(a, b), c), pc.product(a, pc.product(b, c)), pc.product(a, b, c)
    vtree = pc.Vtree.of(pc.build(pc.sum(flat, left)))
    assert vtree == pc.Vtree([(0, 1), (3, 2)]) and not vtree.is_followed_by(pc.build(right))
    with pytest.raises(pc.InputError, match="no vtree"):
        pc.Vtree.of(pc.build(pc.sum(left, right)))


@pytest.mark.parametrize("pairs", [[(0, 0)], [(0, 2)], [(0, 3), (1, 2)], [(0, 1, 2), (3,)]])
def test_what_is_no_tree_is_refused(pairs):
    with pytest.raises(pc.InputError, match="each pair joins"):
        pc.Vtree(pairs)
