import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from pccore.cli import main

DATASETS = Path(__file__).parents[2] / "datasets"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs command lines in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line):
        self.capsys.readouterr()
        return Outcome(main(shlex.split(line)), *self.capsys.readouterr())

    def json(self, line):
        outcome = self(f"{line} --json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    def refusal(self, line):
        """The one message of a command that must fail, and leave the folder as it was."""
        before = contents()
        outcome = self(line)
        assert (outcome.status, outcome.out) == (2, ""), outcome
        assert outcome.err.count("Error: ") == 1 and "Traceback" not in outcome.err
        assert contents() == before
        return outcome.err.partition("Error: ")[2]


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The sample data, a run `hclt` on it, and a run `clt` on a table of pets."""
    folder = tmp_path_factory.mktemp("prepared")
    shutil.copytree(DATASETS, folder, dirs_exist_ok=True)
    pets = ["cat,2020,small"] * 30 + ["cat,2021,big"] * 10 + ["dog,2020,small"] * 15 + ["dog,2021,big"] * 45
    (folder / "pets.csv").write_text("\n".join(["pet,year,size", *pets]) + "\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(shlex.split("train train.csv --out hclt --states 4 --epochs 3")) == 0
        assert main(shlex.split("train pets.csv --out clt --model clt --pseudocount 0")) == 0
    return folder


@pytest.fixture
def pccore(prepared, tmp_path, monkeypatch, capsys):
    """The command, in a copy of the prepared folder."""
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)
