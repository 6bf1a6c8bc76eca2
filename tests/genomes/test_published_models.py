"""The models on 1000 Genomes, beside the published figures."""

import numpy as np
import pytest

import pcgenomes as pg

pytestmark = pytest.mark.full
SOURCES = {"805": "805/805_SNP_1000G_real.hapt.zip", "10k": "chr15_10k/chr15_10k.vcf.gz"}


@pytest.fixture(scope="module")
def split(real_data, tmp_path_factory):
    def make(name, held_out="thesis_test_haplotypes.txt"):
        data, folder = real_data / "genomes", tmp_path_factory.mktemp("split")
        selection = pg.Selection(test_samples=data / held_out)
        train = pg.prepare(data / SOURCES[name], folder / "a.vcz", test_out=folder / "b.vcz", selection=selection)
        return train, pg.open_cohort(folder / "b.vcz")

    return make


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("805", {"model": "independent"}, (-490.73, -491.10)),
        ("805", {"model": "markov", "order": 5}, (-433.57, -438.64)),
        ("805", {"model": "clt"}, (-414.68, -415.83)),
        ("10k", {"model": "independent"}, (-2389.69, -2390.09)),
        ("10k", {"model": "markov", "order": 10}, (-626.18, -633.14)),
        ("10k", {"model": "clt"}, (-443.97, -455.74)),
    ],
)
def test_closed_forms(split, name, options, expected):
    model = pg.train((parts := split(name))[0], **options)
    assert [pg.score(model, part).log_likelihood for part in parts] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("model", "printed"), [("strudel", -407.26), ("hmm", -402.50), ("hclt", -389.20), (None, -389.20)]
)
def test_805_is_as_good_as_printed(split, model, printed):
    train, test = split("805")
    assert pg.score(pg.train(train, model=model), test).log_likelihood >= printed


def test_the_default_on_gpcs_split(split):
    train, test = split("10k", "gpc_test_samples.txt")
    model, members, held_out = pg.train(train), train.haplotypes(), test.haplotypes()
    draws = [model.sample(1000, seed=seed)[0] for seed in range(5)]
    within, between = np.mean([pg.within_between(draw, held_out) for draw in draws], 0)
    nearest = pg.nearest_distances(np.vstack(draws), members)
    assert model.log_prob(held_out).mean() >= -190 and within <= 16 and between <= 9
    assert nearest.min() > 0 and nearest.mean() >= pg.nearest_distances(held_out, members).mean()
