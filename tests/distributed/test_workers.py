"""Workers in this process and on Ray. The module shares one embedded Ray."""

import gc
import ipaddress
import itertools
import os
import socket
import stat
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch
from tables import clustered

import pccore as pc
from pccore.circuit import verbs
from pccore.circuit.families import Categorical
from pccore.circuit.memory import lending
from pccore.circuit.nodes import build
from pccore.distributed.session import Session
from pccore.distributed.workers import start_workers
from pccore.errors import InputError
from pccore.kernels import passes
from pccore.storage.events import Recovered, listening
from pccore.storage.stores import import_data


@pytest.fixture(scope="module")
def three():
    with start_workers(3, device="cpu") as workers:
        yield workers


@pytest.fixture(scope="module")
def two(three, circuit, data):
    """The first actor seems to be on another machine, so its vectors go through the object store."""
    with start_workers(2, threads=2, device="cpu") as workers:
        workers.load(data)
        workers._ready().team.members[0].near = False
        yield workers


@pytest.fixture
def one():
    with start_workers(device="cpu") as workers:
        yield workers


@pytest.fixture(params=["one", "two", "three"])
def workers(request):
    return request.getfixturevalue(request.param)


def assert_matches(total, circuit, rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    expected = passes.flows(circuit, rows, weights)
    scores = expected.log_prob.numpy()
    possible = np.isfinite(scores)
    if total.flows is not None:
        torch.testing.assert_close(total.flows, expected.flows, rtol=1e-5, atol=1e-6)
    assert total.log_likelihood == pytest.approx(weights[possible] @ scores[possible])
    assert total.weight == pytest.approx(weights.sum())
    assert (total.rows, total.impossible) == (len(rows), ((rows[:, 0] == 2) & (weights > 0)).sum())


@pytest.mark.parametrize("batch", [None, [0, 32, 33, 33, 49, 50, 66, 67, 100], [99], []])
@pytest.mark.parametrize("weighted", [False, True])
def test_any_number_of_workers_gives_the_same_totals(workers, circuit, data, batch, weighted):
    weights = np.arange(len(data)) % 4 / 2 if weighted else None
    shards = workers.load(data, weights)
    rows, picked = (None, slice(None)) if batch is None else [np.array(batch, int)] * 2
    flows, score = workers.flows(circuit, shards, rows), workers.score(circuit, shards, rows)
    assert len(shards) == len(data) and flows.flows is not None and score.flows is None
    for total in (flows, score):
        assert_matches(total, circuit, data.read()[picked], weights[picked] if weighted else None)


def test_workers_may_outnumber_rows(three, circuit, data):
    assert_matches(three.flows(circuit, three.load(data.shard(0, 1))), circuit, data.read(0, 1))


def test_actors_read_a_stored_data_set(three, circuit, data, tmp_path):
    stored = import_data(data, tmp_path / "rows.arrow")
    assert_matches(three.flows(circuit, three.load(stored)), circuit, data.read())


def test_new_parameters_and_structures_arrive_and_old_flows_stay(workers, circuit, data):
    shards = workers.load(data)
    first = workers.flows(circuit, shards)
    edited = circuit.with_parameters(circuit.parameters.clone())
    assert_matches(workers.flows(edited, shards), edited, data.read())
    edited.weights.mul_(0.5)
    assert_matches(workers.flows(edited, shards), edited, data.read())
    leaves = [verbs.inputs(0, Categorical(3), probabilities=[[0.4, 0.6, 0.0]])]
    leaves += [verbs.inputs(variable, Categorical(3), 300) for variable in (1, 2)]
    for other in (build(verbs.sum(verbs.product(*leaves))), circuit.to(torch.float64), circuit):
        assert_matches(workers.flows(other, shards), other, data.read())
    assert_matches(first, circuit, data.read())


def test_what_has_not_changed_is_not_sent_again(three, circuit, data):
    shards = three.load(data)
    three.score(circuit, shards)
    dispatcher = three._ready()
    structure, parameters = dispatcher._structure, dispatcher._transport._sent
    three.flows(circuit, shards)
    assert dispatcher._transport._sent is parameters
    three.flows(circuit.with_parameters(circuit.parameters.clone()), shards)
    assert dispatcher._structure is structure


def test_actors_on_this_machine_share_memory_with_the_driver(three, data):
    three.load(data)
    assert [member.near for member in three._ready().team.members] == [sys.platform == "linux"] * 3


@pytest.fixture(params=["driver", "collective"])
def transport(request, monkeypatch, workers):
    if workers.count > 1:
        monkeypatch.setattr(workers._ready(), "_choice", request.param)


@pytest.mark.parametrize("categories", [500, 5000], ids=["whole", "touched rows"])
def test_long_flows_add_up_by_either_transport(workers, transport, categories, monkeypatch):
    monkeypatch.setattr("pccore.distributed.transport.FAR_BUCKET", 7000)
    rows = np.random.default_rng(0).integers(-1, categories, (400, 3))
    circuit = build(verbs.sum(verbs.product(*(verbs.inputs(v, Categorical(categories), 67) for v in range(3)))))
    found = workers.flows(circuit, workers.load(pc.dataset(rows, circuit.columns)))
    torch.testing.assert_close(found.flows, pc.flows(circuit, rows), rtol=1e-5, atol=1e-6)


def test_flows_are_made_in_the_room_that_is_lent():
    rows = clustered(40, 5)
    for circuit in pc.hclt(rows, 4), pc.hmm(rows, 1024, tied=True):
        expected = pc.flows(circuit, rows)
        with lending(room := np.ones(len(expected), np.float32)):
            first, second = pc.flows(circuit, rows), pc.flows(circuit, rows[:9])
        assert first.data_ptr() == room.ctypes.data != second.data_ptr() and torch.equal(first, expected)


def test_an_optimizer_may_remember_the_flows_themselves(three, monkeypatch):
    class Lagging(pc.StepwiseEM):
        def update(self, circuit, step, memory):
            flows = step.flows if memory is None else step.flows + memory
            return pc.EM().update(circuit, step._replace(flows=flows), None)[0], step.flows

    monkeypatch.setattr(three._ready(), "_choice", "collective")
    rows = clustered(640, 10)
    alone, shared = (pc.fit(pc.hclt(rows, 2), rows, optimizer=Lagging(), epochs=2, workers=w) for w in (1, three))
    torch.testing.assert_close(shared.parameters, alone.parameters, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("optimizer", [pc.StepwiseEM(batch_size=50), pc.Anemone(batch_size=50)], ids=["step", "anem"])
def test_either_transport_trains_the_same_model(workers, transport, optimizer):
    rows, weights = clustered(400, 30), np.arange(400) % 3
    start, histories = pc.hclt(rows, 24), (pc.History(), pc.History())
    settings = {"optimizer": optimizer, "epochs": 2, "weights": weights, "rounds": 1, "fraction": 0.2}
    expected, found = (
        pc.fit(start, rows, rows[:99], workers=team, callbacks=[history], **settings)
        for team, history in zip((1, workers), histories, strict=True)
    )
    torch.testing.assert_close(pc.log_prob(found, rows), pc.log_prob(expected, rows), rtol=1e-5, atol=0)
    for one, other in zip(*histories, strict=True):
        assert one | {"seconds": 0} == pytest.approx(other | {"seconds": 0}, rel=1e-5)


def test_a_large_model_takes_several_steps_a_call_unless_its_optimizer_keeps_notes(three):
    calls, notes = [], []

    class Noting(pc.StepwiseEM):
        pure = False

        def update(self, circuit, step, memory):
            notes.append(step.size)
            return super().update(circuit, step, memory)

    rows = clustered(640, 40)
    start = pc.hclt(rows, 64)
    pc.fit(start, rows, epochs=2, workers=three, progress=lambda done, _: calls.append(done))
    assert len(calls) < 20 and calls[-1] == 640
    pc.fit(start, rows, optimizer=Noting(), epochs=1, workers=three)
    assert len(notes) == 10


def test_one_workers_exception_frees_the_others_of_its_group(three, monkeypatch):
    unlucky = next(three.map(lambda _: os.getpid(), [0]))

    class Failing(pc.StepwiseEM):
        def update(self, circuit, step, memory):
            self.calls.append(None)
            if os.getpid() == unlucky and len(self.calls) == 2:
                raise InputError("Only here.")
            return super().update(circuit, step, memory)

        calls = []  # noqa: RUF012

    monkeypatch.setattr(three._ready(), "_choice", "collective")
    rows = clustered(640, 10)
    with pytest.raises(InputError, match="Only here"):
        pc.fit(pc.hclt(rows, 2), rows, optimizer=Failing(), epochs=1, workers=three)
    pc.fit(pc.hclt(rows, 2), rows, epochs=1, workers=three)
    assert len(three._ready().team.members) == 3


def held(workers):
    if workers.count == 1:
        return [len(workers._held)]
    team = workers._ready().team
    calls = {member: member.actor.__ray_call__.remote(lambda self: len(self._worker._held)) for member in team.members}
    return team.gather(calls, "count")


def test_shards_are_freed_when_dropped_or_released(workers, circuit, data):
    gc.collect()
    released, dropped = workers.load(data), workers.load(data)
    assert held(workers) == [2] * workers.count
    released.release()
    del dropped
    assert held(workers) == [0] * workers.count
    with pytest.raises(InputError, match="released"):
        workers.flows(circuit, released)


def test_map_keeps_order_when_early_blocks_are_slow(workers):
    def square(block):
        time.sleep(0.1 * (block == 0))
        return np.array([block**2])

    results = list(workers.map(square, range(30)))
    assert [result.item() for result in results] == [block**2 for block in range(30)]
    assert results[0].flags.writeable
    assert list(workers.map(square, [])) == []


def test_map_looks_only_a_little_ahead(workers):
    blocks = itertools.count()
    assert next(workers.map(lambda block: time.sleep(0.2 * (block == 0)), blocks)) is None
    assert next(blocks) <= 4 * workers.count


def test_map_resumes_from_its_markers(workers, tmp_path):
    def failing(block):
        if block == 5:
            raise InputError("Block 5 is bad.")
        return block, "first"

    with pytest.raises(InputError, match=r"^Block 5 is bad\.$"):
        list(workers.map(failing, range(6), done=tmp_path / "done"))
    resumed = workers.map(lambda block: (block, "second"), range(7), done=tmp_path / "done")
    assert list(resumed) == [[block, "first" if block < 5 else "second"] for block in range(7)]
    assert len(list((tmp_path / "done").iterdir())) == 7


def test_a_result_that_cannot_be_recorded_leaves_no_marker(one, tmp_path):
    with pytest.raises(InputError, match="block 0 cannot be recorded"):
        list(one.map(lambda block: {block}, [1], done=tmp_path))
    assert not list(tmp_path.iterdir())


def test_an_actors_exception_is_raised_as_itself(three):
    with pytest.raises(ZeroDivisionError) as caught:
        list(three.map(lambda block: 1 / block, [1, 0]))
    assert caught.type is ZeroDivisionError


def test_a_function_that_cannot_travel_is_refused(three):
    lock = threading.Lock()
    with pytest.raises(InputError, match="Cannot send the function"):
        list(three.map(lambda _: lock.locked(), [0]))


def test_actors_get_their_threads_and_the_real_home(two):
    found = two.map(lambda _: (os.getpid(), torch.get_num_threads(), os.path.expanduser("~")), range(2))
    processes, threads, homes = map(set, zip(*found, strict=True))
    assert len(processes - {os.getpid()}) == 2
    assert (threads, homes) == ({2}, {os.path.expanduser("~")})


def test_an_embedded_ray_is_private(three, circuit, data):
    three.flows(circuit, three.load(data))
    ray = Session.current.embedded
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [connection for process in processes if process.is_running() for connection in process.net_connections()]
    assert any(connection.status == psutil.CONN_LISTEN for connection in sockets)
    for end in {end for connection in sockets for end in (connection.laddr, connection.raddr) if end}:
        assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    assert stat.S_IMODE(ray.folder.stat().st_mode) == 0o700


def test_an_address_cannot_be_joined_beside_an_embedded_ray(three):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(InputError, match="Close them first"):
        start_workers(1, address=f"127.0.0.1:{server.getsockname()[1]}")


def test_a_dead_actor_is_left_out_and_then_replaced(three, circuit, data, capsys):
    shards, events = three.load(data), []
    psutil.Process(next(three.map(lambda _: os.getpid(), [0]))).kill()
    with listening(events.append):
        assert_matches(three.flows(circuit, shards), circuit, data.read())
        assert [event.workers for event in events if isinstance(event, Recovered)] == [2]
        deadline = time.monotonic() + 120
        while len(events[-1].computing) < 3 and time.monotonic() < deadline:
            time.sleep(0.2)
            assert_matches(three.flows(circuit, shards), circuit, data.read())
    assert len(events[-1].computing) == 3
    assert capsys.readouterr().out == ""


def test_the_block_of_a_dead_actor_goes_to_another(three, tmp_path):
    def fatal_once(block):
        if block == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return -block

    assert list(three.map(fatal_once, range(20))) == [-block for block in range(20)]
    assert (tmp_path / "died").exists()
