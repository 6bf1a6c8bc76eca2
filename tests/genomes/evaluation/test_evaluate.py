from dataclasses import replace

import allel
import numpy as np
import pytest

import pccore as pc
import pcgenomes as pg
from pcgenomes.evaluation import sets
from pcgenomes.evaluation.report import render


@pytest.fixture(scope="module")
def cohorts(people, as_cohort):
    """AGs that are other real people, then the training and held-out sets."""
    made = [people(count, 150, seed) for seed, count in enumerate((120, 160, 80))]
    names = ("ag", "train", "test")
    return [as_cohort(rows, name, populations=labels) for (rows, labels), name in zip(made, names, strict=True)]


@pytest.fixture(scope="module")
def values(cohorts):
    return pg.evaluate(*cohorts).values


def test_scores_are_those_of_the_single_measures(cohorts, values):
    ours, train, test = (cohort.haplotypes() for cohort in cohorts)
    found = values["sets"][0]
    assert (values["within"], values["between"]) == pytest.approx(pg.within_between(ours, test))
    assert (values["real"]["within"], values["real"]["between"]) == pytest.approx(pg.within_between(train, test))
    assert found["pca_1_2"] == pytest.approx(pg.thesis_scores(ours, test)["pca_1_2"])
    assert found["frequency_r"] == pytest.approx(np.corrcoef(ours.mean(axis=0), test.mean(axis=0))[0, 1])
    assert found["privacy"]["nearest_train_mean"] == pytest.approx(pg.nearest_distances(ours, train).mean())
    assert values["real"]["privacy"]["nearest_train_mean"] == pytest.approx(pg.nearest_distances(test, train).mean())
    assert values["test"]["tajima_d"] == pytest.approx(allel.tajima_d(allel.HaplotypeArray(test.T).count_alleles()))
    assert values["privacy_passed"] is True and values["model_privacy_passed"] is None


@pytest.mark.full
def test_the_standard_error_is_the_spread_over_fresh_sets(people, as_cohort, cohorts):
    draws = [people(200, 150, seed, mutation=0.1)[0] for seed in range(10, 40)]
    spread = np.std([pg.within_between(rows, cohorts[2].haplotypes()) for rows in draws], axis=0)
    found = pg.evaluate([as_cohort(rows, "ag") for rows in draws[:4]], *cohorts[1:]).values["sets"]
    assert [each["name"] for each in found] == ["ag (1)", "ag (2)", "ag (3)", "ag (4)"]
    errors = np.mean([(each["within_error"], each["between_error"]) for each in found], axis=0)
    assert errors == pytest.approx(spread, rel=0.4)


def test_lost_sites_and_misplaced_populations_show(cohorts, values, as_cohort):
    ours, train, test = cohorts
    rows, varies = ours.haplotypes(), train.haplotypes().std(axis=0) > 0
    rows[:, :30] = 0
    crossed = as_cohort(rows, "ag", populations=np.where(ours.populations == "north", "south", "north"))
    wrong, unlabelled = pg.evaluate({"a": crossed, "b": as_cohort(ours.haplotypes(), "ag")}, train, test).values["sets"]
    right = values["sets"][0]
    assert wrong["lost_sites"] == (varies & (rows.std(axis=0) == 0)).sum() > 25
    assert wrong["spectrum_distance"] > right["spectrum_distance"] + 0.05
    assert right["populations"]["north"]["offset"] < 0.5 < 1 < wrong["populations"]["north"]["offset"]
    assert not unlabelled["labelled"] and unlabelled["populations"]["north"]["offset"] is None
    assert unlabelled["populations"]["north"]["share"] == pytest.approx((ours.populations == "north").mean(), abs=0.02)


def test_tiles_order_and_extra_sites_change_nothing(cohorts, values, as_cohort, monkeypatch):
    monkeypatch.setattr(sets, "TILE_ROWS", 50)
    monkeypatch.setattr(sets, "TILE_SITES", 64)
    ours = cohorts[0]
    order = np.append(np.random.default_rng(0).permutation(150), 0)
    sites = ours.sites[order]
    sites = replace(sites, contig="chr" + sites.contig, position=np.append(sites.position[:-1], 7))
    with pytest.warns(UserWarning, match="1 sites of ag"):
        again = pg.evaluate(as_cohort(ours.haplotypes()[:, order], "ag", sites, ours.populations), *cohorts[1:])
    assert again.values == values


