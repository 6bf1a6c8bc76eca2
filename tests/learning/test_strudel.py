import itertools
import json

import numpy as np
import pytest
import torch

import pccore as pc
import pcgenomes as pg
from pccore.cli import main
from pccore.learning.strudel import splits
from pccore.learning.strudel.builder import Builder
from pccore.learning.strudel.choices import most_informative, questions_of
from pccore.learning.strudel.ensembles import Shared
from pccore.learning.strudel.freezing import as_circuit, freeze


def clustered(count, sizes=(2,) * 10, seed=0):
    """Rows from one mixture of six independent distributions, which no tree can express."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    cluster = random.integers(6, size=count)
    tables = [fixed.dirichlet([0.4] * size, 6).cumsum(1)[:, :-1] for size in sizes]
    return np.stack([(random.random((count, 1)) > table[cluster]).sum(1) for table in tables], 1).astype(np.int8)


def typed(rows, sizes):
    return pc.dataset(rows, leaves={v: pc.Categorical(size) for v, size in enumerate(sizes)})


def every_row(sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def score(circuit, rows):
    return float(pc.log_prob(circuit, rows).mean())


def counted(builder, columns):
    frozen = freeze(builder)
    counts = builder.graph.edges["count"][frozen.edges, None]
    return as_circuit(frozen, columns, frozen.weights(counts, 1.0), np.ones(1))


def left_out(circuit, rows):
    """The leave-one-out log-likelihood, from the circuit's own flows."""
    lengths, counts = circuit.structure.row_length, pc.edge_flows(circuit, rows).numpy().round()
    totals = np.repeat(np.add.reduceat(counts, np.cumsum(lengths) - lengths), lengths)
    used = counts > 0
    return counts[used] @ np.log((counts - 1 + 1 / np.repeat(lengths, lengths))[used] / totals[used])


@pytest.mark.parametrize("depth", [None, 0, 1, 9])
@pytest.mark.parametrize("sizes", [(2,) * 10, (3, 2, 5, 3, 2, 6)], ids=["binary", "categorical"])
def test_each_split_agrees_with_the_frozen_circuit(sizes, depth):
    rows = clustered(2200, sizes)
    train = typed(rows[:2000], sizes)
    builder = Builder(pc.chow_liu_tree(train), np.array(sizes), rows, 2000, 1.0)
    before, made = left_out(counted(builder, train.columns), train), 0
    for gain in itertools.islice(builder.splits(depth, 0.0), 12):
        circuit, made = counted(builder, train.columns), made + 1
        assert left_out(circuit, train) - before == pytest.approx(gain, abs=1e-6)
        assert builder.score == pytest.approx(200 * score(circuit, rows[2000:]), rel=1e-5)
        before += gain
    assert made >= 8
    probabilities = pc.log_prob(circuit, every_row(sizes)).exp()
    assert probabilities.min() > 0 and float(probabilities.sum()) == pytest.approx(1, abs=1e-5)
    assert pc.is_deterministic(circuit) and pc.Vtree.from_tree(pc.chow_liu_tree(train)).is_followed_by(circuit)


def test_the_edge_is_the_most_used_and_the_variable_the_most_informative(monkeypatch):
    rows, apply, seen = clustered(1000), splits.apply, []
    builder = Builder(pc.chow_liu_tree(rows), np.full(10, 2), rows, 1000, 1.0)
    end = builder.graph.variables["end"]

    def varying(edge, top):
        below = builder.values[top + 1 : end[top], builder.graph.route[top] == edge]
        return below, np.flatnonzero(np.ptp(below, axis=1))

    def checked(graph, split):
        counts = {(e, v): n for v in range(10) for e, n in enumerate(np.bincount(graph.route[v])) if n}
        assert split.counted == max(n for (e, v), n in counts.items() if len(varying(e, v)[1]))
        top = graph.units["variable"][graph.edges["unit"][split.edge]]
        information = pc.mutual_information(varying(split.edge, top)[0].T)
        totals = information.sum(1) - information.diagonal()
        assert totals[split.variable - top - 1] == pytest.approx(totals.max(), abs=1e-5)
        seen.append(split)
        apply(graph, split)

    monkeypatch.setattr(splits, "apply", checked)
    list(itertools.islice(builder.splits(1, 0.0), 15))
    assert len(seen) == 15


