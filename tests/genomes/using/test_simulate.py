import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pysam
import pytest
import zarr

import pccore as pc
import pcgenomes as pg
from pccore.storage.events import Recovered, listening
from pcgenomes.simulation.conditions import given_alleles

BEAGLE = Path("/usr/share/beagle/beagle.jar")


def rows_of(path):
    return pg.open_cohort(path).haplotypes()


def content(path):
    files = sorted(file for file in Path(path).rglob("*") if file.is_file()) or [Path(path)]
    return {file.relative_to(path): file.read_bytes() for file in files}


def stop_at_once(done, total):
    raise KeyboardInterrupt


def interrupted(model, out, **options):
    with pytest.raises(KeyboardInterrupt):
        pg.simulate(model, 2100, out, progress=stop_at_once, **options)
    assert os.listdir() == [f"{out}.unfinished"]


def test_a_seed_gives_the_same_people_in_every_format(model):
    made = pg.simulate(model, 1003, "a.vcz", seed=5)
    store = zarr.open_group("a.vcz", mode="r")
    expected = store["call_genotype"][:].reshape(600, -1).T
    assert made.haplotypes == len(expected) == 2006 and store["call_genotype_phased"][:].all()
    for name in ("a.vcf", "a.vcf.gz", "a.bcf", "a.hapt", "b.hapt.gz"):
        pg.simulate(model, 1003, name, seed=5)
        cohort = pg.prepare(name, f"{name}.vcz", selection=pg.Selection(panel=f"{name}.populations.tsv"))
        np.testing.assert_array_equal(cohort.haplotypes(), expected)
        assert list(cohort.samples) == store["sample_id"][:].tolist()
        assert list(cohort.populations) == store["sample_population"][:].tolist()
        assert (model.sites.find(cohort.sites) == np.arange(600)).all()
    for name in ("a.vcf.gz", "a.bcf"):
        position = int(model.sites.position[300])
        (record,) = pysam.VariantFile(name).fetch("1", position - 1, position)
        assert [allele for call in record.samples.values() for allele in call["GT"]] == expected[:, 300].tolist()
    assert not list(Path().glob("*.unfinished")) and not list(Path().glob(".*"))


def test_the_genomes_follow_the_model_and_their_labels(model, split):
    made, train = pg.simulate(model, 3000, "a.vcz", seed=0), split[0]
    cohort = pg.open_cohort("a.vcz")
    rows, real = cohort.haplotypes(), train.haplotypes()
    assert np.abs(rows.mean(axis=0) - model.frequencies).max() < 0.04
    assert (rows[:2000] != rows[2000:4000]).mean() > 0.1
    means = {name: real[train.populations[train.owner] == name].mean(axis=0) for name in model.populations}
    for name, count in made.populations.items():
        own = rows[cohort.populations[cohort.owner] == name].mean(axis=0)
        assert min(means, key=lambda other: np.abs(means[other] - own).mean()) == name
        assert count / 3000 == pytest.approx((train.populations == name).mean(), abs=0.04)


def test_populations_share_the_people_equally(genomes, run):
    made = genomes(f"simulate {run} --people 1201 --population south --population island --seed 1 --out a.vcz")
    assert made["populations"] == {"south": 601, "island": 600} and made["haplotypes"] == 2402
    cohort = pg.open_cohort("a.vcz")
    assert list(cohort.populations) == ["south"] * 601 + ["island"] * 600
    assert list(cohort.samples[600:602]) == ["AG1-south_601", "AG1-island_602"]


def test_without_a_seed_batches_differ_and_can_be_repeated(genomes, run, split):
    first, second = (genomes(f"simulate {run} --people 20 --out {name}.vcf") for name in "ab")
    assert (rows_of("a.vcf") != rows_of("b.vcf")).any() and first["seed"] != second["seed"]
    assert not set(pg.open_cohort("a.vcf").samples) & set(pg.open_cohort("b.vcf").samples)
    genomes(f"simulate {run} --people 20 --out b.vcf --seed {first['seed']} --force")
    np.testing.assert_array_equal(rows_of("a.vcf"), rows_of("b.vcf"))
    text = Path("a.vcf").read_text()
    assert f'"seed": {first["seed"]}' in text and not any(name in text for name in split[0].samples)


