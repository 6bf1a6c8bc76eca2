"""Data and runs in a store: moto's S3 server, on loopback."""

import json
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from tables import clustered

import pccore as pc
from pccore.cli.app import main
from pccore.storage.objects import Unreachable, reaching, sizes_under

pytestmark = pytest.mark.full
ROWS = clustered(600, 12)


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    nothing = str(tmp_path_factory.mktemp("aws") / "none")
    settings = {
        "ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": nothing,
        "SHARED_CREDENTIALS_FILE": nothing,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setattr("pccore.storage.mirror.BEAT_SECONDS", 0.3)
        patch.setattr("pccore.storage.stored.SHARD_BYTES", 1200)
        with reaching("s3://bucket") as store:
            store.mkdir("bucket")
        yield store
    server.stop()


@pytest.fixture(scope="module")
def start():
    return pc.hclt(ROWS, 4)


@pytest.mark.parametrize("form", ["zarr", "arrow", "parquet"])
def test_a_data_set_goes_in_and_comes_back(store, form):
    url = f"s3://bucket/rows.{form}"
    assert np.array_equal(pc.import_data(ROWS, url).read(), ROWS)
    with pytest.raises(pc.InputError, match="exists"):
        pc.import_data(ROWS, url)
    assert np.array_equal(pc.import_data(ROWS[:250], url, overwrite=True).read(), ROWS[:250])
    shards = sorted(name for name in sizes_under(url) if not name.endswith(".json"))
    assert len(shards) == 3
    store.pipe_file(f"{url}/{shards[1]}", bytes(9999))
    with pytest.raises(pc.InputError, match="is damaged"):
        pc.dataset(url).read()
    store.rm_file(f"{url}/{shards[1]}")
    with pytest.raises(pc.InputError, match="is missing"):
        pc.dataset(url)


def test_the_commands_take_urls(store, tmp_path, monkeypatch, capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    store.pipe_file("bucket/table.csv", "\n".join(",".join(map(str, row)) for row in ROWS).encode())
    assert run("import s3://bucket/table.csv s3://bucket/table.zarr")["out"] == "s3://bucket/table.zarr"
    trained = run("train s3://bucket/table.zarr --out s3://bucket/command --states 4 --epochs 2 --workers 2")
    expected = float(pc.log_prob(pc.fit(pc.hclt(ROWS, 4), ROWS, epochs=2), ROWS).mean())
    assert trained["train_log_likelihood"] == pytest.approx(expected, rel=1e-5)
    assert run("score s3://bucket/command s3://bucket/table.csv")["log_likelihood"] == pytest.approx(expected, rel=1e-5)
    assert run("status s3://bucket/command")["state"] == "finished"
    assert main("sample s3://bucket/command --count 1 --out s3://bucket/drawn.csv".split()) == 2  # noqa: SIM905
    assert not list(tmp_path.iterdir())


def test_a_killed_drivers_run_goes_on_from_the_store(start, tmp_path):
    script = """
import os, sys, numpy as np, pccore as pc, pccore.learning.snapshots as snapshots
snapshots.INTERVAL = snapshots.SPACING = 0
rows, die = np.load(sys.argv[1]), lambda done, total: done == 192 and os._exit(9)
pc.fit(pc.hclt(rows, 4), rows, epochs=2, run="s3://bucket/killed", progress=die)
"""
    np.save(tmp_path / "rows.npy", ROWS)
    command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-c", script, tmp_path / "rows.npy"]
    assert subprocess.run(command, timeout=120).returncode == 9
    seen = []
    pc.fit(start, ROWS, epochs=2, run="s3://bucket/killed", progress=lambda done, _: seen.append(done))
    assert seen[0] == 256
    assert torch.equal(pc.load("s3://bucket/killed").parameters, pc.fit(start, ROWS, epochs=2).parameters)
    with pytest.raises(pc.InputError, match="s3://bucket/killed holds another training: seed was 0"):
        pc.fit(start, ROWS, epochs=2, seed=1, run="s3://bucket/killed")
    assert len(sizes_under("s3://bucket/killed/.lock")) == 1


def test_a_second_driver_is_refused(start):
    with pc.mirrored("s3://bucket/busy"), pytest.raises(pc.InputError, match="Another process is working"):
        pc.fit(start, ROWS, epochs=1, run="s3://bucket/busy")


def test_of_drivers_that_start_together_one_gets_the_run():
    outcomes = []

    def drive():
        try:
            with pc.mirrored("s3://bucket/race"):
                time.sleep(2)
            outcomes.append("trained")
        except pc.InputError:
            outcomes.append("refused")

    threads = [threading.Thread(target=drive) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["refused", "refused", "trained"]


def test_a_driver_that_lost_its_lease_writes_no_more(store, start):
    def take_over(report):
        store.pipe_file("bucket/taken/.lock/2", b"0")

    with pytest.raises(pc.InputError, match="taken over"):
        pc.fit(start, ROWS, epochs=1, run="s3://bucket/taken", callbacks=[take_over])
    assert not [name for name in sizes_under("s3://bucket/taken") if name.endswith(".safetensors")]


def test_other_objects_are_left_alone_and_missing_ones_named(store, start):
    store.pipe_file("bucket/mine.zarr/notes.txt", b"mine")
    with pytest.raises(pc.InputError, match="not a run folder"):
        pc.fit(start, ROWS, epochs=1, run="s3://bucket/mine.zarr")
    with pytest.raises(pc.InputError, match="not a stored data set"):
        pc.import_data(ROWS, "s3://bucket/mine.zarr", overwrite=True)
    assert sizes_under("s3://bucket/mine.zarr") == {"notes.txt": 4}
    for url in ("s3://bucket/absent.csv", "s3://no-bucket/rows.zarr"):
        with pytest.raises(pc.InputError, match="does not exist"):
            pc.dataset(url)


def test_an_outage_ends_no_work_and_loses_none(start, monkeypatch, tmp_path):
    def silent(*_, **__):
        raise Unreachable("No answer.")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    expected = pytest.raises(OSError, match="is kept in")
    with pytest.warns(UserWarning, match="goes on"), expected, pc.mirrored("s3://bucket/outage") as folder:
        monkeypatch.setattr("pccore.storage.mirror._Mirror.publish", silent)
        trained = pc.fit(start, ROWS, epochs=1, run=folder)
    assert pc.load(next(tmp_path.glob("pccore-run-*"))).parameters.equal(trained.parameters)
