"""`pccore genomes prepare`: who and what is kept."""

import os
from pathlib import Path

import numpy as np
import pytest
from cli.conftest import Shell
from vcf_text import calls_as_text, random_vcf, vcf

import pccore as pc
import pcgenomes as pg
from pcgenomes.formats import bgzf

RECORDS = [
    "1 10 A C 0|1 0|0 0|0 0|0",
    "1 20 A C,AT 1|2 0|1 1|1 0|2",
    "1 20 A C 0|0 0|0 0|0 0|0",
    "1 30 A <DEL> 0|1 0|0 0|0 0|0",
    "1 40 A . 0|0 0|0 0|0 0|0",
    "1 50 A G FILTER=q10 0|1 0|1 0|1 0|1",
    "1 60 A G FORMAT=DP 3 3 3 3",
    "2 10 G T .|. .|. 1|1 0|1",
]
PANEL = (
    "sample\tpop\tsuper_pop\tgender\t\t\nA\tGBR\tEUR\tmale\nB\tYRI\tAFR\tmale\nC\tFIN\tEUR\tmale\nD\tLWK\tAFR\tmale\n"
)


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("x.vcf").write_text(vcf(RECORDS, "A B C D"))
    Path("panel").write_text(PANEL)
    return Shell(capsys)


def prepared(shell, options="", listed=""):
    Path("list").write_text(listed)
    return shell.json(f"genomes prepare x.vcf --out out.vcz {options}"), pg.open_cohort("out.vcz")


def test_every_dropped_or_split_record_is_counted_and_the_counts_are_stored(shell):
    result, cohort = prepared(shell)
    dropped = dict.fromkeys(["duplicate", "failed_filter", "no_alternative", "no_genotypes", "symbolic"], 1)
    wanted = {"records": 8, "split": {"multiallelic": 1}, "added": 1, "dropped": dropped}
    assert result.items() >= (wanted | {"samples": 4, "haplotypes": 8, "variants": 4, "missing_alleles": 4}).items()
    assert cohort.counts.items() >= wanted.items()
    assert calls_as_text(cohort)[1:3] == [
        ("1:20:A:C", ["1|0", "0|1", "1|1", "0|0"]),
        ("1:20:A:AT", ["0|1", "0|0", "0|0", "0|1"]),
    ]
    assert "--force" in shell.refusal("genomes prepare x.vcf --out out.vcz")
    assert "dropped: failed filter" in shell("genomes prepare x.vcf --out out.vcz --force").out


@pytest.mark.parametrize(
    ("options", "kept", "reason"),
    [
        ("--snps-only", "1:10:A:C 1:20:A:C 2:10:G:T", "not_snp"),
        ("--multiallelic drop", "1:10:A:C 1:20:A:C 2:10:G:T", "multiallelic"),
        ("--keep-filtered --region 1:45-", "1:50:A:G", "no_genotypes"),
        ("--min-maf 0.25", "1:20:A:C 1:20:A:AT 2:10:G:T", "too_rare"),
        ("--min-maf 0.25 --samples list", "1:20:A:C 1:20:A:AT 2:10:G:T", "too_rare"),
        ("--min-maf 0.25 --samples list --among chosen", "1:10:A:C 1:20:A:C 1:20:A:AT", "too_rare"),
        ("--min-maf 0.01 --max-maf 0.2", "1:10:A:C", "too_common"),
        ("--max-missing 0.4", "1:10:A:C 1:20:A:C 1:20:A:AT", "too_many_missing"),
    ],
)
def test_site_filters(shell, options, kept, reason):
    result, cohort = prepared(shell, options, "A\n")
    assert [label for label, _ in calls_as_text(cohort)] == kept.split()
    assert reason in result["dropped"]
    assert result["records"] + result["added"] == result["variants"] + sum(result["dropped"].values())