def test_given_alleles_condition_the_other_sites(genomes, run, model):
    a, b = np.flatnonzero((model.frequencies > 0.15) & (model.frequencies < 0.4))[[0, -1]]
    Path("given.csv").write_text(
        f"\ufeffSite;Allele\r\nchr1:{model.sites.position[b]};{model.sites.ref[b].lower()}\r\n"
    )
    made = genomes(f"simulate {run} --people 2000 --seed 0 --given snp{a}=1 --given-file given.csv --out a.vcz")
    rows, evidence = rows_of("a.vcz"), np.full((1, 600), -1, np.int8)
    evidence[0, [a, b]] = 1, 0
    assert made["given"] == 2 and (rows[:, [a, b]] == [1, 0]).all()
    assert np.abs(rows.mean(axis=0) - model.frequencies).max() > 0.3
    # A person's two haplotypes share a population, which both are evidence for; so compare within one.
    genomes(f"simulate {run} --people 2000 --seed 0 --given snp{a}=1 --population north --out b.vcz")
    genomes(f"simulate {run} --people 8000 --seed 1 --population north --out c.vcz")
    free = rows_of("c.vcz")
    assert np.abs(rows_of("b.vcz").mean(axis=0) - free[free[:, a] == 1].mean(axis=0)).max() < 0.07


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"rs1": "t"}, [0, 1, -1, -1]),
        ({"chr2:10": "A"}, [0, 0, -1, -1]),
        ({"2:10:A:C": 1, "rs9": 0}, [1, -1, -1, 0]),
        ({"2:10": 1}, "could be '2:10:A:C', '2:10:A:T'"),
        ({"2:20": "G"}, "could be '2:20:G:A', '2:20:GT:G'"),
        ({"rs1": "G"}, "has the alleles 'A', 'C', 'T', not 'G'"),
        ({"rs9": "0|1"}, "Give one allele"),
        ({"rs1": "C", "2:10": "T"}, "another allele before"),
        ({".": 1}, "no site '.'"),
    ],
)
def test_sites_and_alleles_are_named_without_ambiguity(given, expected):
    ref, alt, names = ["A", "A", "G", "GT"], ["C", "T", "A", "G"], ["rs1", "rs1", ".", "rs8;rs9"]
    sites = pg.Sites(["2"] * 4, [10, 10, 20, 20], ref, alt, names)
    if isinstance(expected, str):
        with pytest.raises(pc.InputError, match=expected):
            given_alleles(sites, given)
    else:
        assert given_alleles(sites, given).tolist() == expected


@pytest.mark.parametrize("out", ["a.vcz", "a.bcf"])
def test_an_interrupted_simulation_goes_on_with_its_seed(model, out):
    interrupted(model, out)
    made = pg.simulate(model, 2100, out)
    again = pg.simulate(model, 2100, "b.vcz", seed=made.seed)
    assert (made.resumed_blocks, again.resumed_blocks) == (1, 0) and made.populations == again.populations
    np.testing.assert_array_equal(rows_of(out), rows_of("b.vcz"))
    assert not Path(f"{out}.unfinished").exists()


def test_other_options_do_not_resume(model, split):
    interrupted(model, "a.vcz", seed=1)
    same = {"model": model, "people": 2100, "out": "a.vcz", "seed": 1}
    other = pg.train(split[1], model="independent")
    changes = {"model": other, "people": 5, "seed": None, "population": "north", "given": {"snp1": 0}}
    for name, value in changes.items():
        with pytest.raises(pc.InputError, match=f"another simulation: {name} was"):
            pg.simulate(**same | {name: value})
    assert pg.simulate(**same | {"seed": 2}, overwrite=True).resumed_blocks == 0
    pg.simulate(model, 2100, "b.vcz", seed=2)
    np.testing.assert_array_equal(rows_of("a.vcz"), rows_of("b.vcz"))


def test_two_simulations_cannot_share_an_output(model):
    with pytest.raises(pc.InputError, match="Another process is making"):
        pg.simulate(model, 5, "a.vcz", progress=lambda *_: pg.simulate(model, 5, "a.vcz"))


