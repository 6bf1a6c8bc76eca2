import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import naive
import numpy as np
import pytest
import torch
from cases import case, close, every_case, threads

import pccore as pc
from pccore.kernels.cpu import engine, program
from pccore.kernels.cpu.folding import Folding
from pccore.kernels.engine import NO_BLOCKS

STRETCH = engine._EXACT_ROWS  # Each of this many float32 additions may round by 2 ** -24.


def uncached(circuit):
    """The same circuit without its compiled programs."""
    return pc.Circuit(type(circuit.structure)(*circuit.structure.__reduce__()[1]), circuit.parameters)


@every_case
def test_ordinary_circuits_stay_on_the_fast_path(name, redone):
    c = case(name)
    pc.log_prob(c.circuit, c.rows)
    pc.flows(c.circuit, c.rows)
    pc.sample(c.circuit, evidence=c.rows[c.truth.possible], seed=0)
    assert set(redone) == {0}


@pytest.mark.parametrize("make", [pc.hclt, pc.hmm, pc.naive_bayes, pc.rat_spn, pc.chow_liu, pc.markov])
def test_ready_made_structures_stay_on_the_fast_path(make, redone):
    random = np.random.default_rng(0)
    rows = np.cumsum(random.random((200, 300)) < 0.05, axis=1) % 2
    circuit = make(rows)
    pc.flows(circuit, rows)
    assert set(redone) == {0}


def test_only_the_rows_that_underflow_are_redone(redone):
    states = pc.inputs(0, pc.Bernoulli(), p=[0.5, 1e-30])
    for variable, p in (1, [0.5, 1e-30]), (2, [0, 0.5]):
        states = pc.sum(pc.product(states, pc.inputs(variable, pc.Bernoulli(), p=p)), weights=np.eye(2))
    rows = np.array([[0, 0, 0], [1, 1, 1], [1, 1, 0]], float)
    circuit = pc.build(pc.sum(states))
    close(pc.log_prob(circuit, rows), naive.log_prob(circuit, rows))
    assert redone == [1]


@pytest.mark.parametrize("name", ["mixed", "tables", "discrete-grown", "deterministic"])
@pytest.mark.parametrize("budget", [1, 20_000])
def test_recomputing_values_changes_nothing(name, budget, monkeypatch):
    c = case(name)
    evidence = c.rows[c.truth.possible]
    drawn = pc.sample(c.circuit, evidence=evidence, seed=0)
    monkeypatch.setattr(program, "BUDGET", budget)
    circuit = uncached(c.circuit)
    close(pc.flows(circuit, c.rows), naive.flat_flows(circuit, c.rows, found=c.flows))
    close(pc.unit_flows(circuit, c.rows), c.flows.units)
    assert torch.equal(pc.sample(circuit, evidence=evidence, seed=0), drawn)


@pytest.mark.parametrize("name", ["deterministic", "product"])
@pytest.mark.parametrize("count", [1, 3])
def test_many_rows_a_thread(name, count):
    c = case(name)
    rows, weights = np.tile(c.rows, (130, 1)), np.repeat(np.linspace(0, 2, 130), 200)
    with threads(count):
        close(pc.log_prob(c.circuit, rows), np.tile(c.truth.log_prob, 130))
        for given in None, weights:
            flows = pc.flows(c.circuit, rows, given) / 130
            close(flows, naive.flat_flows(c.circuit, c.rows, found=c.flows), STRETCH * 2.0**-24)


def test_rounding_stops_growing_after_one_stretch():
    c = case("product")
    rows = np.resize(c.rows, (STRETCH, c.circuit.variables))
    with threads(1):
        close(pc.flows(c.circuit, np.tile(rows, (5, 1))) / 5, pc.flows(c.circuit, rows).numpy(), 1e-6)


@pytest.mark.parametrize("flush", [False, True])
def test_the_callers_denormal_mode_is_kept(flush):
    c, smallest = case("tables"), np.float32(1e-30)
    flushed = torch.set_flush_denormal(flush) and flush
    try:
        pc.fit(c.circuit, c.rows, epochs=1, workers=1)
        pc.sample(c.circuit, 3)
        pc.sample(c.circuit, evidence={0: 1})
        assert (smallest * np.float32(1e-10) == 0) == flushed
    finally:
        torch.set_flush_denormal(False)


def test_concurrent_calls(backend):
    c = case("tables")
    circuit, expected = uncached(c.circuit), naive.flat_flows(c.circuit, c.rows, found=c.flows)

    def ask(factor):
        with pc.backend(backend):
            return pc.flows(circuit, c.rows, np.full(200, factor)) / factor, pc.log_prob(circuit, c.rows[factor:])

    with threads(2), ThreadPoolExecutor(4) as pool:
        for factor, (flows, scores) in enumerate(pool.map(ask, range(1, 17)), 1):
            close(flows, expected)
            close(scores, c.truth.log_prob[factor:])


def test_an_unknown_back_end_is_refused():
    with pytest.raises(pc.InputError, match="no back end 'gpu'"), pc.backend("gpu"):
        pass


@pytest.mark.full
def test_the_sixteen_lane_build(tmp_path):
    tests = Path(__file__).parents[1]
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = "import sys, pytest; from pccore.kernels.cpu.lanes import TILE; assert TILE == 16; sys.exit(pytest.main())"
    chosen = [
        "-q",
        "-p",
        "no:cacheprovider",
        "-m",
        "not full",
        "-k",
        "not torch",
        tests / "kernels",
        tests / "inference",
    ]
    result = subprocess.run([sys.executable, "-c", script, *chosen], env=generic, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.mark.parametrize("kind", ["plain", "complete", "tiny", "underflowing", "soft", "many", "sparse"])
@pytest.mark.parametrize("states", [3, 50])
def test_folded_sums_agree_with_torch(kind, states):
    random = np.random.default_rng(0)
    rows = random.integers(-(kind != "complete"), 2, (20_000 if kind == "many" and states < 50 else 150, 40))
    circuit = pc.hclt(rows[:150], states, tree=[-1, *35 * [0], 3, 36, 36, 36])
    if kind == "sparse":
        circuit = pc.prune(circuit, pc.weight_importance(circuit), 0.5)
    bunches = Folding(circuit.structure, NO_BLOCKS).blocks
    assert len(bunches) == 37 and sorted(bunch.sums for bunch in bunches.values() if bunch) == [2, 3, 8, 8, 8, 8]
    parameters = circuit.parameters * torch.tensor(random.uniform(0.5, 1.3, len(circuit.parameters))).float()
    if kind == "tiny":
        leaf = next(block for block in circuit.blocks if block.kind == "input" and block.variable == 1)
        parameters[leaf.span][:states] = 1e-36
    if kind == "underflowing":  # Each value is large enough to be folded, and three of them multiply to nothing.
        for block in circuit.blocks:
            if block.kind == "input" and block.variable < 12:
                parameters[block.span][:states] *= 1e-15
    circuit, weights = circuit.with_parameters(parameters), random.random(len(rows))
    soft = {1: [0.3, 2.0]} if kind == "soft" else None
    found = pc.log_prob(circuit, rows, soft=soft), pc.flows(circuit, rows, weights), pc.flows(circuit, rows[:70])
    exact = circuit.to(torch.float64)
    expected = pc.log_prob(exact, rows, soft=soft), pc.flows(exact, rows, weights), pc.flows(exact, rows[:70])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
