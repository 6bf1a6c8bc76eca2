import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import pccore as pc
from pccore.learning.recipes import MODELS, OPTIMIZERS


def mean_log_prob(model, data):
    return float(pc.log_prob(pc.load(model), data).mean())


@pytest.mark.parametrize(
    ("options", "learn"),
    [
        ("--states 3", lambda data: pc.hclt(data, 3, seed=5)),
        ("--model hmm --states 3 --tied", lambda data: pc.hmm(data, 3, tied=True, seed=5)),
        ("--model mixture --states 3", lambda data: pc.naive_bayes(data, 3, seed=5)),
        (
            "--model rat-spn --states 3 --depth 2 --repetitions 2",
            lambda data: pc.rat_spn(data, 3, depth=2, repetitions=2, seed=5),
        ),
        ("--model independent", pc.independent),
        ("--model markov --order 2", lambda data: pc.markov(data, 2)),
        ("--model clt", pc.chow_liu),
    ],
)
def test_each_model_is_the_librarys(pccore, options, learn):
    found = pccore.json(f"train train.csv --out run --drop population --epochs 2 --seed 5 {options}")
    data = pc.dataset("train.csv", drop="population")
    expected = pc.fit(learn(data), data, epochs=2, seed=5)
    assert pc.load("run").parameters.equal(expected.parameters)
    assert found["train_log_likelihood"] == pytest.approx(mean_log_prob("run", data))
    assert (found["rows"], found["variables"], found["resumed_from_step"]) == (1200, 48, 0)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--optimizer anemone --batch-size 100 --step 0.2", {"optimizer": pc.Anemone(batch_size=100, step=0.2)}),
        ("--optimizer minibatch", {"optimizer": pc.MiniBatchEM()}),
        ("--optimizer full --pseudocount 3", {"optimizer": pc.EM(pseudocount=3)}),
        ("--pseudocount 3", {"optimizer": pc.StepwiseEM(pseudocount=3)}),
        ("--rounds 1 --fraction 0.5 --importance weight", {"rounds": 1, "fraction": 0.5, "importance": "weight"}),
        ("--valid test.csv", {"valid": "test.csv"}),
    ],
)
def test_training_on_from_a_model(pccore, options, settings):
    pccore.json(f"train train.csv --out run --init hclt --epochs 2 {options}")
    assert pc.load("run").parameters.equal(pc.fit(pc.load("hclt"), "train.csv", epochs=2, **settings).parameters)


def test_help_names_every_model_and_optimizer(pccore):
    text = pccore("train --help").out
    assert all(name in text for name in [*MODELS, *OPTIMIZERS])


def test_a_pseudocount_keeps_the_closed_form(pccore):
    assert pccore.json("train pets.csv --out run --model independent --pseudocount 20")["epochs"] == 1
    assert float(pc.log_prob(pc.load("run"), {"pet": "cat"})) == pytest.approx(math.log((40 + 10) / (100 + 20)))


@pytest.mark.parametrize("name", ["weights.csv", "weights.npy"])
def test_weights(pccore, name):
    weights = np.repeat([3.0, 0.5], [40, 60])
    (np.save if name.endswith(".npy") else np.savetxt)(name, weights)
    found = pccore.json(f"train pets.csv --out run --model independent --pseudocount 0 --weights {name}")
    assert float(pc.log_prob(pc.load("run"), {"pet": "cat"}).exp()) == pytest.approx(0.8)
    scores = pc.log_prob(pc.load("run"), "pets.csv").numpy()
    assert found["train_log_likelihood"] == pytest.approx(np.average(scores, weights=weights))


def test_a_finished_run_is_kept_until_forced(pccore):
    again = pccore.json("train train.csv --out hclt --model hclt --states 4 --epochs 3")
    assert again["resumed_from_step"] > 0 and "finished already" in again["notes"][0]
    assert "states was 4, and is now 2" in pccore.refusal("train train.csv --out hclt --states 2 --epochs 3")
    longer = pccore.json("train train.csv --out hclt --states 4 --epochs 4")
    assert (longer["resumed_from_step"], longer["epochs"]) == (again["resumed_from_step"], 4)
    forced = pccore.json("train train.csv --out hclt --states 2 --epochs 1 --force")
    assert (forced["resumed_from_step"], forced["epochs"]) == (0, 1)


def test_a_mixed_table_trains_and_its_id_is_pointed_out(pccore):
    random, rows = np.random.default_rng(0), 300
    table = {
        "id": np.arange(rows) + 1000,
        "city": random.choice(np.array(["Oslo", "Lima", None]), rows),
        "visits": random.poisson(20, rows),
        "balance": pa.array(random.normal(-50, 10, rows), mask=random.random(rows) < 0.1),
    }
    pyarrow.parquet.write_table(pa.table(table), "people.parquet")
    outcome = pccore("train people.parquet --out run --states 4 --epochs 3")
    assert outcome.status == 0 and "--drop id" in outcome.err and "Gaussian" in outcome.err

    found = pccore.json("train people.parquet --out other --states 4 --epochs 3 --leaf visits=gaussian")
    assert "--drop id" in found["notes"][0] and found["train_log_likelihood"] < 0
    leaves = {column["name"]: column["leaf"].partition("(")[0] for column in found["columns"]}
    assert leaves == {"city": "Categorical", "visits": "Gaussian", "balance": "Gaussian"}
    moments = pccore.json("query run posteriors balance city")["answers"][0]["posteriors"]
    assert moments["balance"] == pytest.approx({"mean": -50, "variance": 100}, rel=0.25)
    assert pccore.json("sample run --count 5 --out people.csv")["rows"] == 5
    assert Path("people.csv").read_text().startswith("city,visits,balance\n")


def test_two_workers_give_the_same_model(pccore):
    found = pccore.json("train train.csv --out run --states 4 --epochs 3 --workers 2 --threads 1")
    assert found["train_log_likelihood"] == pytest.approx(mean_log_prob("hclt", "train.csv"), rel=1e-5)


@pytest.mark.parametrize(
    ("model", "expected"), [("independent", -491.10), ("markov --order 5", -438.64), ("clt", -415.83)]
)
def test_published_baselines(pccore, real_data, model, expected):
    pccore.json(f"train '{real_data}/genomes/805/train.csv.gz' --out run --model {model}")
    found = pccore.json(f"score run '{real_data}/genomes/805/test.csv.gz'")
    assert found["log_likelihood"] == pytest.approx(expected, abs=0.02)


@pytest.mark.full
def test_defaults_reach_the_published_likelihood(pccore, real_data):
    pccore.json(f"train '{real_data}/genomes/805/train.csv.gz' --out run --workers 2")
    assert pccore.json(f"score run '{real_data}/genomes/805/test.csv.gz'")["log_likelihood"] >= -389.0
