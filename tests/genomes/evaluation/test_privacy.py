import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import fisher_exact, mannwhitneyu

from pcgenomes.evaluation import privacy
from pcgenomes.evaluation.bits import pack


def verdict(artificial, train, test):
    real = privacy.measure_baseline(pack(train), pack(test))
    parts = [(rows, pack(artificial[rows])) for rows in np.array_split(np.arange(len(artificial)), 3)]
    return privacy.judge(privacy.measure_nearness(parts, real), real)


def failed(*sets):
    result = verdict(*sets)
    names = {name for name, check in result["checks"].items() if not check["passed"]}
    assert result["passed"] == (not names)
    return names


@pytest.fixture(scope="module")
def split(people):
    """Other real people, then the training and held-out sets."""
    return [people(count, seed=seed)[0] for seed, count in enumerate((600, 800, 300))]


@pytest.mark.parametrize(
    "shape", [{}, {"sites": 100}, {"sites": 60, "mutation": 0.001}], ids=["distinct", "near", "repeating"]
)
def test_other_real_people_pass(people, shape):
    for seed in range(0, 60, 3):
        assert not failed(*(people(count, seed=seed + i, **shape)[0] for i, count in enumerate((600, 400, 200))))


def test_the_held_out_set_itself_passes(split):
    _, train, test = split
    assert not failed(test, train, test)


@pytest.mark.parametrize("share", [0, 0.001, 0.01, 0.05])
def test_copies_fail_even_when_mutated(split, mutated, share):
    _, train, test = split
    assert failed(mutated(train, share), train, test) >= {"distance", "exposure", "membership"}


def test_heavily_mutated_copies_fail_by_membership_alone(split, mutated):
    _, train, test = split
    assert failed(mutated(train, 0.2), train, test) == {"membership"}


@pytest.mark.parametrize("share", [0, 0.01])
def test_one_copy_among_real_people_fails(split, mutated, share):
    others, train, test = split
    assert failed(np.vstack([others, mutated(train[:1], share)]), train, test) == {"copies"}


def test_a_few_mutated_copies_fail_even_if_real_people_have_twins(split, mutated):
    others, train, test = split
    train = np.vstack([train, mutated(train[-2:], 0.005)])
    assert failed(np.vstack([others, mutated(train[:30], 0.02)]), train, test) == {"exposure"}


def test_missing_alleles_do_not_hide_copies(split, mutated):
    others, train, test = split
    assert "copies" in failed(mutated(train, 0.5, to=-1), train, test)
    assert not failed(*(mutated(rows, 0.02, to=-1, seed=len(rows)) for rows in (others, train, test)))


def test_copies_fail_where_real_haplotypes_repeat(people):
    train, test = (people(400, 60, seed, mutation=0.001)[0] for seed in (0, 1))
    result = verdict(train, train, test)
    copies = (cdist(test, train).min(axis=1) == 0).sum() + ((cdist(train, train) == 0).sum(axis=1) > 1).sum()
    allowed = result["checks"]["copies"]["limit"]
    assert copies > 0 and not result["checks"]["copies"]["passed"]
    chances = [fisher_exact([[n, 400 - n], [copies, 800 - copies]], "greater").pvalue for n in (allowed, allowed + 1)]
    assert chances[0] >= privacy.CHANCE > chances[1]


def test_stretches_give_away_patchworks_of_training_people(people):
    others, train, test = (people(200, 4000, seed)[0] for seed in range(3))
    rng, real = np.random.default_rng(0), privacy.measure_baseline(pack(train), pack(test))
    patchwork = np.hstack([rng.permutation(part) for part in np.split(train, 20, axis=1)])
    assert privacy.stretch_membership(pack(patchwork), real, seed=0)["auc"] > 0.99
    assert privacy.stretch_membership(pack(others), real, seed=0)["auc"] == pytest.approx(0.5, abs=0.1)


def test_the_auc_counts_ties_as_half():
    rng = np.random.default_rng(0)
    members, others = rng.integers(2, 9, 300).astype(float), np.append(rng.integers(7, size=200), -np.inf)
    auc = mannwhitneyu(members, others).statistic / (300 * 201)
    false, true = privacy.roc(members, others)
    assert privacy.membership(members, others)["auc"] == pytest.approx(auc) == np.trapezoid(true, false)
    assert privacy.membership(np.zeros(50), np.zeros(50))["found_at_1_percent"] == pytest.approx(0.01)


def test_adversarial_accuracy_follows_its_definition(people):
    real, ours = people(60, 50)[0], people(60, 50, seed=1)[0]
    across = cdist(real, ours, "cityblock")
    own = [np.sort(cdist(rows, rows, "cityblock"), axis=1)[:, 1] for rows in (real, ours)]
    expected = (across.min(axis=1) > own[0]).mean(), (across.min(axis=0) > own[1]).mean()
    assert privacy.adversarial_accuracy(pack(real), pack(ours)) == pytest.approx(expected)


def test_neighbour_scores_show_copying_whatever_the_sizes(split):
    others, train, test = map(pack, split)
    real = privacy.measure_baseline(train, test)
    fair, copied = (privacy.neighbour_scores(rows, real, 300, seed=0) for rows in (others, train))
    assert fair["aats_train"] == pytest.approx(privacy.neighbour_scores(None, real, 300, 0)["aats_train"], abs=0.04)
    assert abs(fair["privacy_loss"]) < 0.04 and copied["privacy_loss"] > 0.12