@pytest.mark.parametrize(
    ("options", "listed", "rows"),
    [
        ("--samples list", "C\nA\n", [0, 1, 4, 5]),
        ("--samples list", '\ufeff"C"\r\n\r\n A \r\nA\r\n', [0, 1, 4, 5]),
        ("--samples list", "A_B\nB\nD_A\n", [1, 2, 3, 6]),
        ("--exclude-samples list", "A_B\nB\nD_A\n", [0, 4, 5, 7]),
        ("--panel panel --population afr --exclude-samples list", "B_A\n", [3, 6, 7]),
        ("--panel panel --panel-column pop --population FIN --population GBR", "", [0, 1, 4, 5]),
    ],
)
def test_choosing_people_keeps_their_haplotypes_and_all_the_sites(shell, options, listed, rows):
    whole, (_, cohort) = pg.open_cohort("x.vcf"), prepared(shell, options, listed)
    np.testing.assert_array_equal(cohort.haplotypes(), whole.haplotypes(rows))
    assert cohort.haplotype_names() == [whole.haplotype_names()[row] for row in rows]


def test_a_store_keeps_labels_and_haplotype_names_when_prepared_again(shell):
    prepared(shell, "--panel panel --samples list", "A_B\nB\nC\n")
    cohort = pg.prepare("out.vcz", "again.vcz", selection=pg.Selection(["A_B", "B", "C_B"], populations=["EUR"]))
    assert (cohort.haplotype_names(), list(cohort.populations)) == (["A_B", "C_B"], ["EUR", "EUR"])
    np.testing.assert_array_equal(cohort.haplotypes(), pg.open_cohort("x.vcf").haplotypes([1, 5]))


@pytest.mark.parametrize(
    "panel",
    [
        PANEL.replace("\t\t", "").replace("\t", ";").replace("\n", "\r\n;;;\r\n"),
        "\ufeff" + PANEL.replace("\t\t", "").replace("\t", "  "),
        'Sex,Sample name,Superpopulation code\n"a,b",D,AFR\n,C,EUR\n,B,AFR\n,A,EUR\n,Z,\n',
        "A EUR\nB AFR\nC EUR\nD AFR\n",
    ],
)
def test_panels_as_people_save_them(shell, panel):
    result, cohort = prepared(shell, "--panel list", panel)
    assert (list(cohort.populations), result["populations"]) == (["EUR", "AFR"] * 2, {"AFR": 2, "EUR": 2})


def test_a_drawn_split_keeps_people_whole_and_populations_even(tmp_path):
    rows, names = np.random.default_rng(0).integers(2, size=(100, 9)), [f"p{i}" for i in range(50)]
    pg.export(pg.cohort_from(rows, samples=names), tmp_path / "x.vcf")
    panel, drawn = dict(zip(names, "aaaab" * 10, strict=True)), []
    for seed in (0, 0, 1):
        outs = [tmp_path / f"{side}{len(drawn)}.vcz" for side in ("train", "test")]
        selection = pg.Selection(panel=panel, test_fraction=0.2, seed=seed)
        train, test = (
            pg.prepare(tmp_path / "x.vcf", outs[0], test_out=outs[1], selection=selection),
            pg.open_cohort(outs[1]),
        )
        held = np.repeat(np.isin(names, test.samples), 2)
        np.testing.assert_array_equal(test.haplotypes(), rows[held])
        np.testing.assert_array_equal(train.haplotypes(), rows[~held])
        assert sorted(test.populations) == list("aaaaaaaabb")
        drawn.append(list(test.samples))
    assert drawn[0] == drawn[1] != drawn[2]


def test_a_listed_split_measures_frequency_on_the_training_side(shell):
    options = "--test-samples list --test-out test.vcz --min-maf 0.1 --among chosen"
    result, train = prepared(shell, options, "A_B\nD\n")
    test = pg.open_cohort("test.vcz")
    assert (result["haplotypes"], result["test_haplotypes"], result["test_samples"]) == (5, 3, 2)
    assert calls_as_text(train) == [("1:20:A:C", ["1", "0|1", "1|1"])]
    assert calls_as_text(test) == [("1:20:A:C", ["0", "0|0"])]


def test_files_are_joined_by_sample_name(shell):
    Path("y.vcf").write_text(vcf(["2 10 G T 0|0 0|0 0|0 0|0", "3 5 A C 1|1 1|0 0|1 0|0"], "D C B A"))
    assert shell.json("genomes prepare x.vcf y.vcf --out out.vcz")["dropped"]["duplicate"] == 2
    assert calls_as_text(pg.open_cohort("out.vcz"))[-1] == ("3:5:A:C", ["0|0", "0|1", "1|0", "1|1"])
    assert "list several files in order" in shell.refusal("genomes prepare y.vcf x.vcf --out bad.vcz")
    Path("y.vcf").write_text(vcf(["3 5 A C 1|1 1|0 0|1"]))
    for files in ("x.vcf y.vcf", "y.vcf x.vcf"):
        assert "y.vcf lacks the samples 'D'" in shell.refusal(f"genomes prepare {files} --out bad.vcz")