def test_only_the_nearest_variables_compete():
    noise, shared = np.random.default_rng(0).integers(2, size=(3, 200)), np.arange(200) % 2
    questions, chain = questions_of(np.vstack([noise, shared, shared])), np.full(5, 5, np.int32)
    assert most_informative(questions, chain, 0, np.arange(200), 3) < 3
    assert most_informative(questions, chain, 0, np.arange(200), 5) in (3, 4)


def test_it_starts_as_the_chow_liu_tree_and_improves_on_it():
    train, test = clustered(3000), clustered(3000, seed=1)
    tree, circuit = pc.chow_liu(train), pc.strudel(train)
    torch.testing.assert_close(
        pc.log_prob(pc.strudel(train, splits=0), test), pc.log_prob(tree, test), atol=1e-5, rtol=0
    )
    assert score(circuit, test) > score(tree, test) + 0.3
    assert score(pc.strudel(train, clustered(500, seed=2), depth=1), test) > score(tree, test) + 0.3
    torch.testing.assert_close(pc.fit(circuit, train).parameters, circuit.parameters)
    assert torch.equal(pc.strudel(train).parameters, circuit.parameters)


def test_noise_is_not_learned():
    train, test = np.random.default_rng(0).integers(2, size=(2, 2000, 30))
    assert score(pc.strudel(train), test) > score(pc.chow_liu(train), test) - 0.02


def test_missing_values_are_summed_out():
    train, test = clustered(3000), clustered(3000, seed=1)
    gaps = np.where(np.random.default_rng(0).random(train.shape) < 0.15, -1, train)
    circuit = pc.strudel(gaps[:2700], gaps[2700:])
    assert score(circuit, test) > score(pc.strudel(train), test) - 0.1 and pc.is_deterministic(circuit)


def test_labels_survive_filling_in():
    years = np.array([2020.0, 2025.0])[clustered(600)]
    years[::7, 2] = np.nan
    circuit = pc.strudel(pc.dataset({f"v{v}": column for v, column in enumerate(years.T)}, leaves="categorical"))
    assert circuit.columns[2].labels == (2020, 2025) and circuit.edges > 38


@pytest.mark.parametrize("learn", [pc.strudel, pc.strudel_ensemble])
@pytest.mark.parametrize(
    "rows", [[[0, 1, 1]], [[0], [1], [1]] * 9, [[0, 0, 0]] * 30], ids=["row", "column", "constant"]
)
def test_the_smallest_data(learn, rows):
    circuit = learn(np.array(rows))
    assert float(pc.log_prob(circuit, every_row([2] * len(rows[0]))).exp().sum()) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("bags", [1, 3])
def test_an_ensemble_is_a_circuit_that_finds_the_clusters(bags, tmp_path):
    train, test = clustered(1500), clustered(3000, seed=1)
    circuit = pc.strudel_ensemble(train, components=6, bags=bags, splits=2)
    assert circuit.edges == 6 * bags * (pc.strudel(train, splits=2).edges + 1)
    assert float(pc.log_prob(circuit, every_row([2] * 10)).exp().sum()) == pytest.approx(1, abs=1e-5)
    assert score(circuit, test) > score(pc.strudel(train, splits=2), test) + 0.05
    assert pc.is_structured_decomposable(circuit) and not pc.is_deterministic(circuit)
    pc.save(circuit, tmp_path / "model.safetensors")
    assert score(pc.load(tmp_path / "model.safetensors"), test) == score(circuit, test)


