"""The packed measures against their definitions, on plain arrays."""

from itertools import product

import allel
import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

import pccore as pc
import pcgenomes as pg
from pcgenomes.evaluation import bits, components, distances, linkage, realism
from pcgenomes.evaluation.bits import pack


@pytest.mark.parametrize("shape", [(1, 1), (3, 64), (65, 130), (200, 63)])
@pytest.mark.parametrize("least", [0, -1])
def test_packing_keeps_every_allele(shape, least):
    rows = np.random.default_rng(0).integers(least, 2, shape, np.int8)
    packed = pack(rows)
    assert (packed.alleles() == rows).all()
    assert (packed.stretch(0, 128).alleles() == rows[:, :128]).all()
    assert (packed.transposed().alleles() == rows.T).all()
    assert (packed.transposed().counts() == allel.HaplotypeArray(rows.T).count_alleles(max_allele=1)).all()


def test_distances_match_scipy(people, monkeypatch):
    monkeypatch.setattr(bits, "BLOCK", 5000)
    ours, real = people(302, 130, seed=1)[0][:301], people(46, 130, seed=2)[0]
    inside, across = pdist(real, "cityblock"), cdist(ours, real, "cityblock")
    expected = wasserstein_distance(pdist(ours, "cityblock"), inside), wasserstein_distance(across.ravel(), inside)
    assert pg.within_between(ours, real) == pytest.approx(expected)
    assert (pg.nearest_distances(ours, real) == across.min(axis=1)).all()
    assert (distances.nearest_other(pack(ours)) == np.sort(cdist(ours, ours, "cityblock"))[:, 1]).all()
    assert pg.count_copies(np.vstack([ours, real[:3]]), real) == 3


def test_missing_alleles_are_neither_matches_nor_differences(people, mutated):
    real = people(30, 130)[0]
    ours = mutated(people(22, 130, seed=1)[0], 0.3, to=-1)
    shared = (ours >= 0)[:, None] & (real >= 0)
    expected = 130 * ((ours[:, None] != real) & shared).sum(axis=2) / shared.sum(axis=2)
    assert np.abs(bits.hamming(pack(ours), pack(real)) - expected).max() <= 0.5
    assert pg.count_copies(mutated(real, 0.3, to=-1), real) == 30
    assert pg.count_copies(np.full((1, 130), -1), real) == 0


def test_components_match_the_svd(people):
    rows, others = people(300, 200)[0], people(30, 200, seed=1)[0]
    left, values, right = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    found = components.fit_components(pack(rows))
    signs = np.sign((found.scores * left[:, :6]).sum(axis=0))
    assert found.scores == pytest.approx(left[:, :6] * values[:6] * signs, abs=2e-3)
    assert found.project(pack(others)) == pytest.approx((others - rows.mean(axis=0)) @ right[:6].T * signs, abs=2e-3)


def test_transport_matches_sinkhorn_on_every_point():
    import ot

    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(200, 2)), rng.normal(0.5, (2, 1), (400, 2))
    costs = ot.dist(first, second)
    expected = ot.sinkhorn2([], [], costs / costs.max(), 1e-3, warn=False)
    assert components.transport(first, second) == pytest.approx(expected, abs=5e-5)


def test_far_apart_clouds_do_not_underflow_to_a_good_score():
    points = np.random.default_rng(0).normal(size=(50, 2))
    assert components.transport(points, points + 1000) > 0.95


def test_ld_matches_scikit_allel_and_numpy(people, mutated):
    ours, real = mutated(people(150, 80)[0], 0.1, to=-1), people(100, 80, seed=1)[0]
    keep = np.all([(rows == allele).any(axis=0) for rows in (ours, real) for allele in (0, 1)], axis=0)
    a, b = (np.nan_to_num(allel.rogers_huff_r(rows[:, keep].T)) ** 2 for rows in (ours, real))
    diagonal = np.ones(keep.sum())
    scores = pg.thesis_scores(ours, real)
    assert scores["ld"] == pytest.approx(np.corrcoef(a, b)[0, 1], abs=1e-4)
    assert scores["ld_thesis"] == pytest.approx(np.corrcoef(np.r_[a, diagonal], np.r_[b, diagonal])[0, 1], abs=1e-4)


def test_only_the_thesis_ld_score_rewards_independent_sites(people):
    real = people(200, 150)[0]
    scores = pg.thesis_scores(np.random.default_rng(0).permuted(real, axis=0), real)
    assert scores["ld_thesis"] > 0.5 and abs(scores["ld"]) < 0.05


def test_sampled_pairs_stand_for_all_pairs(people, as_cohort, monkeypatch):
    rows = people(200)[0]
    sites, sets = as_cohort(rows, "x").sites, [pack(part).transposed() for part in (rows, people(200, seed=1)[0])]

    def measured():
        pairs = linkage.choose_pairs(linkage.varying(sets), np.random.default_rng(0))
        return pairs, linkage.linkage_scores(pairs, *map(pairs.linkage, sets))

    every, exact = measured()
    monkeypatch.setattr(linkage, "PAIRS", 40_000)
    few, sampled = measured()
    assert len(few.first) < len(every.first) / 3
    assert few.weights.sum() == pytest.approx(len(every.first), rel=0.01)
    assert sampled == pytest.approx(exact, abs=0.01)

    decay, centres = linkage.bin_by_distance(every, sites)
    values, apart = every.linkage(sets[0]), sites.position[every.second] - sites.position[every.first]
    neighbours = (apart == 100) & (sites.contig[every.first] == sites.contig[every.second])
    assert centres[0] == 100 and centres[-1] < 30_000
    assert decay.mean(values)[0] == pytest.approx(values[neighbours].mean())


def test_three_point_correlations_match_all_eight_combinations(people, mutated):
    rows = mutated(people(200, 40)[0], 0.05, to=-1)
    triplets = realism.choose_triplets(40, np.random.default_rng(0))
    assert list(triplets) == ["1", "4", "16", "random"]
    assert (np.diff(triplets["4"], axis=0) == 5).all()
    chosen = triplets["random"][:, :20]
    for sites, found in zip(chosen.T, realism.three_point(pack(rows).transposed(), chosen), strict=True):
        complete = rows[:, sites][(rows[:, sites] >= 0).all(axis=1)]
        for alleles in product((0, 1), repeat=3):
            flags = complete == alleles
            assert (flags - flags.mean(axis=0)).prod(axis=1).mean() == pytest.approx(found * (-1) ** (3 - sum(alleles)))


@pytest.mark.parametrize(
    "rows, message",
    [(np.zeros((5, 9), int), "9 sites"), (np.full((5, 8), 2), "0, 1"), (np.zeros((1, 8), int), "2 haplotypes")],
)
def test_bad_arrays_are_refused(rows, message):
    with pytest.raises(pc.InputError, match=message):
        pg.within_between(rows, np.zeros((5, 8), np.int8))
