"""Offsets and files past 2^31 entries. The parameters are a sparse file, and pages of zeros cost nothing."""

import shutil

import numpy as np
import psutil
import pytest
import torch

import pccore as pc
from pccore.distributed.partials import buckets, compacted

STATES, LENGTH = 256, 4
CATEGORIES = 2**31 // STATES + 1000
USED = np.array([0, CATEGORIES - 500, CATEGORIES - 1])


@pytest.fixture
def chains(tmp_path):
    """A chain over three categories, and the same with two of them past the offset 2^31."""
    if psutil.virtual_memory().total < 12e9:
        pytest.skip("needs 12 GB of memory, which it reserves and does not use")
    noise = torch.Generator().manual_seed(0)
    initial, transitions, emissions = (torch.rand(size, STATES, generator=noise) for size in (1, STATES, 3))
    small = pc.tied_chain(initial[0].softmax(0), transitions.softmax(1), emissions.softmax(0), LENGTH, fixed=True)
    shapes = (STATES,), (STATES, STATES), (CATEGORIES, STATES)
    shape = pc.tied_chain(*(torch.empty(size, device="meta") for size in shapes), LENGTH, fixed=True)
    sparse = np.memmap(tmp_path / "parameters", np.float32, "w+", shape=len(shape.parameters))
    large = shape.with_parameters(torch.from_numpy(sparse))
    large.weights.copy_(small.weights)
    pc.chain_tables(large).emissions[USED] = pc.chain_tables(small).emissions
    return small, large, np.random.default_rng(0).integers(3, size=(20, LENGTH))


def test_likelihoods_and_flows(chains):
    small, large, rows = chains
    assert (USED[1] + STATES) * STATES > 2**31
    torch.testing.assert_close(pc.log_prob(large, USED[rows]), pc.log_prob(small, rows))
    found, expected = pc.chain_tables(large, pc.flows(large, USED[rows])), pc.chain_tables(small, pc.flows(small, rows))
    torch.testing.assert_close((*found[:2], found.emissions[USED]), tuple(expected))


@pytest.mark.full
def test_partial_flows(chains):
    _, large, rows = chains
    flows = pc.flows(large, USED[rows])
    sent, pieces = compacted(large.structure, flows)
    assert len(sent) == large.edges + 3 * STATES
    total = torch.from_numpy(np.zeros(len(flows), sent.dtype))
    for bucket in 2 * list(buckets(pieces, 1000)):
        bucket.add(total.numpy(), sent[bucket.sent])
    assert torch.equal(pc.chain_tables(large, total).emissions[USED], 2 * pc.chain_tables(large, flows).emissions[USED])


@pytest.mark.full
def test_a_model_file(chains, tmp_path):
    if psutil.virtual_memory().available < 14e9 or shutil.disk_usage(tmp_path).free < 20e9:
        pytest.skip("needs 14 GB of free memory and 20 GB of disk")
    small, large, rows = chains
    try:
        pc.save(large, file := tmp_path / "model.safetensors")
        assert file.stat().st_size > 4 * 2**31
        torch.testing.assert_close(pc.log_prob(pc.load(file), USED[rows]), pc.log_prob(small, rows))
    finally:
        file.unlink(missing_ok=True)
