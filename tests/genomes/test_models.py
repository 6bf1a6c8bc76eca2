import itertools

import numpy as np
import pytest

import pccore as pc
import pcgenomes as pg
from pcgenomes.models import chains, contexts
from pcgenomes.models.rates import RateEM


def mosaics(count, sites, seed=0, founders=6, switch=0.02, mutation=0.002):
    random = np.random.default_rng(seed)
    panel = np.random.default_rng(0).integers(0, 2, (founders, sites))
    segment = (random.random((count, sites)) < switch).cumsum(1)
    copied = np.take_along_axis(random.integers(0, founders, (count, sites + 1)), segment, 1)
    return (panel[copied, np.arange(sites)] ^ (random.random((count, sites)) < mutation)).astype(np.int8)


@pytest.fixture(scope="module")
def labelled():
    rows = mosaics(120, 60)
    rows[:40, :30] = 1 - rows[:40, :30]
    return pg.cohort_from(rows, populations=["b"] * 20 + ["a"] * 40)


def small_chains(rows, groups, cuts):
    return chains.chains(contexts.cluster(rows, cuts, 3), groups), chains.starting_rates(len(cuts))


def test_chains_are_a_distribution():
    rows = mosaics(60, 9, switch=0.2)
    gated, rates = small_chains(rows, np.arange(60) % 3, [slice(0, 4), slice(4, 5), slice(5, 9)])
    circuit = gated.at(rates)
    probabilities = pc.log_prob(circuit, np.array([*itertools.product((0, 1), repeat=9)])).exp()
    assert pc.is_smooth(circuit) and pc.is_decomposable(circuit)
    assert probabilities.min() > 0 and probabilities.sum() == pytest.approx(1, abs=1e-5)


def test_backing_off_keeps_the_allele_frequencies():
    rows = mosaics(200, 80)
    gated, rates = small_chains(rows, np.zeros(200), contexts.cut(rows, np.zeros(80)))
    rates[:, : chains.MUTATION], rates[:, chains.MUTATION :] = 0.4, 0
    np.testing.assert_allclose(pc.posteriors(gated.at(rates))[0, :, 1], rows.mean(0), atol=1e-5)


@pytest.mark.parametrize("least", [1, 3, 10])
def test_states_are_never_too_small_and_lie_within_a_kind(least):
    rows, contigs = mosaics(200, 150), np.arange(150) >= 70
    cuts = contexts.cut(rows, contigs)
    assert [cut.start for cut in cuts] == [0, *(cut.stop for cut in cuts[:-1])] and 70 in [cut.start for cut in cuts]
    for block in contexts.cluster(rows, cuts, least):
        assert (block.patterns[block.pattern] == rows[:, block.sites]).all()
        assert len(block.patterns) <= contexts.MOST_PATTERNS and np.bincount(block.state).min() >= least
        assert len(set(zip(block.state, block.kind, strict=True))) == block.state.max() + 1


def test_rates_follow_the_held_out_rows():
    rows = mosaics(300, 120)
    found = []
    for mutation in (0.0, 0.02):
        gated, rates = small_chains(rows, np.zeros(300), contexts.cut(rows, np.zeros(120)))
        held, before = mosaics(200, 120, seed=1, switch=0, mutation=mutation), gated.at(rates)
        after = pc.fit(before, held, optimizer=RateEM(model=gated, rates=rates), epochs=4)
        assert pc.log_prob(after, held).mean() > pc.log_prob(before, held).mean()
        found.append(rates[:, chains.MUTATION + chains.FREQUENCIES.index(0.05)].mean())
    assert found[0] < 0.002 < 0.005 < found[1] < 0.03


def test_the_default_suits_the_sites():
    random = np.random.default_rng(0)
    ancestry = random.beta(0.3, 0.3, (200, 1))
    spread = random.random((200, 80)) < ancestry * random.random(80) + (1 - ancestry) * random.random(80)
    assert pg.train(pg.cohort_from(mosaics(200, 80))).name == "blocks"
    assert pg.train(pg.cohort_from(spread)).name == "ancestry"


def test_missing_alleles_cost_little():
    rows, test = mosaics(300, 100), mosaics(200, 100, seed=1)
    gaps = np.where(np.random.default_rng(0).random(rows.shape) < 0.05, -1, rows)
    gaps[:, 7] = -1
    test[:, 7] = -1
    whole, holed = (pg.train(pg.cohort_from(each), model="blocks").log_prob(test).mean() for each in (rows, gaps))
    assert holed > 1.08 * whole


