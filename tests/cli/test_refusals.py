import errno
import gzip
import os
from pathlib import Path

import pytest

BAD_TABLES = {
    "ragged.csv": (b"pet,year,size\ncat,2020,small\ndog,2021\ncat,2020,small\n", "line 3"),
    "empty.csv": (b"", "empty"),
    "header.csv": (b"pet,year,size\n", "no rows"),
    "cut.csv.gz": (gzip.compress(b"pet,year,size\n" + b"cat,2020,small\n" * 1000)[:-20], "cut short"),
    "cut.parquet": (b"PAR1\x15\x00", "cut short"),
}


@pytest.mark.parametrize("name", BAD_TABLES)
@pytest.mark.parametrize("line", ["import {} new.zarr", "train {} --out new", "score clt {} --out new.csv"])
def test_bad_tables(pccore, line, name):
    content, cause = BAD_TABLES[name]
    Path(name).write_bytes(content)
    message = pccore.refusal(line.format(name) + " --header")
    assert name in message and cause in message


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("pet,year,size\ncat,2020,small\nfox,2020,small\n", ["line 3", "'pet'", "'fox' is not a known category"]),
        ("cat,2020\ncat,2021\ncat,2020\n", ["2 columns", "3 variables"]),
        ("pet,year\ncat,2020\n", ["lacks", "'size'"]),
    ],
)
def test_tables_that_do_not_match_the_model(pccore, content, parts):
    Path("new.csv").write_text(content)
    for line in "score clt new.csv", "train pets.csv --valid new.csv --out new", "prune clt new.csv --loss 0.1 --out m":
        message = pccore.refusal(line)
        assert all(part in message for part in ["new.csv", *parts])


@pytest.mark.parametrize(
    "line",
    [
        "info {}",
        "score {} pets.csv",
        "sample {} --count 1 --out new.csv",
        "query {} map",
        "prune {} pets.csv --fraction 0.5 --out new",
        "plot {} --out new.png",
        "train pets.csv --init {} --out new",
    ],
)
def test_a_model_that_is_not_one(pccore, line):
    Path("cut.safetensors").write_bytes(Path("clt/model.safetensors").read_bytes()[:-10])
    Path("folder").mkdir()
    for model in "pets.csv", "cut.safetensors", "folder", "absent":
        assert model in pccore.refusal(line.format(model))


WRITERS = [
    "import pets.csv {}.zarr",
    "score clt pets.csv --out {}.csv",
    "sample clt --count 5 --out {}.csv",
    "prune hclt train.csv --fraction 0.2 --out {}.safetensors",
    "query clt map --out {}.csv",
    "plot clt --out {}.png",
]


@pytest.mark.parametrize("line", WRITERS)
def test_a_file_is_replaced_only_by_force(pccore, line):
    target = Path(line.format("mine").split()[-1])
    target.write_text("mine")
    assert "--force" in pccore.refusal(line.format("mine"))
    pccore.json(line.format("mine") + " --force")
    assert target.is_dir() or target.read_bytes() != b"mine"


@pytest.mark.parametrize("line", [*WRITERS, "train pets.csv --out {}"])
def test_a_full_disk(pccore, monkeypatch, line):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("disk").mkdir()
    monkeypatch.setattr(os, "fsync", full)
    outcome = pccore(line.format("disk/new"))
    assert (outcome.status, outcome.out) == (2, "")
    assert "No space left on device. Free some space" in outcome.err
    assert [path for path in Path("disk").rglob("*") if path.is_file() and path.name != ".lock"] == []


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("train absent.csv --out new", "absent.csv"),
        ("train absent.csv --out . --force", "not a run folder"),
        ("train absent.csv --out pets.csv/new", "pets.csv is not a folder"),
        ("train pets.csv --out new --model forest", "Use one of hclt"),
        ("train pets.csv --out new --model clt --states 4", "--states does not apply"),
        ("train pets.csv --out new --order 2", "only to markov"),
        ("train pets.csv --out new --tied", "only to hmm"),
        ("train pets.csv --out new --model clt --step 0.1", "fitted by counting"),
        ("train pets.csv --out new --optimizer full --batch-size 8", "--batch-size does not apply"),
        ("train pets.csv --out new --optimizer adam", "no optimizer 'adam'"),
        ("train pets.csv --out new --fraction 0.5", "--rounds"),
        ("train pets.csv --out new --rounds 1 --fraction 75", "below 1"),
        ("train pets.csv --out new --rounds 1 --importance size", "no importance 'size'"),
        ("train pets.csv --out new --init clt --states 4", "--init"),
        ("train pets.csv --out new --states 0", "states"),
        ("train pets.csv --out new --states many", "--states"),
        ("train pets.csv --out new --epochs 0", "epochs"),
        ("train pets.csv --out new --pseudocount nan", "pseudocount"),
        ("train pets.csv --out new --workers 0", "workers"),
        ("train pets.csv --out new --device abacus", "abacus"),
        ("train pets.csv --out new --leaf gaussian", "joined by ="),
        ("train pets.csv --out new --leaf year=normal", "not a leaf"),
        ("train pets.csv --out new --drop colour", "no column 'colour'"),
        ("train pets.csv --out new --weights gaps.csv", "gaps.csv"),
        ("score absent pets.csv --out pets.csv", "pets.csv exists"),
        ("score absent pets.csv --out scores.xlsx", "does not name a format"),
        ("sample clt --count 0 --out new.csv", "--count"),
        ("sample clt --count 1 --out new.txt.zip", "does not name a format"),
        ("sample clt --count 1 --out new.csv --given year=2020 --given size=big", "probability zero"),
        ("sample clt --count 1 --out new.csv --given pet=cat --evidence pets.csv", "Keep one"),
        ("prune clt pets.csv --out new", "--fraction"),
        ("prune clt pets.csv --out new --fraction 1", "below 1"),
        ("prune clt pets.csv --out new --fraction 0.5 --epochs 2", "--loss"),
        ("prune clt pets.csv --out clt --fraction 0.5 --force", "is a folder"),
        ("query clt marginal", "NAME=VALUE"),
        ("query clt marginal pet=cat pet=dog", "two values"),
        ("query clt marginal pet=fox", "not a known category"),
        ("query clt marginal colour=red", "no column 'colour'"),
        ("query clt conditional pet=cat", "--given"),
        ("query clt conditional pet=cat --given year=2020 --given size=big", "probability zero"),
        ("query clt posteriors --given year=2020 --given size=big", "probability zero"),
        ("query clt posteriors colour", "no variable 'colour'"),
        ("query clt map pet=cat", "--given pet=cat"),
        ("plot hclt --circuit --out new.png", "a drawing can show"),
        ("plot hclt --out new.gif", ".png"),
        ("trian", "Did you mean 'train'"),
    ],
)
def test_bad_options(pccore, line, part):
    assert part in pccore.refusal(line)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("stats = 4", "Use states"),
        ("states = 4.5", "states"),
        ("states = true", "states"),
        ("states = [4]", "one value"),
        ("states: 4", "not TOML"),
    ],
)
def test_bad_config(pccore, text, part):
    Path("run.toml").write_text(text)
    message = pccore.refusal("train pets.csv --out new --config run.toml")
    assert "run.toml" in message and part in message
