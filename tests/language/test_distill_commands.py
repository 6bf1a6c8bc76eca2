"""`pccore language distill`, `score`, `export` and `import`, one after another."""

import json
from pathlib import Path

import pytest

import pclanguage as pl
from pccore.cli import main

DISTILL = "distill samples --states 5 --epochs 2 --iterations 1 --held-out 40 --device cpu --out hmm"


@pytest.fixture
def language(tiny_lm, tmp_path, monkeypatch, capsys):
    """The command's JSON, or its one message. It runs beside a folder of samples."""
    monkeypatch.chdir(tmp_path)
    pl.sample(tiny_lm, 200, "samples", length=6, workers=1, device="cpu")

    def run(line, status=0):
        capsys.readouterr()
        assert main(["language", *line.split(), "--json"]) == status
        out, err = capsys.readouterr()
        return err.partition("Error: ")[2] if status else json.loads(out)

    return run


def test_an_hmm_scores_the_same_after_a_trip_through_ctrlgs_format(language, tiny_lm):
    made = language(f"{DISTILL} --dtype bfloat16 --precision bfloat16x3")
    assert (made["states"], made["epochs"], made["sequences"], made["language_model"]) == (5, 2, 40, tiny_lm.name)
    assert made["log_likelihood"] < made["lm_log_likelihood"] < made["lm_log_likelihood_per_token"] < 0
    assert language(DISTILL)["resumed_from_step"] > made["resumed_from_step"] == 0
    language("export hmm --out theirs")
    assert "--force" in language("export hmm --out theirs", 2)
    assert "--force" in language("import theirs --out hmm", 2)
    language("import theirs --out back")
    before, after = (language(f"score {run} samples") for run in ("hmm", "back"))
    assert before["sequences"] == 200
    assert after["log_likelihood"] == pytest.approx(before["log_likelihood"], rel=1e-5)
    assert "dog" in language("generate back --keywords dog --no-inflect --case exact --max-tokens 4")["text"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("distill absent --states 5 --out hmm", "absent is not a folder of samples"),
        ("distill samples --states 1000000 --device cpu --out hmm", "Use fewer states"),
        (f"{DISTILL} --precision int8", "no precision"),
        ("score samples samples", "holds no distilled HMM"),
        ("export samples --out hmm", "holds no distilled HMM"),
        ("import samples --out hmm", "model.safetensors does not exist"),
    ],
)
def test_bad_input(language, line, message):
    assert message in language(line, 2)
    assert not Path("hmm").exists()
