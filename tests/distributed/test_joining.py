"""Joining a cluster by its address. The cluster is started as an embedded Ray is, so it too stays on loopback."""

import os
import socket
import sys

import pytest

from pccore.distributed.embedded import EmbeddedRay
from pccore.distributed.interface import WorkerError
from pccore.distributed.session import Session
from pccore.distributed.workers import start_workers
from pccore.errors import InputError


@pytest.fixture(scope="module")
def cluster():
    ray = EmbeddedRay(workers=2, threads=1)
    yield ray
    ray.stop()


@pytest.fixture
def address(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(cluster.token))
    return cluster.address


def test_workers_join_and_leave_a_cluster(cluster, address, circuit, data):
    environment = dict(os.environ)
    with start_workers(2, address=address, device="cpu") as workers, start_workers(1, device="cpu") as local:
        expected = local.flows(circuit, local.load(data)).flows
        assert workers.flows(circuit, workers.load(data)).flows.allclose(expected)
    assert not sys.modules["ray"].is_initialized()
    assert cluster.process.poll() is None
    assert dict(os.environ) == environment


def test_a_ray_that_the_caller_initialised_is_used_and_left_running(address, monkeypatch):
    callers = Session(address, None)
    callers.connect()
    ray = sys.modules["ray"]
    try:
        with start_workers(2, device="cpu") as workers:
            assert (workers.count, Session.current.embedded) == (2, None)
            monkeypatch.setattr("pccore.distributed.team.RESERVE_SECONDS", 1)
            with pytest.raises(WorkerError, match="no room"):
                start_workers(2, device="cpu")
        assert ray.is_initialized()
    finally:
        ray.shutdown()


def test_a_cluster_that_is_too_small_is_refused(address):
    with pytest.raises(InputError, match="do not fit"):
        start_workers(3, address=address, device="cpu")
    assert not sys.modules["ray"].is_initialized()


def test_a_wrong_token_is_refused(address, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("0" * 64)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    with pytest.raises(InputError, match="needs its token"):
        start_workers(address=address)


@pytest.mark.parametrize("bad", ["local", "", "127.0.0.1", "127.0.0.1:port", "ray://127.0.0.1:1", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(bad):
    with pytest.raises(InputError, match="Give HOST:PORT"):
        start_workers(address=bad)


def test_auto_never_starts_a_ray_with_the_defaults(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(InputError, match="Give HOST:PORT"):
        start_workers(address="auto")


def test_an_unreachable_address_is_refused():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="Cannot reach Ray"):
            start_workers(address=f"127.0.0.1:{closed.getsockname()[1]}")
    assert Session.current is None


@pytest.mark.full
def test_a_port_that_is_not_rays_is_refused(address):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="Cannot join Ray"):
        start_workers(address=f"127.0.0.1:{silent.getsockname()[1]}")
