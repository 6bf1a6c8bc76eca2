import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pysam
import pytest

import pccore as pc
import pcgenomes as pg
from pcgenomes.imputation import blocks, imputing
from pcgenomes.imputation.matching import Fate, match_sites

OTHER_STRAND = str.maketrans("ACGT", "TGCA")
TYPED = np.arange(0, 600, 3)


class Output:
    """An imputed file, as htslib reads it."""

    def __init__(self, path):
        self.records = list(pysam.VariantFile(path))
        self.calls = [list(record.samples.values()) for record in self.records]
        self.dosages = np.array([[call["DS"] for call in calls] for calls in self.calls]).reshape(len(self.calls), -1).T
        self.alleles = np.array([[allele for call in calls for allele in call["GT"]] for calls in self.calls]).T

    def info(self, name):
        return np.array([record.info.get(name) for record in self.records])


@pytest.fixture(scope="module")
def target(split):
    """30 test people at a third of the sites: their haplotypes, and the sites."""
    return split[1].haplotypes(slice(60), TYPED), split[1].sites[TYPED]


def imputed(model, rows, sites, **options):
    result = pg.impute(model, pg.cohort_from(rows, sites, **options), "out.bcf", overwrite=True)
    return result, Output("out.bcf")


def spread(rows, typed=TYPED):
    evidence = np.full((len(rows), 600), -1, np.int8)
    evidence[:, typed] = rows
    return evidence


def miswritten(rows, sites, swap, flip):
    """The same haplotypes, as a file with these faults has them."""
    ref, alt = np.where(swap, sites.alt, sites.ref), np.where(swap, sites.ref, sites.alt)
    ref, alt = (np.where(flip, [base.translate(OTHER_STRAND) for base in bases], bases) for bases in (ref, alt))
    return np.where(swap, 1 - rows, rows), replace(sites, ref=ref, alt=alt)


def palindromes(sites):
    return np.array([ref.translate(OTHER_STRAND) == alt for ref, alt in zip(sites.ref, sites.alt, strict=True)])


def test_dosages_are_ratios_of_likelihoods_and_ploidy_is_kept(model, target):
    rows, ploidy = target[0][:5].copy(), [2, 1, 2]
    rows[1, 7] = rows[2, :50] = -1
    result, output = imputed(model, rows, target[1], ploidy=ploidy)
    evidence, chances = spread(rows), np.empty((5, 600))
    for row, known in enumerate(evidence):
        with_alt = np.where(np.eye(600, dtype=bool), 1, known).astype(np.int8)
        chances[row] = np.where(known >= 0, known, np.exp(model.log_prob(with_alt) - model.log_prob(known[None])))
    np.testing.assert_allclose(output.dosages, np.add.reduceat(chances, [0, 2, 3]), atol=1e-3)
    assert (output.alleles == (chances > 0.5))[np.abs(chances - 0.5) > 1e-3].all()
    assert all([len(call["GT"]) for call in calls] == ploidy and calls[0].phased for calls in output.calls)

    mean = chances.mean(axis=0)
    varied = mean * (1 - mean) > 1e-3
    np.testing.assert_allclose(output.info("AF"), mean, atol=1e-3)
    expected = chances.var(axis=0)[varied] / (mean * (1 - mean))[varied]
    np.testing.assert_allclose(output.info("R2")[varied], expected, atol=2e-3)
    assert np.flatnonzero(output.info("TYPED")).tolist() == TYPED.tolist()
    assert (output.info("IMPUTED") != output.info("TYPED")).all()
    assert (result.samples, result.haplotypes, result.typed, result.imputed) == (3, 5, 200, 400)


def test_the_command_recovers_hidden_sites(genomes, run, split, sample_data):
    result = genomes(f"impute {run} {sample_data}/target.vcf.gz --out new/out.vcf.gz")
    output, truth = Output("new/out.vcf.gz"), split[1].haplotypes().reshape(80, 2, 600).sum(axis=1)
    assert result["target_sites"]["matched"] == 120 and result["notes"] == []
    assert list(output.records[0].samples) == list(split[1].samples)
    assert np.square(output.dosages - truth).mean() < truth.var(axis=0).mean() / 5
    assert sorted(path.name for path in Path("new").iterdir()) == ["out.vcf.gz", "out.vcf.gz.tbi"]


