import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc

ROWS = clustered(300, 8, 3, missing=0.1)
STRUCTURES = {
    "hclt": lambda: pc.hclt(ROWS, 7),
    "tied": lambda: pc.hmm(ROWS, 7, tied=True),
    "rat": lambda: pc.rat_spn(ROWS, 3, depth=2, repetitions=2),
    "markov": lambda: pc.markov(ROWS, 2),
}


@pytest.fixture(params=STRUCTURES)
def circuit(request):
    return pc.fit(STRUCTURES[request.param](), ROWS, epochs=3)


def test_pruning_equals_zeroing_the_least_important_weights(circuit):
    importance, table = pc.random_importance(circuit), pc.edge_table(circuit)
    sums = {}
    for edge, block, unit in zip(table["edge"], table["block"], table["unit"], strict=True):
        sums.setdefault((block, unit), []).append(int(edge))
    sums = {tuple(edges) for edges in sums.values()}
    best = {max(edges, key=lambda edge: importance[edge]) for edges in sums}
    removed = [edge for edge in importance.argsort()[: round(0.4 * circuit.edges)].tolist() if edge not in best]
    parameters = circuit.parameters.clone()
    parameters[removed] = 0
    for edges in map(list, sums):
        parameters[edges] /= parameters[edges].sum()
    pruned = pc.prune(circuit, importance, 0.4)
    assert pruned.edges <= circuit.edges - len(removed)
    np.testing.assert_allclose(pc.log_prob(pruned, ROWS), pc.log_prob(circuit.with_parameters(parameters), ROWS), 1e-5)


def test_pruning_leaves_no_unreachable_unit():
    circuit = pc.hclt(ROWS, 7)
    pruned = pc.prune(circuit, pc.random_importance(circuit), 0.99)
    assert pruned.units < circuit.units / 2
    assert pc.top_down(pruned).min() > 0


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_growing_without_noise_keeps_the_distribution(circuit, fraction):
    circuit = pc.prune(circuit, pc.flow_importance(circuit, ROWS), fraction)
    grown = pc.grow(circuit, noise=0, stickiness=0.8)
    assert grown.edges == 4 * circuit.edges - 2 * int((circuit.blocks[-1].weights > 0).sum())
    np.testing.assert_allclose(pc.log_prob(grown, ROWS), pc.log_prob(circuit, ROWS), rtol=1e-5)


def test_growing_multiplies_weights_by_normal_noise():
    circuit = pc.naive_bayes(ROWS, 2000)
    factors = pc.grow(circuit, noise=0.2, seed=1).weights / pc.grow(circuit, noise=0).weights
    assert float(factors.std()) == pytest.approx(0.2, abs=0.01)
    assert torch.equal(pc.grow(circuit, seed=1).parameters, pc.grow(circuit, seed=1).parameters)


def test_a_circuit_without_sums_grows_and_prunes_to_itself():
    circuit = pc.independent(ROWS)
    rewritten = pc.grow(pc.prune(circuit, pc.weight_importance(circuit), 0.5))
    assert torch.equal(rewritten.parameters, circuit.parameters)


def test_importances_rank_as_the_thesis_found():
    rows = clustered(1000, 20)
    circuit = pc.fit(pc.hclt(rows, 16), rows, epochs=10)
    flow, top_down, random = (
        pc.log_prob(pc.prune(circuit, importance(circuit, rows), 0.85), rows).mean()
        for importance in (pc.flow_importance, pc.top_down_importance, pc.random_importance)
    )
    assert min(flow, top_down) > random + 1
    np.testing.assert_allclose(pc.top_down_importance(circuit), pc.edge_flows(circuit, {}), rtol=1e-4)


def test_importance_of_the_wrong_length_is_refused(circuit):
    with pytest.raises(pc.InputError, match="one for each sum edge"):
        pc.prune(circuit, [1.0, 2.0], 0.5)
