import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from pccore.distributed.embedded import LOOPBACK, QUIET
from pccore.distributed.workers import WorkerError, start_workers
from pccore.errors import InputError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "number of workers"),
        ({"workers": 1.5}, "number of workers"),
        ({"workers": True}, "number of workers"),
        ({"threads": -1}, "number of threads"),
        ({"device": "gpu"}, "Use cpu, cuda"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"workers": 2, "device": "cuda:0"}, "Ray chooses"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        start_workers(**options)


@pytest.mark.parametrize(("threads", "expected"), [(None, 0), (1, 1)])
def test_threads_are_set_only_while_open(threads, expected):
    before = torch.get_num_threads()
    with start_workers(1, threads=threads and before + threads):
        assert torch.get_num_threads() == before + expected
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("rows", [[2, 1], [-1], [101], [0.5], [[1]], [True]])
def test_bad_batches_are_refused(circuit, data, rows):
    with start_workers(1) as workers, pytest.raises(InputError, match="batch"):
        workers.flows(circuit, workers.load(data), np.array(rows))


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, np.nan], [[1, 1]]])
def test_bad_weights_are_refused(data, weights):
    with start_workers(1) as workers, pytest.raises(InputError, match="weight"):
        workers.load(data.shard(0, 2), np.array(weights))


def test_rows_that_go_astray_are_noticed(circuit, data, monkeypatch):
    short = data.shard(0, 10)
    monkeypatch.setattr(short, "read", lambda: data.read(0, 9))
    with start_workers(1) as workers, pytest.raises(WorkerError, match="9 of 10 rows"):
        workers.flows(circuit, workers.load(short))


def test_closed_workers_and_foreign_shards_are_refused(circuit, data):
    with start_workers(1) as first, start_workers(1) as second, pytest.raises(InputError, match="other workers"):
        second.score(circuit, first.load(data))
    with pytest.raises(InputError, match="closed"):
        first.load(data)


def test_one_worker_needs_no_ray_and_several_say_that_they_do():
    script = """
import sys
sys.modules["ray"] = None
from pccore.distributed.workers import start_workers
assert "torch" not in sys.modules
print(list(start_workers().map(abs, [-1])))
start_workers(2)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[1]\n"
    assert "InputError: Several workers or an address need Ray" in run.stderr


def test_modules_beside_the_script_travel_to_other_machines(drive, tmp_path, monkeypatch):
    for name, value in (QUIET | LOOPBACK).items():
        monkeypatch.setenv(name, value)
    driver = drive("packing.py")
    assert driver.communicate(timeout=120) == ("", "")
    with pytest.raises(ModuleNotFoundError, match="beside"):
        pickle.loads((tmp_path / "near").read_bytes())
    leaf = pickle.loads((tmp_path / "foreign").read_bytes())
    assert leaf.log_prob(torch.ones(1), torch.tensor(3.0)) == -3