@pytest.mark.parametrize("name", ["blocks", "ancestry"])
def test_populations_keep_their_shares_and_alleles(labelled, name):
    model, rows = pg.train(labelled, model=name), labelled.haplotypes()
    drawn, labels = model.sample(1500, seed=0)
    assert model.populations == ("a", "b") and labels.mean() == pytest.approx(1 / 3, abs=0.05)
    for label, real in enumerate((rows[40:], rows[:40])):
        assert np.abs(drawn[labels.repeat(2) == label].mean(0) - real.mean(0)).mean() < 0.04
    given = np.where(np.arange(60) < 30, rows[0], -1)
    drawn, labels = model.sample(50, seed=0, given=given)
    assert (drawn[:, :30] == rows[0, :30]).all() and labels.mean() > 0.9
    assert pg.train(labelled, model=name, labels=False).populations == ()


@pytest.mark.parametrize("name", ["blocks", "ancestry", "independent", "markov", "clt", "strudel", "hmm", "hclt"])
def test_a_run_comes_back(labelled, name, tmp_path):
    options = {"epochs": 2} if name in ("ancestry", "hmm", "hclt") else {}
    model, loaded = pg.train(labelled, tmp_path, model=name, **options), pg.load_model(tmp_path)
    assert (loaded.name, loaded.populations) == (name, model.populations)
    np.testing.assert_array_equal(pg.score(tmp_path, labelled).log_probs, model.log_prob(labelled.haplotypes()))
    assert pc.load(tmp_path).variables == 60
    assert not any(b"sample_1" in path.read_bytes() for path in tmp_path.rglob("*.*"))


def test_a_run_is_not_replaced_unasked(labelled, tmp_path):
    pg.train(labelled, tmp_path, model="clt")
    for other in ({"model": "markov"}, {"model": "clt", "cohort": pg.cohort_from(mosaics(120, 60, seed=5))}):
        with pytest.raises(pc.InputError, match="another training"):
            pg.train(**{"cohort": labelled, "out": tmp_path} | other)
    assert pg.train(labelled, tmp_path, model="markov", overwrite=True).name == pg.load_model(tmp_path).name == "markov"


@pytest.mark.parametrize("name", ["hmm", "ancestry"])
def test_an_interrupted_run_goes_on(labelled, tmp_path, name):
    def interrupt(report):
        if report.epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pg.train(labelled, tmp_path, model=name, epochs=9, callbacks=(interrupt,))
    resumed = pg.train(labelled, tmp_path, model=name, epochs=4, callbacks=(history := pc.History(),))
    assert [epoch["epoch"] for epoch in history] == [3, 4]
    assert [epoch["epoch"] for epoch in pc.RunFolder(tmp_path).read_history()] == [1, 2, 3, 4]
    with pytest.raises(pc.InputError, match="epochs"):
        pg.train(labelled, tmp_path, epochs=0, overwrite=True)
    assert pg.load_model(tmp_path).windows[0].circuit.parameters.equal(resumed.windows[0].circuit.parameters)


@pytest.mark.parametrize("file", ["genomes.json", "sites.arrow", "model.safetensors"])
def test_a_cut_run_is_refused(labelled, tmp_path, file):
    pg.train(labelled, tmp_path, model="independent")
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-30])
    with pytest.raises(pc.InputError, match=r"damaged|cut short"):
        pg.load_model(tmp_path)


@pytest.mark.parametrize(
    ("people", "options", "message"),
    [
        (5, {}, "would only repeat"),
        (30, {"model": "gan"}, "no model 'gan'"),
        (30, {"model": "clt", "states": 4}, "--states does not apply"),
        (30, {"model": "blocks", "least": 0}, "`least` must be"),
    ],
)
def test_refusals_leave_no_run(people, options, message, tmp_path):
    with pytest.raises(pc.InputError, match=message):
        pg.train(pg.cohort_from(mosaics(2 * people, 20)), tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_sites_are_matched_by_position_and_alleles(labelled):
    rows = labelled.haplotypes()
    sites = pg.Sites(["1"] * 60, np.arange(1, 61), ["A"] * 60, ["C"] * 60, ["."] * 60)
    model = pg.train(pg.cohort_from(rows[:, 10:50], sites[10:50]), model="clt")
    np.testing.assert_array_equal(
        pg.score(model, pg.cohort_from(rows, sites)).log_probs, model.log_prob(rows[:, 10:50])
    )
    with pytest.raises(pc.InputError, match="lacks 10 of the model's 40 sites, first 1:11:A:C"):
        pg.score(model, pg.cohort_from(rows[:, 20:], sites[20:]))


@pytest.mark.parametrize("name", ["blocks", "ancestry"])
@pytest.mark.parametrize("rows", [np.zeros((20, 1)), np.ones((20, 70)), np.eye(20), np.full((20, 3), -1)])
def test_odd_cohorts_train(rows, name):
    model = pg.train(pg.cohort_from(rows), model=name)
    assert np.isfinite(model.log_prob(1 - np.abs(rows))).all()


@pytest.mark.full
def test_workers_give_the_same_model(labelled):
    one, two = (pg.train(labelled, model="blocks", workers=n).log_prob(mosaics(50, 60, seed=1)) for n in (1, 2))
    np.testing.assert_allclose(one, two, rtol=1e-5)