@pytest.mark.parametrize(
    ("options", "listed", "message"),
    [
        ("--samples list", "A\nb\nZ\n", "x.vcf has no sample 'b', 'Z'; it has names like 'B'"),
        ("--exclude-samples list", "A_C\n", "list, line 1"),
        ("--samples list", "\n", "list is empty"),
        ("--samples absent", "", "Cannot read absent"),
        ("--samples list --exclude-samples list", "A\n", "None of the 4 samples"),
        ("--region 1:11-19", "", "no usable site in the region 1:11-19; its contigs are '1', '2'"),
        ("--region 1 --region chr9", "", "region 9"),
        ("--region 1:9-5", "", "ends before it starts"),
        ("--region 1:a", "", "Write it like"),
        ("--population EUR", "", "Add --panel"),
        ("--panel panel --population GBR", "", "Choose from 'AFR', 'EUR'"),
        ("--panel panel --panel-column town", "", "no column named town"),
        ("--panel list", "Samples of 2020\n" + PANEL, "no column named super_pop or pop"),
        ("--panel list", "A EUR\nB AFR\nC NA\n", "no population for 'C', 'D'"),
        ("--panel list", "A EUR\nA AFR\n", "line 2 puts 'A' in a second population"),
        ("--panel list", "A EUR\nB eur\n", "line 2 has 'eur', and an earlier one 'EUR'"),
        ("--test-fraction 0.5", "", "--test-out"),
        ("--test-fraction 0.01 --test-out t.vcz", "", "one side empty"),
        ("--test-fraction 20 --test-out t.vcz", "", "above 0 and below 1"),
        ("--test-fraction 0.5 --test-out out.vcz", "", "another output"),
        ("--seed 1", "", "--seed draws"),
        ("--min-maf 5", "", "from 0 to 0.5"),
        ("--min-maf 0.5 --region 2", "", "too_rare: 1"),
        ("--multiallelic first", "", "Choose split or drop"),
        ("--legend list", "", "one .hapt file"),
        ("--out x.vcf.gz", "", "End the name with .vcz"),
    ],
)
def test_refusals(shell, options, listed, message):
    Path("list").write_text(listed)
    assert message in shell.refusal(f"genomes prepare x.vcf --out out.vcz {options}")


def test_a_haploid_sample_has_no_second_haplotype(shell):
    Path("x.vcf").write_text(vcf(["X 10 A C 1 0|1 0"]))
    Path("list").write_text("A_B\n")
    assert "'A' is haploid" in shell.refusal("genomes prepare x.vcf --out out.vcz --samples list")


def test_a_haplotype_list_splits_haploid_samples_too(shell):
    Path("x.vcf").write_text(vcf(["X 10 A C 1 0|1 0"]))
    _, train = prepared(shell, "--test-samples list --test-out test.vcz", "A\nB_B\n")
    test = pg.open_cohort("test.vcz")
    assert (train.haplotype_names(), train.haplotypes().tolist()) == (["B_A", "C_A"], [[0], [0]])
    assert (test.haplotype_names(), test.haplotypes().tolist()) == (["A_A", "B_B"], [[1], [1]])


@pytest.mark.full
def test_workers_give_the_same_bytes_and_the_same_messages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bgzf, "SPAN_BYTES", 2000)
    Path("x.vcf").write_text(text := random_vcf(0))
    Path("bad.vcf").write_text(text + "chr2\t9\n")
    with pc.start_workers(2, device="cpu") as team:
        for name, workers in (("alone", None), ("team", team)):
            pg.export(pg.prepare("x.vcf", f"{name}/x.vcz", workers=workers), f"{name}/x.bcf", workers=workers)
        with pytest.raises(pc.InputError, match=r"^\S*bad.vcf: the line 'chr2 9'"):
            pg.prepare("bad.vcf", "bad.vcz", workers=team)
    alone, team = (
        {file.relative_to(name): file.read_bytes() for file in Path(name).rglob("*") if file.is_file()}
        for name in ("alone", "team")
    )
    assert alone == team
    assert sorted(os.listdir()) == ["alone", "bad.vcf", "team", "x.vcf"]