def test_replacing_a_file_removes_its_old_companions(model, split):
    pg.simulate(model, 5, "a.vcf.gz")
    unlabelled = pg.train(pg.cohort_from(split[1].haplotypes(), model.sites), model="independent")
    assert pg.simulate(unlabelled, 5, "a.vcf.gz", overwrite=True).populations == {}
    assert sorted(os.listdir()) == ["a.vcf.gz", "a.vcf.gz.tbi"]
    with pytest.raises(pc.InputError, match="without population labels"):
        pg.simulate(unlabelled, 5, "b.vcz", population="north")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--people 0 --out a.vcz", "--people is 0"),
        ("--people 100000000000 --out a.vcz", "from 1 to 10,000,000"),
        ("--people 5 --out a.vcz --seed -1", "--seed is -1"),
        ("--people 5 --out a.csv", "End its name with one of"),
        ("--people 5 --out taken.vcf", "exists"),
        ("--people 5 --out taken.vcf/a.vcf", "Cannot write"),
        ("--people 5 --out mine.vcf", "is in the way"),
        ("--people 5 --out a.vcz --population west", "no population 'west'"),
        ("--people 5 --out a.vcz --given rs0=A", "no site 'rs0'"),
        ("--people 5 --out a.vcz --given-file taken.vcf", "taken.vcf, line 1 needs a site and then an allele"),
        ("--people 5 --out a.vcz --given-file absent.txt", "Cannot read absent.txt"),
    ],
)
def test_refusals(genomes, run, options, message):
    Path("taken.vcf").write_text("snp1\n")
    Path("mine.vcf.unfinished/notes").mkdir(parents=True)
    assert message in genomes(f"simulate {run} {options}", status=2)


@pytest.mark.full
def test_killed_and_frozen_workers_change_no_byte(model):
    def harm(done, total):
        if harms:
            os.kill(*harms.pop())

    with pc.start_workers(3, device="cpu", patience=2) as workers, listening((events := []).append):
        for out, number in ("a.vcz", signal.SIGKILL), ("a.vcf.gz", signal.SIGSTOP):
            events.clear()
            harms = [(process, number) for process in workers.map(lambda _: os.getpid(), [0])]
            pg.simulate(model, 16_000, Path("harmed", out), seed=3, workers=workers, progress=harm)
            pg.simulate(model, 16_000, Path("quiet", out), seed=3, workers=1)
            assert any(isinstance(event, Recovered) for event in events)
            assert content(Path("harmed", out)) == content(Path("quiet", out))


@pytest.mark.full
@pytest.mark.parametrize("out", ["a.vcz", "a.vcf.gz"])
def test_a_killed_command_resumes_on_other_workers(run, model, out):
    command = [sys.executable, "-m", "pccore", "genomes", "simulate", run, "--people", "12000", "--seed", "3"]
    with subprocess.Popen([*command, "--out", out]) as process:
        while process.poll() is None and not Path(f"{out}.unfinished/done/block-00000002.json").exists():
            time.sleep(0.005)
        process.kill()
    assert os.listdir() == [f"{out}.unfinished"]
    subprocess.run([*command, "--out", out, "--workers", "2"], check=True)
    pg.simulate(model, 12000, Path("quiet", out), seed=3)
    assert content(out) == content(Path("quiet", out))


@pytest.mark.full
@pytest.mark.parametrize("name", ["a.vcf.gz", "a.bcf"])
@pytest.mark.skipif(not shutil.which("bcftools"), reason="needs bcftools")
def test_bcftools_reads_and_merges_batches(model, name):
    for batch in "xy":
        pg.simulate(model, 30, batch + name)
    merge = ["bcftools", "merge", "-r", "1", f"x{name}", f"y{name}", "-o", "merged.vcf"]
    assert subprocess.run(merge, check=True, capture_output=True).stderr == b""
    np.testing.assert_array_equal(rows_of("merged.vcf"), np.concatenate([rows_of(f"x{name}"), rows_of(f"y{name}")]))


@pytest.mark.full
@pytest.mark.parametrize(
    "script",
    [
        f"java -jar {BEAGLE} ref=panel.vcf.gz gt=target.vcf.gz out=out nthreads=1",
        "minimac4 --compress-reference panel.vcf.gz > panel.msav; "
        "minimac4 panel.msav target.vcf.gz -f GT -O vcf.gz -o out.vcf.gz",
    ],
    ids=["beagle", "minimac4"],
)
@pytest.mark.skipif(not (BEAGLE.exists() and shutil.which("minimac4")), reason="needs Debian's beagle and minimac4")
def test_imputers_take_the_genomes_as_a_panel(model, split, sample_data, script):
    if subprocess.run("unshare -rn true", shell=True).returncode:
        pytest.skip("needs a network namespace")
    pg.simulate(model, 500, "panel.vcf.gz", seed=0)
    pg.export(sample_data / "target.vcf.gz", "target.vcf.gz")
    subprocess.run(["unshare", "-rn", "sh", "-ec", script], check=True)
    found, truth = rows_of("out.vcf.gz"), split[1].haplotypes()
    assert (found != truth).mean() < ((model.frequencies > 0.5) != truth).mean() / 4
