import csv
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import pccore as pc


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_an_imported_table_scores_the_same(pccore):
    found = pccore.json("import test.csv test.zarr")
    assert (found["rows"], found["variables"]) == (300, 49)
    assert pccore.json("score hclt test.zarr") == pccore.json("score hclt/model.safetensors test.csv")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("scores.csv.gz", lambda path: np.loadtxt(path, skiprows=1)),
        ("scores.npy", np.load),
        ("scores.parquet", lambda path: pyarrow.parquet.read_table(path)["log_likelihood"].to_numpy()),
    ],
)
def test_score(pccore, name, read):
    found, expected = pccore.json(f"score hclt gaps.csv --out {name}"), pc.log_prob(pc.load("hclt"), "gaps.csv").numpy()
    assert read(name) == pytest.approx(expected)
    assert (found["rows"], found["log_likelihood"]) == (5, pytest.approx(expected.mean()))
    assert found["bits_per_dim"] == pytest.approx(-expected.mean() / 49 / math.log(2))


def test_scoring_block_by_block(pccore, monkeypatch):
    whole = pccore.json("score hclt test.csv")
    monkeypatch.setattr("pccore.learning.evaluation._BLOCK_CELLS", 49 * 70)
    assert pccore.json("score hclt test.csv")["log_likelihood"] == pytest.approx(whole["log_likelihood"])


def test_an_impossible_row_scores_null(pccore):
    Path("odd.csv").write_text("pet,year,size\ncat,2020,small\ncat,2020,big\n")
    found = pccore.json("score clt odd.csv --out scores.csv")
    assert (found["log_likelihood"], found["bits_per_dim"], found["impossible_rows"]) == (None, None, 1)
    assert "1 of 2 rows have probability zero" in found["notes"][0]
    assert np.loadtxt("scores.csv", skiprows=1) == pytest.approx([math.log(0.3), -math.inf])


def test_samples_have_the_tables_labels_and_follow_the_seed(pccore):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        assert pccore.json(f"sample clt --count 200 --seed {seed} --out {name}.csv")["rows"] == 200
    assert read_csv("a.csv") == read_csv("b.csv") != read_csv("c.csv")
    assert {(row["year"], row["size"]) for row in read_csv("a.csv")} == {("2020", "small"), ("2021", "big")}


def test_samples_keep_the_evidence(pccore):
    pccore.json("sample clt --count 20 --given year=2021 --out big.csv")
    assert {row["size"] for row in read_csv("big.csv")} == {"big"}
    assert pccore.json("sample hclt --count 2 --evidence gaps.csv --out filled.csv")["rows"] == 10
    for known, filled in zip(read_csv("gaps.csv"), read_csv("filled.csv")[::2], strict=True):
        assert all(value and known[name] in ("", value) for name, value in filled.items())


def test_prune_reports_before_and_after(pccore):
    found = pccore.json("prune hclt train.csv --fraction 0.5 --valid test.csv --out small.safetensors")
    circuit = pc.load("hclt")
    expected = pc.prune(circuit, pc.flow_importance(circuit, "train.csv"), 0.5)
    assert pc.load("small.safetensors").parameters.equal(expected.parameters)
    assert (found["edges"], found["before"]["edges"]) == (expected.edges, circuit.edges)
    assert found["valid_log_likelihood"] == pytest.approx(float(pc.log_prob(expected, "test.csv").mean()))
    assert found["before"]["log_likelihood"] == pytest.approx(float(pc.log_prob(circuit, "train.csv").mean()))


def test_prune_within_a_loss(pccore):
    found = pccore.json("prune hclt train.csv --loss 0.02 --epochs 1 --out small.safetensors")
    assert found["edges"] < found["before"]["edges"]
    assert found["log_likelihood"] >= 1.02 * found["before"]["log_likelihood"]


