"""What is launched, and what it is said to cost."""

import numpy as np
import pytest
from cases import NAMES, case
from on_triton import GPU, kernels
from pretend_device import DEVICE, pretending

import pccore as pc
from pccore.distributed.local import LocalWorkers
from pccore.kernels import backends
from pccore.kernels.cuda import costs, launching, ops
from pccore.kernels.cuda.plan import Plan
from pccore.kernels.cuda.tiles import H100, tiles_for
from pccore.kernels.inputs import Selection
from pccore.learning.optimizers import Step


def planned(circuit):
    s = circuit.structure
    return Plan(s, Selection.supplied(s).blocks, tiles_for(s, H100, "float32"))


def tree(parents, states=8):
    return pc.hclt(np.random.default_rng(0).integers(2, size=(20, len(parents))), states, tree=parents)


def test_a_chain_is_one_launch_and_a_tree_a_few():
    assert len(planned(tree(np.arange(2000) - 1)).schedule.upward.spans) == 1
    assert len(planned(tree((np.arange(255) - 1) // 2)).schedule.upward.spans) == 8


@pytest.mark.parametrize("name", NAMES)
def test_what_an_operation_reads_is_in_its_own_lane_or_an_earlier_launch(name):
    plan = planned(case(name).circuit)
    stages, place = plan.schedule.upward, {}
    for stage, span in enumerate(stages.spans):
        for first, last, *_ in stages.lanes[slice(*span)]:
            place |= dict.fromkeys(range(first, last), (stage, first))
    assert sorted(place) == list(range(len(plan.records)))
    for number, op in enumerate(ops.Op(*record) for record in plan.records):
        stored = [source for kind, source, *_ in plan.factors[op.first : op.last] if kind == ops.STORED]
        for need in {op.a, op.b, *stored} - {-1}:
            assert place[need][0] < place[number][0] or (place[need] == place[number] and need < number)


def test_each_pruned_sum_is_dense_or_sparse_by_its_own_edges():
    random, below = np.random.default_rng(0), pc.inputs(0, pc.Categorical(4), 512)
    for share in 0.6, 0.005:
        below = pc.sum(below, weights=(random.random((512, 512)) < share) + np.eye(512))
    assert planned(pc.build(pc.sum(below))).ops.kind[:2].tolist() == [ops.DENSE, ops.SPARSE]


@pytest.mark.skipif(GPU, reason="A GPU replays a graph in place of these launches.")
@pytest.mark.parametrize("shape", ["tree", "wide", "pruned", "chain"])
def test_the_launches_of_a_step_are_as_counted(shape, monkeypatch):
    rows = np.random.default_rng(0).integers(2, size=(64, 7))
    circuit = pc.hmm(rows, 512, tied=True) if shape == "chain" else pc.hclt(rows, 256 if shape == "wide" else 8)
    if shape == "pruned":
        circuit = pc.prune(circuit, circuit.weights, 0.8)
    launches, optimizer = [], pc.MiniBatchEM()
    monkeypatch.setattr(launching, "launch", lambda kernel, grid, *_, **__: launches.extend([kernel] * bool(grid[0])))
    monkeypatch.setattr(backends, "_is_wide_chain", lambda _: shape == "chain")
    with pretending() as rules, kernels():
        workers, moved = LocalWorkers(device=str(DEVICE)), circuit.to(DEVICE)
        shards = workers.load(pc.dataset(rows))
        for _ in range(2):
            launches.clear(), rules.work.clear()
            found = workers.flows(moved.with_parameters(moved.parameters), shards, np.arange(32))
            optimizer.update(moved, Step(found.flows, 2.0, 64.0, 0.5), None)
    assert costs.step_cost(circuit, 32).launches == pytest.approx(len(launches) + len(rules.work), rel=0.1)