def test_shared_flows_give_the_circuits_likelihood():
    sizes = 3, 2, 4, 3, 2
    rows = clustered(1200, sizes)
    train = typed(rows[:1000], sizes)
    builder = Builder(pc.chow_liu_tree(train), np.array(sizes), rows, 1000, 1.0)
    list(itertools.islice(builder.splits(1, 0.0), 10))
    shared = Shared(builder)
    mixture = shared.fitted(3, np.ones(1000), np.random.default_rng(0))
    expected = pc.log_prob(as_circuit(shared.frozen, train.columns, *mixture), rows[1000:])
    np.testing.assert_allclose(np.logaddexp.reduce(mixture.log_joint(shared.held), 1), expected, rtol=1e-5)


def test_an_ensemble_chooses_its_size_and_one_component_is_strudel():
    train, test = clustered(1500), clustered(3000, seed=1)
    assert score(pc.strudel_ensemble(train), test) > score(pc.strudel(train), test)
    one = pc.strudel_ensemble(train, components=1, splits=5)
    torch.testing.assert_close(one.parameters, pc.strudel(train, splits=5).parameters)


@pytest.mark.parametrize(
    ("learn", "rows", "settings", "message"),
    [
        (pc.strudel, [[0.5, 1], [1.7, 0]], {}, "continuous"),
        (pc.strudel, [[0, 1]], {"splits": -1}, "`splits`"),
        (pc.strudel, [[0, 1]], {"depth": 1.5}, "`depth`"),
        (pc.strudel, [[0, 1]], {"pseudocount": 0}, "`pseudocount`"),
        (pc.strudel, [[0, 1]], {"edge_cost": np.nan}, "`edge_cost`"),
        (pc.strudel, [[0, 1]], {"valid": np.zeros((0, 2), int)}, "no rows"),
        (pc.strudel_ensemble, [[0, 1]], {"bags": 0}, "`bags`"),
        (pc.strudel_ensemble, [[0, 1]], {"components": 10**12}, "memory"),
        (pc.strudel_ensemble, [[0, 1], [1, -1]], {}, "missing values"),
    ],
)
def test_refusals(learn, rows, settings, message):
    with pytest.raises(pc.InputError, match=message):
        learn(np.array(rows), **settings)


def test_the_command_keeps_what_was_learned(tmp_path, capsys):
    rows = clustered(1500)
    np.save(tmp_path / "rows.npy", rows)
    assert main(["train", f"{tmp_path}/rows.npy", "--out", f"{tmp_path}/run", "--model", "strudel", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["train_log_likelihood"] == pytest.approx(score(pc.strudel(rows), rows))


@pytest.mark.parametrize(
    ("learn", "published"),
    [(pc.strudel, -6.06), pytest.param(pc.strudel_ensemble, -6.07, marks=pytest.mark.full)],
)
def test_nltcs_reaches_the_published_figure(real_data, learn, published):
    train, valid, test = (real_data / f"twenty/nltcs.{part}.data.gz" for part in ("train", "valid", "test"))
    assert score(pc.strudel(train, splits=0), test) == pytest.approx(-6.759, abs=1e-3)
    assert score(learn(train, valid), test) >= published


def test_the_805_set_reaches_the_thesis(real_data):
    assert score(pc.strudel(real_data / "genomes/805/train.csv.gz"), real_data / "genomes/805/test.csv.gz") >= -407.26


@pytest.mark.full
def test_the_10k_set_reaches_the_thesis(real_data):
    cohort = pg.open_cohort(real_data / "genomes/chr15_10k/chr15_10k.vcf.gz")
    names = np.char.add(cohort.samples[cohort.owner].astype(str), np.array(["_A", "_B"])[cohort.slot])
    held, rows = (
        np.isin(names, (real_data / "genomes/thesis_test_haplotypes.txt").read_text().split()),
        cohort.haplotypes(),
    )
    assert held.sum() == 961 and score(pc.strudel(rows[~held]), rows[held]) >= -459.61