def test_a_stopped_pruning_goes_on_even_with_force_and_refuses_other_options(pccore, monkeypatch):
    line, epochs = "prune hclt train.csv --loss 0.02 --epochs 1 --out small.safetensors", []

    def stop_once(bar, report):
        epochs.append(report.epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("pccore.cli.prune.show_epoch", stop_once)
    assert pccore(line).status == 130 and pccore.json("status small.safetensors")["state"] == "stopped"
    assert "loss was 0.02, and is now 0.03" in pccore.refusal(line.replace("0.02", "0.03"))
    pccore.json(f"{line} --force")
    assert epochs[:3] == [1, 2, 3] and [path.name for path in Path().glob("*small*")] == ["small.safetensors"]


def test_prune_says_that_rows_became_impossible(pccore):
    outcome = pccore("prune clt pets.csv --fraction 0.9 --importance weight --out small.safetensors")
    lost = int(pc.log_prob(pc.load("small.safetensors"), "pets.csv").isinf().sum())
    assert lost and f"Pruning made {lost} rows impossible" in outcome.err and "-inf" in outcome.out


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("marginal pet=cat", 0.4),
        ("marginal pet=cat year=2021", 0.1),
        ("marginal year=2021 size=small", 0),
        ("conditional pet=dog --given year=2020", 1 / 3),
    ],
)
def test_probabilities(pccore, query, expected):
    (answer,) = pccore.json(f"query clt {query}")["answers"]
    assert answer["probability"] == pytest.approx(expected)
    assert answer["log_probability"] == (pytest.approx(math.log(expected)) if expected else None)


def test_posteriors(pccore):
    (answer,) = pccore.json("query clt posteriors --given pet=cat")["answers"]
    assert answer["posteriors"]["year"] == pytest.approx({"2020": 0.75, "2021": 0.25})
    assert answer["posteriors"]["pet"] == {"cat": 1, "dog": 0}
    assert pccore("query clt posteriors size --given pet=cat").out == "size  big: 0.25  small: 0.75\n"


def test_map_says_whether_it_is_exact(pccore):
    found = pccore.json("query clt map")
    assert found["exact"] and not found["notes"]
    assert found["answers"][0]["state"] == {"pet": "dog", "year": 2021, "size": "big"}
    found = pccore.json("query hclt map --given snp_00=1")
    assert not found["exact"] and "max-product" in found["notes"][0]


def test_queries_on_a_file_of_rows(pccore):
    Path("known.csv").write_text("pet\ncat\ndog\n")
    for name, query in ("marginal", ""), ("conditional", "size=big"), ("posteriors", "year"), ("map", ""):
        assert pccore.json(f"query clt {name} {query} --evidence known.csv --out {name}.csv")["rows"] == 2
    assert np.exp(np.loadtxt("marginal.csv", skiprows=1)) == pytest.approx([0.4, 0.6])
    assert np.exp(np.loadtxt("conditional.csv", skiprows=1)) == pytest.approx([0.25, 0.75])
    assert [float(row["year=2021"]) for row in read_csv("posteriors.csv")] == pytest.approx([0.25, 0.75])
    assert [row["year"] for row in read_csv("map.csv")] == ["2020", "2021"]
    assert "and 90 more rows" in pccore("query clt map --evidence pets.csv").out


def test_info(pccore):
    found, circuit = pccore.json("info hclt"), pc.load("hclt")
    assert (found["variables"], found["edges"], found["parameters"]) == (49, circuit.edges, circuit.parameter_count)
    assert found["structured_decomposable"] and not found["deterministic"]
    assert pccore.json("info clt")["deterministic"]
    assert "snp_00 to snp_47" in pccore("info hclt").out


def test_plots(pccore):
    assert pccore.json("plot hclt --out curves.png")["plot"] == "curves"
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert pccore.json("plot clt --circuit --out circuit.svg")["plot"] == "circuit"
    assert "small" in Path("circuit.svg").read_text()


def test_curves_show_the_history():
    history = pc.History()
    pc.fit(pc.hclt(rows := np.eye(4, dtype=int), 2), rows, epochs=2, rounds=1, fraction=0.3, callbacks=[history])
    likelihoods, edges = (list(panel.lines[0].get_ydata()) for panel in pc.plot_history(history).axes)
    assert likelihoods == [record["train_log_likelihood"] for record in history]
    assert edges == [record["edges"] for record in history]
