import numpy as np
import pytest
import torch

import pccore as pc
from pccore.distributed.partials import Piece, buckets, compacted


def mixed_circuit():
    """Large tables, between a small one and a Gaussian's moments."""
    leaves = pc.Categorical(3), pc.Categorical(5000), pc.Categorical(5000), pc.Categorical(2000), pc.Gaussian()
    return pc.build(pc.sum(pc.product(*(pc.inputs(v, leaf, 6) for v, leaf in enumerate(leaves)))))


@pytest.mark.parametrize("entries", [1, 50, 10**6])
def test_only_touched_rows_are_sent_and_they_add_up(entries, device):
    circuit, random = mixed_circuit().to(device), np.random.default_rng(0)
    rows = np.column_stack([random.integers(-1, [3, 5000, 5000, 2000], (90, 4)), random.normal(size=90)])
    flows = [pc.flows(circuit, part) for part in (rows[:50], rows[:0], rows[50:])]
    parts, layouts = zip(*(compacted(circuit.structure, own) for own in flows), strict=True)
    assert len(parts[0]) <= 6 * (1 + 3 + 3 * 50 + 3) and len(flows[0]) > 70_000
    total = np.zeros(len(flows[0]))
    for part, pieces in zip(parts, layouts, strict=True):
        for bucket in buckets(pieces, entries):
            bucket.add(total, part[bucket.sent])
    np.testing.assert_array_equal(total, sum(flows).cpu())


def test_small_tables_are_sent_whole(circuit):
    flows = torch.arange(float(circuit.structure.flow_start[-1]))
    sent, pieces = compacted(circuit.structure, flows)
    assert pieces == [Piece(0, len(flows), 1, None)] and np.shares_memory(sent, flows.numpy())