def test_a_stopped_imputation_goes_on_and_refuses_another_target(model, target, monkeypatch):
    monkeypatch.setattr(imputing, "BLOCK_PEOPLE", 8)
    cohort, into, begun = pg.cohort_from(*target), blocks.Imputer.into, []
    pg.impute(model, cohort, "whole.vcf")

    def stop_once(imputer, shelf, block):
        begun.append(block.start)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return into(imputer, shelf, block)

    monkeypatch.setattr(blocks.Imputer, "into", stop_once)
    with pytest.raises(KeyboardInterrupt):
        pg.impute(model, cohort, "out.vcf")
    with pytest.raises(pc.InputError, match="target was checksum"):
        pg.impute(model, pg.cohort_from(target[0][::-1], target[1]), "out.vcf")
    pg.impute(model, cohort, "out.vcf")
    assert begun == [0, 8, 16, 16, 24] and Path("out.vcf").read_bytes() == Path("whole.vcf").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["out.vcf", "whole.vcf"]


def test_blocks_and_stretches_do_not_change_the_result(model, target, monkeypatch):
    ploidy = [2, 1, 2, 2, 1, 2] * 6
    _, whole = imputed(model, *target, ploidy=ploidy)
    monkeypatch.setattr(imputing, "BLOCK_PEOPLE", 7)
    monkeypatch.setattr(imputing, "WRITE_CALLS", 5000)
    monkeypatch.setattr(blocks, "STRETCH_CALLS", 1000)
    _, parts = imputed(model, *target, ploidy=ploidy)
    np.testing.assert_allclose(parts.dosages, whole.dosages, atol=1.1e-3)
    np.testing.assert_allclose(parts.info("R2"), whole.info("R2"), atol=1e-3)


@pytest.mark.parametrize(("swaps", "flips"), [(0.3, 0), (0, 0.3), (0.3, 0.3), (0, 1), (1, 1)])
def test_swaps_and_flips_are_corrected(model, target, swaps, flips):
    (rows, sites), random = target, np.random.default_rng(0)
    swap, flip = random.random(200) < swaps, random.random(200) < flips
    result, output = imputed(model, *miswritten(rows, sites, swap, flip))
    used = output.info("TYPED")[TYPED]
    assert used[~palindromes(sites)].all() and used.mean() > 0.95
    np.testing.assert_array_equal(output.alleles[:, TYPED[used]], rows[:, used])
    np.testing.assert_array_equal(output.info("SWAPPED")[TYPED], swap & used)
    np.testing.assert_array_equal(output.info("FLIPPED")[TYPED], flip & used)
    assert result.target_sites["flipped_and_swapped"] == (swap & flip & used).sum()
    np.testing.assert_allclose(output.dosages, imputed(model, rows[:, used], sites[used])[1].dosages, atol=1e-3)


def test_a_palindrome_that_contradicts_its_neighbours_is_not_used(model, target):
    rows, sites = target
    wrong = palindromes(sites) & (np.arange(200) % 4 == 0)  # Its letters are the model's, so only the calls tell.
    result, output = imputed(model, *miswritten(rows, sites, wrong, wrong))
    assert result.target_sites["unknown_strand"] == wrong.sum() > 5
    np.testing.assert_array_equal(output.info("IMPUTED")[TYPED], wrong)


def test_one_person_cannot_settle_a_strand(model, target):
    rows, sites = target[0][:2], target[1]
    assert imputed(model, rows, sites)[0].typed == 200
    result, _ = imputed(model, *miswritten(rows, sites, np.zeros(200, bool), np.ones(200, bool)))
    assert result.target_sites["unknown_strand"] == palindromes(sites).sum() == 200 - result.typed


def test_only_what_is_surely_the_same_variant_is_matched():
    def sites(contig, *records):
        position, ref, alt = zip(*(record.split() for record in records), strict=True)
        return pg.Sites([contig] * len(ref), position, ref, alt, ["."] * len(ref))

    model = sites("1", "1 A G", "2 A AT", "3 A G", "4 A C", "4 A T", "5 C CT", "6 A G")
    target = sites("chr1", "1 T C", "2 AT A", "3 G A", "3 G T", "4 A T", "5 C CT", "6 A G", "6 A C", "7 A G")
    match, other = match_sites(model, target, "target", 0.2), Fate.OTHER_ALLELES
    assert match.fate.tolist() == [Fate.FLIPPED, other, other, other, *[Fate.MATCHED] * 3, other, Fate.NOT_IN_MODEL]
    assert match.site[match.used].tolist() == [0, 4, 5, 6]


