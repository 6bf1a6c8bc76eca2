import naive
import numpy as np
import torch
from cases import COUNTS, case, close, every_case

import pccore as pc


@every_case
def test_flows_and_leaf_statistics(name, backend):
    c = case(name)
    for count in COUNTS:
        rows = c.rows[:count]
        close(pc.unit_flows(c.circuit, rows), c.flows.units[:count])
        close(pc.flows(c.circuit, rows), naive.flat_flows(c.circuit, rows, found=c.flows))
    close(pc.edge_flows(c.circuit, c.rows), c.flows.edges.sum(0))


@every_case
def test_row_weights(name, backend):
    c = case(name)
    weights = np.random.default_rng(0).choice([0, 0.01, 1, 2.5], len(c.rows))
    expected = naive.flat_flows(c.circuit, c.rows, weights, c.flows)
    for scale in 1, 1e-12, 1e12:
        close(pc.flows(c.circuit, c.rows, weights * scale) / scale, expected)


@every_case
def test_top_down_is_the_mean_flow_of_the_circuits_own_rows(name, backend):
    c = case(name)
    close(pc.top_down(c.circuit), c.prior.shares @ naive.flows(c.circuit, c.prior.filled).units)


@every_case
def test_float64(name):
    c = case(name)
    circuit = c.circuit.to(torch.float64)
    close(pc.unit_flows(circuit, c.rows), c.flows.units, 1e-11)
    close(pc.flows(circuit, c.rows), naive.flat_flows(c.circuit, c.rows, found=c.flows), 1e-11)
