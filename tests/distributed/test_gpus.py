"""Ray hands out GPUs by number whether or not they exist, so a machine with none shows who would get which."""

import os

import pytest

from pccore.distributed import embedded
from pccore.distributed.workers import start_workers


@pytest.fixture
def two_gpus(monkeypatch):
    usual = embedded.private_environment
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(embedded, "private_environment", lambda f: usual(f) | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}'})
    cluster = embedded.EmbeddedRay(workers=2, threads=1)
    try:
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(cluster.token))
        yield cluster.address
    finally:
        cluster.stop()


def test_each_actor_sees_one_gpu_of_its_own(two_gpus):
    def whereabouts(_):
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with start_workers(address=two_gpus) as workers:
        assert workers.count == 2
        devices = dict(workers.map(whereabouts, range(8)))
    assert sorted(devices.values()) == ["0", "1"]