def test_privacy_covers_every_haplotype_of_a_large_set(people, as_cohort, monkeypatch):
    monkeypatch.setattr(sets, "MOST_ROWS", 30)
    ours, train, test = (as_cohort(people(120, 1500, seed)[0], name) for seed, name in enumerate("abc"))
    rows = np.vstack([ours.haplotypes()[:-1], train.haplotypes([5])])
    result = pg.evaluate([ours, as_cohort(rows, "leaky")], train, test).values
    assert [each["privacy"]["passed"] for each in result["sets"]] == [True, False] and not result["privacy_passed"]
    assert (result["sets"][1]["compared"], result["sets"][1]["haplotypes"]) == (30, 120)
    assert result["sets"][1]["privacy"]["closest"][0] == {
        "sample": "leaky59",
        "number": 60,
        "haplotype": 2,
        "distance": 0,
    }


def test_missing_alleles_hardly_move_the_scores(cohorts, values, as_cohort, mutated):
    rows = mutated(cohorts[0].haplotypes(), 0.03, to=-1)
    rows[:, 3] = -1
    with pytest.warns(UserWarning, match="2 haplotypes of ag lack"):
        found = pg.evaluate(as_cohort(np.vstack([rows, np.full((2, 150), -1)]), "ag"), *cohorts[1:]).values["sets"][0]
    assert (found["haplotypes"], found["left_out"]) == (120, 2)
    assert found["missing_alleles"] == pytest.approx((rows < 0).mean())
    for key, change in {"within": 0.3, "between": 0.3, "ld": 0.02, "frequency_r": 0.005, "pca_1_2": 0.002}.items():
        assert found[key] == pytest.approx(values["sets"][0][key], abs=change)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sites", [pytest.param(1, marks=pytest.mark.full), 150])
def test_a_set_that_never_varies_still_gets_a_report(cohorts, as_cohort, sites):
    train, test = (as_cohort(cohort.haplotypes()[:, :sites], cohort.name) for cohort in cohorts[1:])
    evaluation = pg.evaluate(as_cohort(np.ones((20, sites), np.int8), "ag"), train, test)
    assert evaluation.values["sets"][0]["ld"] is None and evaluation.values["sets"][0]["pca_1_2"] > 0.3
    assert "Too few sites vary" in render(evaluation)


def test_a_model_that_memorises_fails_on_its_own(cohorts, as_cohort, people):
    ours, train, test = cohorts
    plain, memorising = pg.train(train, model="independent"), pg.train(train, model="markov", order=10)
    assert pg.evaluate(ours, train, test, model=plain).values["model_privacy_passed"] is True
    evaluation = pg.evaluate(ours, train, test, model=memorising)
    found = evaluation.values
    assert found["privacy_passed"] and found["model_privacy_passed"] is False
    assert found["model"]["test_log_likelihood"] == pytest.approx(memorising.log_prob(test.haplotypes()).mean())
    assert "likelihood tells who was in the training set" in render(evaluation)
    with pytest.raises(pc.InputError, match="of the model's 200 sites"):
        pg.evaluate(ours, train, test, model=pg.train(as_cohort(people(20, 200)[0], "x"), model="independent"))


def test_mismatches_are_refused(cohorts, as_cohort):
    ours, train, test = cohorts
    rows, sites = ours.haplotypes(), ours.sites
    refused = {
        "ag lacks 1 of the training set's 150 sites, first 1:100:A:G": as_cohort(rows[:, 1:], "ag", sites[1:]),
        "150 of them with REF and ALT swapped": as_cohort(rows, "ag", replace(sites, ref=sites.alt, alt=sites.ref)),
        "genome build": as_cohort(rows, "ag", replace(sites, position=sites.position + 1)),
        "149 sites and the training set has 150": pg.cohort_from(rows[:, 1:]),
        "has 4 haplotypes, too few": as_cohort(rows[:4], "ag"),
        "has 0 haplotypes with 20%": as_cohort(np.full_like(rows, -1), "ag"),
        "1 to 8 sets of AGs, not 0": [],
    }
    for message, artificial in refused.items():
        with pytest.raises(pc.InputError, match=message):
            pg.evaluate(artificial, train, test)


def test_a_test_set_that_was_trained_on_is_refused(cohorts, as_cohort):
    ours, train, test = cohorts
    one_shared = pg.cohort_from(
        np.vstack([test.haplotypes(), train.haplotypes([0, 1])]), test.sites, samples=[*test.samples, "train0"]
    )
    for overlapping in (train, as_cohort(train.haplotypes()[:40], "renamed"), one_shared):
        with pytest.raises(pc.InputError, match="is not held out"):
            pg.evaluate(ours, train, overlapping)
