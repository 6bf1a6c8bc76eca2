import json
import shutil
import time
from operator import attrgetter
from pathlib import Path

import pytest
from hosts import eventually

import pccore as pc
from pccore.cli import progress_bar
from pccore.storage import status
from pccore.storage.events import Checkpointed, Recovered, Worked, announce


def test_a_finished_training_shows_its_last_epoch(pccore):
    found, last = pccore.json("status hclt"), pc.RunFolder("hclt").read_history()[-1]
    assert (found["state"], found["phase"], found["done"]) == ("finished", "Training", found["total"])
    assert all(found[name] == last[name] for name in ("epoch", "train_log_likelihood", "edges"))
    assert found["rows"] == 3 * len(pc.dataset("train.csv"))
    assert found["history"][0]["time"] < found["last_checkpoint"] <= found["time"]
    assert "finished" in pccore("status hclt").out


def test_work_is_seen_while_it_runs_and_a_second_sitting_continues_the_history(pccore, monkeypatch):
    monkeypatch.setattr("pccore.storage.vitals.BEAT_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt), pc.keeping_status(Path("a.vcf.unfinished")), progress_bar("Drawing") as bar:
        for event in Worked(10, 3.0, {0: 1.0, 1: 2.5}, 64), Worked(5, 1.0, {0: 1.0}), Recovered("a node died", 1):
            announce(event)
        announce(Checkpointed())
        bar.title = "Writing (block 3)"
        bar(3, 8)
        while (found := pccore.json("status a.vcf"))["done"] != 3:
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert [found[name] for name in ("state", "phase", "rows", "reduced_bytes")] == ["running", "Writing", 15, 64]
    assert [tuple(worker.values()) for worker in found["workers"]] == [(0, 2.0, 2.0), (1, 2.5, 0.5)]
    assert all(text in pccore("status a.vcf").out for text in ("stopped", "Writing: 3 of 8", "a node died"))

    before = pccore.json("status a.vcf")["history"]
    with pytest.raises(MemoryError), pc.keeping_status(Path("a.vcf.unfinished")):
        raise MemoryError
    found = pccore.json("status a.vcf")
    assert (found["state"], found["history"][: len(before)]) == ("failed", before)


@pytest.mark.parametrize(
    ("line", "slow", "phase"),
    [
        ("import train.csv new.arrow", "import_data", "Storing rows"),
        ("score hclt test.csv --out new.csv", "evaluate", "Scoring rows"),
        ("train train.csv --states 2 --epochs 1 --force --out hclt", "Recipe.circuit", "Learning the structure"),
    ],
)
def test_a_command_that_holds_no_folder_reports_beside_its_output(pccore, monkeypatch, line, slow, phase):
    monkeypatch.setattr("pccore.storage.vitals.BEAT_SECONDS", 0.01)
    work, out = attrgetter(slow)(pc), line.split()[-1]

    def once_seen(*arguments, **options):
        eventually(lambda: Path(f".{out}.status.json").exists() and pc.read_status(out)["latest"]["phase"] == phase, 20)
        assert pc.read_status(out)["state"] == "running"
        return work(*arguments, **options)

    monkeypatch.setattr(f"pccore.{slow}", once_seen)
    pccore.json(line)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("silent", "stuck", "state"), [(100, 1700, "running"), (130, 0, "vanished"), (0, 1900, "stalled")]
)
def test_silence_and_stalls_are_named(pccore, silent, stuck, state):
    stored = json.loads((path := Path("hclt/status.json")).read_text()) | {"state": "running"}
    stored["latest"] |= {"time": time.time() - silent, "last_progress": time.time() - silent - stuck}
    path.write_text(json.dumps(stored))
    assert pccore.json("status hclt")["state"] == state


def test_a_long_history_stays_small_and_spread_out(monkeypatch):
    monkeypatch.setattr(status, "MOST_READINGS", 20)
    history = []
    for moment in range(1000):
        history = [*status._thinned(history), {"time": moment}]
    times = [reading["time"] for reading in history]
    assert (len(times), times[0], times[-1]) == (20, 0, 999)
    assert max(map(int.__sub__, times[1:], times)) < 2 * 1000 / 19


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ("[]", "damaged"), ('{"format": "pccore-status", "version": 2}', "Upgrade pccore")],
)
def test_other_files_are_refused(pccore, text, message):
    Path("hclt/status.json").write_text(text)
    assert message in pccore.refusal("status hclt")
    shutil.rmtree("hclt")
    assert "Cannot read" in pccore.refusal("status hclt") and "Cannot read" in pccore.refusal("status train.csv")


def test_a_cluster_has_its_own_dashboard(pccore):
    assert "a cluster has its own" in pccore.refusal("score hclt test.csv --dashboard --address 127.0.0.1:1")
