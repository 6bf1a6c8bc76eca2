"""Workers and drivers are killed and frozen, on a cluster that stays on loopback."""

import importlib
import json
import os
import signal
import time
from itertools import product

import psutil
import pytest

import pccore as pc
from pccore.distributed.embedded import EmbeddedRay

pytestmark = pytest.mark.full

PHASES, HARMS = ("E-step", "reduction", "pruning", "checkpoint"), ("kill", "stall")
# Victim, harm, phase, transport, and whether the workers share the driver's memory.
FAULTS = [
    *((*fault, "driver", fault[2] != "reduction") for fault in product(("worker", "driver"), HARMS, PHASES)),
    ("worker", "kill", "E-step", "collective", False),
    ("worker", "kill", "reduction", "collective", True),
    ("worker", "stall", "reduction", "collective", False),
    ("driver", "kill", "checkpoint", "collective", True),
]


@pytest.fixture(scope="module")
def faults(scripts):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(scripts)
        yield importlib.import_module("faults")


@pytest.fixture(scope="module")
def address():
    cluster = EmbeddedRay(workers=4, threads=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(cluster.token))
        yield cluster.address
    cluster.stop()


@pytest.fixture(scope="module")
def pair(address):
    with pc.start_workers(2, threads=1, address=address, device="cpu") as workers:
        yield workers


@pytest.fixture
def workers(pair):
    """At full strength again."""
    team = pair._ready().team
    wait_until(lambda: team.surely(lambda: len(team.members) == 2))
    return pair


@pytest.fixture(scope="module")
def undisturbed(faults):
    history = pc.History()
    return faults.train(workers=1, device="cpu", callbacks=[history]), history


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("seed", range(len(FAULTS)), ids=["-".join(fault[:4]) for fault in FAULTS])
def test_a_run_ends_with_the_undisturbed_model(seed, faults, workers, address, undisturbed, drive, tmp_path):
    fault, run = faults.Fault(seed, *FAULTS[seed]), pc.RunFolder(tmp_path / "run")
    if fault.victim == "worker":
        with faults.suffering(fault, workers) as recoveries:
            faults.train(workers=workers, run=run)
        assert recoveries
    elif fault.harm == "kill":
        driver = drive("faults.py", run.path, address, json.dumps(fault))
        assert driver.wait(180) == -signal.SIGKILL, driver.stderr.read()
        faults.train(workers=workers if seed % 2 else 1, run=run)
        assert run.resumed_from_step > 0
    else:
        driver = drive("faults.py", run.path, address, json.dumps(fault))
        wait_until(lambda: driver.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        with pytest.raises(pc.InputError, match="Another process"):
            faults.train(workers=1, run=run)
        time.sleep(faults.PATIENCE + 1)
        driver.resume()
        assert driver.wait(180) == 0 and "Lost worker" not in driver.stderr.read()
    found, (expected, history), test = pc.load(run.path), undisturbed, faults.rows(300, 2)
    assert float(pc.log_prob(found, test).mean()) == pytest.approx(float(pc.log_prob(expected, test).mean()), rel=1e-5)
    for epoch, wanted in zip(run.read_history(), history, strict=True):
        assert epoch | {"seconds": 0} == pytest.approx(wanted | {"seconds": 0}, rel=1e-5)
    assert not list(run.path.rglob(".partial-*"))


def test_a_block_that_never_ends_goes_to_another_worker(workers, tmp_path):
    from pccore.distributed.failures import Deadlines

    def stuck_once(block):
        if block == 2 and not (tmp_path / "stuck").exists():
            (tmp_path / "stuck").write_text(str(os.getpid()))
            time.sleep(3600)
        return block

    workers._ready().team.deadlines = Deadlines(2)
    assert list(workers.map(stuck_once, range(30))) == list(range(30))
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "stuck").read_text())))


def test_work_that_kills_every_worker_is_given_up(workers, monkeypatch):
    monkeypatch.setattr("pccore.distributed.team.SPARE_ATTEMPTS", 0)
    with pytest.raises(pc.WorkerError, match="failed 3 times"):
        list(workers.map(os._exit, [1]))
    assert list(workers.map(abs, [-1])) == [1]