def test_unphased_heterozygotes_are_no_evidence_and_stay_unphased(genomes, run, model, target):
    rows, sites = target
    site = np.flatnonzero(rows[0] != rows[1])[0]
    pg.export(pg.cohort_from(rows, sites), "phased.vcf")
    text = Path("phased.vcf").read_text()
    line = next(line for line in text.splitlines() if f"\t{sites.id[site]}\t" in line)
    extra = "1\t1999998\t.\tA\tG\t.\t.\t.\tGT" + "\t0|0" * 30 + "\n1\t1999999\t.\tA\t<DEL>\t.\t.\t.\tGT" + "\t0|0" * 30
    Path("few.vcf").write_text(text.replace(line, line.replace("|", "/", 1)) + extra + "\n")
    result, output = genomes(f"impute {run} few.vcf --out out.vcf"), Output("out.vcf")
    assert result["unphased_heterozygotes"] == result["target_sites"]["not_in_model"] == 1
    assert result["dropped"] == {"symbolic": 1}
    call, hidden = output.calls[TYPED[site]][0], rows.copy()
    assert sorted(call["GT"]) == [0, 1] and not call.phased and output.dosages[0, TYPED[site]] == 1
    hidden[:2, site] = -1
    differences = np.abs(output.dosages - imputed(model, hidden, sites)[1].dosages)
    assert np.delete(differences, TYPED[site], axis=1).max() < 1e-6

    Path("all.vcf").write_text(text.replace("|", "/"))
    assert "Phase it with Beagle" in genomes(f"impute {run} all.vcf --out other.vcf", status=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"position": s.position + 4321}, r"Only \d sites.*another genome build \('snp0' is at"),
        (lambda s: {"position": s.position - 1}, r"moved by \+1"),
        (lambda s: {"position": s.position + 10**7}, "no site within the model's 1:1"),
        (lambda s: {"ref": s.ref[::-1], "alt": s.alt[::-1]}, "other alleles than the model.*another genome build"),
        (lambda s: {"contig": ["NC_000001.10"] * 200}, "sites on 'NC_000001.10', but the model is of '1'"),
        (lambda s: {"contig": ["unknown"] * 200}, "without a legend"),
        (
            lambda s: {"position": s.position + 77, "id": ["."] * 200, "contig_lengths": {"1": 248956422}},
            "248,956,422 bases long, and the model's 2,000,000",
        ),
    ],
)
def test_another_build_is_refused(model, target, change, message):
    with pytest.raises(pc.InputError, match=message):
        imputed(model, target[0], replace(target[1], **change(target[1])))
    assert not list(Path().iterdir())


def test_a_small_overlap_can_be_allowed(model, target):
    cohort = pg.cohort_from(target[0], replace(target[1], position=target[1].position + (np.arange(200) % 10 > 0) * 2))
    with pytest.raises(pc.InputError, match="lower --min-overlap"):
        pg.impute(model, cohort, "out.vcf")
    assert pg.impute(model, cohort, "out.vcf", min_overlap=0.05).typed >= 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("target.vcf.gz --out out.vcz", "End its name with one of .vcf"),
        ("target.vcf.gz --out cut.vcf.gz", "exists"),
        ("target.vcf.gz --out target.vcf.gz --force", "is the target"),
        ("target.vcf.gz --out out.vcf --min-overlap 2", "from 0 to 1"),
        ("cut.vcf.gz --out out.vcf", "cut short"),
        ("absent.vcf --out out.vcf", "Cannot read"),
    ],
)
def test_refusals(genomes, run, sample_data, options, message):
    Path("cut.vcf.gz").write_bytes(Path(shutil.copy(sample_data / "target.vcf.gz", ".")).read_bytes()[:-500])
    assert message in genomes(f"impute {run} {options}", status=2)


@pytest.mark.full
def test_workers_give_the_same_file(run, split):
    pg.export(pg.cohort_from(split[0].haplotypes(sites=TYPED), split[0].sites[TYPED]), "target.vcf.gz")
    for workers in "12":
        command = ["impute", run, "target.vcf.gz", "--out", f"{workers}.vcf", "--workers", workers, "--threads", "1"]
        subprocess.run([sys.executable, "-m", "pccore", "genomes", *command], check=True)
    assert Path("1.vcf").read_bytes() == Path("2.vcf").read_bytes()
