import os

import pytest

from pccore.distributed import placement
from pccore.distributed.placement import Placement, place, usable_cores
from pccore.errors import InputError

CPU, GPU = {"CPU": 16}, {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("nodes", "count", "threads", "device", "expected"),
    [
        ([CPU, CPU, {}], None, None, None, Placement(2, 16, 16, 0)),
        ([CPU, CPU], 3, None, None, Placement(3, 8, 8, 0)),
        ([CPU, CPU], 4, 2, None, Placement(4, 2, 2, 0)),
        ([CPU], 2, None, None, Placement(2, 4, 4, 0)),
        ([CPU, GPU, GPU], None, None, None, Placement(8, 8, 8, 1)),
        ([CPU, GPU], 12, None, "cuda", Placement(12, 2, 2, 0.333)),
        ([CPU, GPU], None, None, "cpu", Placement(2, 16, 16, 0)),
    ],
)
def test_placement_on_a_cluster(monkeypatch, nodes, count, threads, device, expected):
    monkeypatch.setattr(placement, "usable_cores", lambda: 8)
    assert place(nodes, count, threads, device, embedded=False) == expected


@pytest.mark.parametrize(
    ("count", "threads", "device"), [(33, None, None), (1, 17, None), (3, 9, None), (1, 1, "cuda")]
)
def test_a_cluster_that_is_too_small_is_refused(count, threads, device):
    with pytest.raises(InputError, match=r"do not fit|no GPU"):
        place([CPU, CPU], count, threads, device, embedded=False)


def test_embedded_workers_may_outnumber_the_cores(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 2)
    plan = place([{"CPU": 2}], 3, None, None, embedded=True)
    assert (plan.count, plan.threads) == (3, 1)
    assert plan.count * plan.cpus <= 2


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 6), ("150000 100000", 2), ("900000 100000", 6)])
def test_cores_respect_affinity_and_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(tmp_path / "cpu.max") == cores
