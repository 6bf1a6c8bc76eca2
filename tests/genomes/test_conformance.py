"""Real files beside bcftools, and what other programs make of the outputs."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from vcf_text import SAMPLE, calls_as_text, naive_calls

import pcgenomes as pg
from pccore import InputError

pytestmark = pytest.mark.full

# The files that cannot be modelled although they have samples, and why.
REFUSED = {
    "chrM_30x.vcf.gz": "failed_filter: 23",
    "passed_fileformat_header_001.vcf": "no records",
    "passed_ploidy_000.vcf": "ploidy above 2",
    "passed_ploidy_001.vcf": "ploidy above 2",
    "passed_symbolic_duplicates.vcf": "symbolic: 2",
}
PEERS = Path(__file__).parents[2] / ".peers-genomes" / "bin"


def run(program, *arguments, check=True):
    found = shutil.which(program, path=f"{PEERS}{os.pathsep}{os.environ['PATH']}")
    if not found:
        pytest.skip(f"{program} is not installed")
    return subprocess.run([found, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=check)


@pytest.mark.parametrize("folder", ["vcf-spec/passed", "genomes/awkward", "genomes/regions"])
def test_valid_files_give_the_genotypes_of_bcftools_or_say_why_not(folder, real_data, tmp_path):
    files = [file for file in (real_data / folder).iterdir() if file.name.endswith((".vcf", ".vcf.gz", ".bcf"))]
    assert files
    for file in files:
        text = run("bcftools", "view", file).stdout
        if reason := REFUSED.get(file.name, "no samples" * (not run("bcftools", "query", "-l", file).stdout)):
            with pytest.raises(InputError, match=reason):
                pg.open_cohort(file)
        else:
            assert calls_as_text(pg.prepare(file, tmp_path / f"{file.name}.vcz")) == naive_calls(text), file


def test_failed_records_are_right_when_asked_for(real_data, tmp_path):
    file = real_data / "genomes/awkward/chrM_30x.vcf.gz"
    cohort = pg.prepare(file, tmp_path / "x.vcz", filters=pg.Filters(keep_filtered=True))
    assert calls_as_text(cohort) == naive_calls(run("bcftools", "annotate", "-x", "FILTER", file).stdout)


def test_invalid_files_give_their_genotypes_or_a_message(real_data):
    read = 0
    for file in (real_data / "vcf-spec/failed").iterdir():
        try:
            cohort = pg.open_cohort(file)
        except InputError as error:
            assert file.name in str(error)
            continue
        shown = run("bcftools", "view", file, check=False)
        text = file.read_text(errors="replace") if shown.returncode else shown.stdout
        assert calls_as_text(cohort) == naive_calls(text), file
        read += 1
    assert read


def test_the_thesis_split_gives_the_published_rows(real_data, tmp_path):
    data = real_data / "genomes"
    selection = pg.Selection(test_samples=data / "thesis_test_haplotypes.txt", panel=data / "1000G_phase3_2504.panel")
    source = data / "805/805_SNP_1000G_real.hapt.zip"
    pg.prepare(source, tmp_path / "train", test_out=tmp_path / "test", selection=selection)
    for side in ("train", "test"):
        published = np.loadtxt(data / f"805/{side}.csv.gz", delimiter=",", dtype=np.int8)
        assert sorted(pg.open_cohort(tmp_path / side).haplotypes().tolist()) == sorted(published.tolist())


@pytest.mark.parametrize("name", ["x.vcf.gz", "x.bcf"])
def test_bcftools_reads_a_region_without_a_warning(name, tmp_path):
    cohort = pg.open_cohort(SAMPLE / "cohort.vcf.gz")
    pg.export(cohort, tmp_path / name, attributes={"seed": 1})
    shown = run("bcftools", "view", "-r", f"1:{cohort.sites.position[100]}-", tmp_path / name)
    assert (naive_calls(shown.stdout), shown.stderr) == (calls_as_text(cohort)[100:], "")


@pytest.mark.parametrize("program", ["beagle", "minimac4"])
def test_imputation_programs_take_a_written_panel(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target = pg.open_cohort(SAMPLE / "target.vcf.gz")
    pg.export(target, "target.vcf.gz")
    pg.export(pg.prepare(SAMPLE / "cohort.vcf.gz", "x.vcz", selection=pg.Selection(None, target.samples)), "ref.vcf.gz")
    if program == "beagle":
        run("beagle", "ref=ref.vcf.gz", "gt=target.vcf.gz", "out=out", "nthreads=1")
    else:
        run("minimac4", "--compress-reference", "ref.vcf.gz", "-o", "ref.msav")
        run("minimac4", "ref.msav", "target.vcf.gz", "-f", "GT", "-O", "vcf.gz", "-o", "out.vcf.gz")
    whole = pg.open_cohort(SAMPLE / "cohort.vcf.gz")
    truth = whole.haplotypes(np.isin(whole.samples, target.samples)[whole.owner])
    assert (pg.open_cohort("out.vcf.gz").haplotypes() == truth).mean() > 0.95


def test_stores_go_to_and_from_other_tools(real_data, tmp_path):
    file = real_data / "genomes/awkward/chrX_phase1.vcf.gz"
    calls = calls_as_text(pg.prepare(file, tmp_path / "ours.vcz"))
    assert naive_calls(run("vcztools", "view", tmp_path / "ours.vcz").stdout) == calls
    run("vcf2zarr", "convert", "-Q", file, tmp_path / "theirs.vcz")
    assert calls_as_text(pg.open_cohort(tmp_path / "theirs.vcz")) == calls
