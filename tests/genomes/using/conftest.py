import json
import shlex
from pathlib import Path

import pytest

import pcgenomes as pg
from pccore.cli import main


@pytest.fixture(scope="session")
def sample_data():
    return Path(__file__).parents[3] / "datasets" / "genomes"


@pytest.fixture(scope="session")
def split(sample_data, tmp_path_factory):
    """The simulated sample's training people, with their populations, and its test people."""
    folder = tmp_path_factory.mktemp("split")
    selection = pg.Selection(panel=sample_data / "populations.tsv", test_samples=sample_data / "test_samples.txt")
    train = pg.prepare(sample_data / "cohort.vcf.gz", folder / "a.vcz", test_out=folder / "b.vcz", selection=selection)
    return train, pg.open_cohort(folder / "b.vcz")


@pytest.fixture(scope="session")
def run(split, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    pg.train(split[0], folder)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return pg.load_model(run)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def genomes(capsys):
    """Runs a command. It gives the JSON, or the message of a refusal, which must leave no file behind."""

    def call(line, status=0):
        before = sorted(Path().rglob("*"))
        capsys.readouterr()
        found, (out, err) = main(["genomes", *shlex.split(line), "--json"]), capsys.readouterr()
        assert found == status, err
        if status == 0:
            return json.loads(out)
        assert not out and err.count("Error: ") == 1 and sorted(Path().rglob("*")) == before
        return err.partition("Error: ")[2]

    return call
