"""Sites, cohorts in memory, and the simulated sample."""

import runpy

import numpy as np
import pytest
from vcf_text import SAMPLE

import pcgenomes as pg
from pccore import InputError


def sites(*labels):
    contig, position, ref, alt = zip(*(label.split(":") for label in labels), strict=True)
    return pg.Sites(contig, list(map(int, position)), ref, alt, ["."] * len(labels), {contig[0]: 99})


def test_sites_are_found_by_place_and_alleles_under_any_spelling_of_the_contig():
    mine = sites("1:5:A:C", "1:5:A:G", "MT:7:C:T")
    assert mine.find(sites("chrM:7:C:T", "chr1:5:A:G", "1:5:C:A", "2:5:A:C")).tolist() == [2, 1, -1, -1]


def test_sites_survive_arrow():
    back = pg.Sites.from_arrow(sites("1:5:A:C", "2:3:AT:A").to_arrow())
    assert (back.label(1), back.contig_lengths, back.known) == ("2:3:AT:A", {"1": 99}, True)
    assert not pg.Sites.from_arrow(pg.Sites.placeholders(3).to_arrow()).known


def test_people_of_mixed_ploidy():
    rows = np.arange(12).reshape(4, 3) % 3 - 1
    cohort = pg.cohort_from(rows, samples="abc", ploidy=[1, 2, 1], populations=["x", "y", "x"])
    assert (cohort.owner.tolist(), cohort.slot.tolist()) == ([0, 1, 1, 2], [0, 0, 1, 0])
    np.testing.assert_array_equal(cohort.haplotypes(), rows)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[0, 2], [0, 0]], {}, "Haplotype 0 has 2 at site 1"),
        ([[0, 0], [0.5, 0]], {}, "Haplotype 1 has 0.5 at site 0"),
        ([0, 1], {}, r"\[haplotype, site\]"),
        ([[0], [1]], {"samples": "ab"}, "the samples have 4 haplotypes"),
        ([[0], [1]], {"ploidy": 3, "samples": "a"}, "ploidy of 1 or 2"),
        ([[0], [1]], {"populations": ["x", "y"]}, "1 samples and 2 populations"),
    ],
)
def test_bad_arrays_are_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        pg.cohort_from(rows, **options)


def test_the_target_is_the_test_people_at_a_fifth_of_the_sites():
    cohort, target = (pg.open_cohort(SAMPLE / f"{name}.vcf.gz") for name in ("cohort", "target"))
    assert list(target.samples) == (SAMPLE / "test_samples.txt").read_text().split()
    assert 5 * len(target.sites) == len(cohort.sites)
    rows = np.isin(cohort.samples, target.samples)[cohort.owner]
    np.testing.assert_array_equal(target.haplotypes(), cohort.haplotypes(rows, cohort.sites.find(target.sites)))


@pytest.mark.full
def test_the_script_makes_the_sample(tmp_path):
    runpy.run_path(str(SAMPLE / "simulate.py"))["main"](tmp_path)
    for name in ("populations.tsv", "test_samples.txt"):
        assert (tmp_path / name).read_text() == (SAMPLE / name).read_text()
    for name in ("cohort.vcf.gz", "target.vcf.gz"):
        np.testing.assert_array_equal(*(pg.open_cohort(place / name).haplotypes() for place in (tmp_path, SAMPLE)))
