"""Files into cohorts."""

import gzip
import os
import pickle
import zipfile

import numpy as np
import pysam
import pytest
import zarr
from vcf_text import SAMPLE, calls_as_text, naive_calls, random_vcf, vcf

import pcgenomes as pg
from pccore import InputError
from pcgenomes.formats import bgzf, records

PLAIN = vcf(["1 10 A C 0|1 1|1 0|0", "1 20 G T 1|0 0|0 .|1"])
PLAIN_ROWS = [[0, 1], [1, 0], [1, 0], [1, 0], [0, -1], [0, 1]]
HAPT = "Real A_A 0 1\nReal A_B 1 0\nReal B_B 1 ?\nAG lone 0 0\n"
LEGEND = "id position a0 a1\n7:10_A_C 10 A C\n7:20_G_T 20 G T\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="x.vcf"):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def by_htslib(text, name):
    """The VCF as htslib writes it, with an index."""
    with pysam.VariantFile(saved(text)) as source, pysam.VariantFile(name, "w", header=source.header) as copy:
        for record in source:
            copy.write(record)
    pysam.tabix_index(name, preset="vcf", csi=name.endswith(".bcf"))
    return name


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz", "x.bcf", "x.gzip"])
@pytest.mark.parametrize("small", [False, True], ids=["whole", "in small parts"])
def test_every_kind_of_call_is_read_as_written(name, small, monkeypatch):
    text = random_vcf(0)
    if small:
        monkeypatch.setattr(bgzf, "SPAN_BYTES", 100)
        monkeypatch.setattr(bgzf, "BLOCK_BYTES", 61)
        monkeypatch.setattr(records, "BLOCK_RECORDS", 9)
    if name == "x.gzip":
        saved(gzip.compress(text.encode()), name)
    elif name == "x.vcf":
        saved(text)
    elif name == "x.vcf.gz" and small:
        saved(bgzf.compress(text.encode()) + bgzf.END, name)
    else:
        by_htslib(text, name)
    cohort = pg.open_cohort(name)
    counts = cohort.counts
    assert calls_as_text(cohort) == naive_calls(text)
    assert counts["records"] + counts["added"] == len(cohort.sites) + sum(counts["dropped"].values())
    assert counts["records"] == 120 and set(counts["dropped"]) == {"duplicate", "failed_filter", "symbolic"}


@pytest.mark.parametrize("zipped", [False, True])
def test_spans_share_out_the_lines_wherever_they_fall(zipped, monkeypatch, tmp_path):
    text = b"a\nbb\n\nccccccccccccc\ndd\ne\n"
    monkeypatch.setattr(bgzf, "BLOCK_BYTES", 1)
    path = tmp_path / saved(bgzf.compress(text) + bgzf.END if zipped else text)
    for size in range(1, len(text) + 2):
        monkeypatch.setattr(bgzf, "SPAN_BYTES", size)
        assert b"".join(line for span in bgzf.spans(path) for line in bgzf.lines(path, span)) == text


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz", "x.bcf", "x.vcz"])
def test_regions_give_the_same_with_and_without_an_index(name):
    text = random_vcf(1, records=300)
    if name == "x.vcz":
        pg.prepare(saved(text), name)
    else:
        saved(text) if name == "x.vcf" else by_htslib(text, name)
    cohort = pg.prepare(name, "out.vcz", regions=["2", "chr1:4,000,001-5000001", "1:50001-4200001"])
    wanted = [
        (label, calls)
        for label, calls in naive_calls(text)
        if label.startswith("chr2") or 50001 <= int(label.split(":")[1]) <= 5000001
    ]
    assert calls_as_text(cohort) == wanted


def test_an_index_older_than_its_file_is_not_used():
    by_htslib(PLAIN, "x.vcf.gz")
    saved(bgzf.compress(vcf(["2 5 A C 0|1 1|1 0|0"]).encode()) + bgzf.END, "x.vcf.gz")
    os.utime("x.vcf.gz.tbi", (0, 0))
    assert pg.prepare("x.vcf.gz", "out.vcz", regions="2").sites.label(0) == "2:5:A:C"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\n\n"),
        PLAIN.replace("\n", "\t\n"),
        PLAIN.rstrip(),
        PLAIN.replace("\tA\tC\t.", "\ta\tc\t."),
        PLAIN.replace("\t0|1", "\t|0|1"),
    ],
    ids=["bom", "crlf", "empty lines", "trailing tabs", "no last line break", "lower case", "VCF 4.4"],
)
def test_other_spellings_give_the_same(text):
    cohort = pg.open_cohort(saved(text))
    assert (cohort.haplotypes().tolist(), cohort.sites.label(0)) == (PLAIN_ROWS, "1:10:A:C")
    assert list(cohort.samples) == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("My genomes\n" + PLAIN, "starts with 'My genomes.*not with a VCF header"),
        (PLAIN.replace("\t", " "), "header line.*separated by tabs"),
        (PLAIN.replace("\n", "\r"), "carriage return alone"),
        (PLAIN.replace("\tB\t", "\tA\t"), "2 samples named 'A'"),
        (PLAIN.encode().replace(b"\tB\t", b"\t\xe9\t"), "not UTF-8"),
        (vcf([]), "no records"),
        (vcf([], ""), "no samples"),
        (PLAIN[:-3], "record 1:20 has no line break"),
        (PLAIN[:-2], r"record 1:20: sample 'C' has the genotype '\.\|'"),
        (PLAIN[:-5], "record 1:20 has calls for 2 samples, but the header names 3"),
        (PLAIN[:-22], "the line '1 20 .* is not a record"),
        (PLAIN + PLAIN, "the line '##fileformat.* is not a record"),
        (vcf(["1 10 A C 0|1 1|1 0|0 0|0"]), "calls for 4 samples"),
        (vcf(["1 10 A C 0|1 A|C 0|0"]), r"record 1:10: sample 'B' has the genotype 'A\|C'"),
        (vcf(["1 10 A C 0|1 0|256 0|0"]), "record 1:10: sample 'B' has allele 256, but ALT lists only 1"),
        (vcf(["1 10 A C 0|1 0|1 0|0|1"]), "record 1:10: sample 'C' has a ploidy above 2"),
        (vcf(["1 3000000000 A C 0|1 0|1 0|0"]), "position '3000000000'"),
        (vcf(["1 10 A C FORMAT=DP:GT 1:0|1 1:0|1 1:0|0"]), "GT is not first"),
        (vcf(["1 10 A <DEL> 0|1 0|1 0|0"]), r"All 1 records .* dropped \(symbolic: 1\)"),
        (vcf([f"1 {at} A C 0|1 0|1 0|0" for at in (20, 10)]), "1:10:A:C comes after 1:20:A:C.*bcftools sort"),
        (vcf([f"{contig} 10 A C 0|1 0|1 0|0" for contig in "121"]), "1:10:A:C comes after 2:10:A:C"),
        (bgzf.compress(PLAIN.encode()), "cut short or corrupt after record 1:20.*lacks the mark"),
        (gzip.compress(PLAIN.encode())[:-12], "cut short or corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_are_refused_and_leave_nothing(content, message):
    with pytest.raises(InputError, match=f"x.vcf.*{message}|{message}") as error:
        pg.prepare(saved(content), "out.vcz")
    assert "x.vcf" in str(error.value) and os.listdir() == ["x.vcf"]


@pytest.mark.parametrize("name", ["x.vcf.gz", "x.bcf"])
def test_cut_or_damaged_files_never_give_other_calls(name, tmp_path):
    text = random_vcf(2, records=30)
    whole = (tmp_path / by_htslib(text, name)).read_bytes()
    for at in range(0, len(whole), 37):
        with pytest.raises(InputError):
            pg.open_cohort(saved(whole[:at], "cut"))
        try:
            cohort = pg.open_cohort(saved(whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :], "damaged"))
        except InputError:
            continue
        assert calls_as_text(cohort) == naive_calls(text)


def test_a_haploid_call_is_one_haplotype():
    cohort = pg.open_cohort(saved(vcf(["X 10 A C 1 0|1 0", "X 20 A C ./. . 1"])))
    assert cohort.haplotypes().tolist() == [[1, -1], [0, -1], [1, -1], [0, 1]]
    assert cohort.haplotype_names() == ["A_A", "B_A", "B_B", "C_A"]


def test_a_change_of_ploidy_is_stored_but_not_modelled():
    cohort = pg.prepare(saved(vcf(["X 10 A C 0|0 1|1 0|0", "X 20 A C 0|1 1 0|0"])), "out.vcz")
    assert calls_as_text(cohort)[1][1] == ["0|1", "1", "0|0"]
    with pytest.raises(InputError, match=r"'B' is haploid at X:20:A:C and diploid at X:10:A:C.*--region"):
        cohort.haplotypes()
    assert len(pg.prepare("out.vcz", "part.vcz", regions="X:15-").haplotypes()) == 5


def test_a_few_unphased_heterozygotes_are_missing_on_both_haplotypes():
    phased = [f"1 {at} A C 0|1 1|0 0|1" for at in range(30, 130)]
    text = vcf(["1 10 A C 0/1 1/1 ./1", "1 20 A C FORMAT=GT:PS 1|0:20 0|1:. 1|0", *phased])
    for cohort in (pg.open_cohort(saved(text)), pg.prepare("x.vcf", "a.vcz"), pg.prepare("a.vcz", "b.vcz")):
        assert calls_as_text(cohort) == naive_calls(text)
        assert (cohort.unphased, cohort.counts["in_phase_sets"]) == (3, 1)
        assert cohort.haplotypes(sites=[0, 1]).T.tolist() == [[-1, -1, 1, 1, -1, -1], [-1, -1, 0, 1, 1, 0]]
    assert zarr.open_array("b.vcz/call_PS")[1].tolist() == [20, -1, -1]
    pg.export("a.vcz", "back.vcf")
    assert calls_as_text(pg.open_cohort("back.vcf"))[1][1] == ["1/0", "0|1", "1|0"]
    half = pg.prepare("x.vcf", "c.vcz", selection=pg.Selection(samples=["A_B", "B_A"]))
    assert half.haplotypes(sites=[0, 1, 2]).tolist() == [[-1, -1, 1], [1, 0, 1]]


def test_an_unphased_cohort_is_not_modelled_unless_its_heterozygotes_are_given_up():
    saved(PLAIN.replace("|", "/"))
    with pytest.raises(InputError, match=r"3 unphased heterozygotes among 3, first 'A' at 1:10:A:C.*Beagle"):
        pg.prepare("x.vcf", "a.vcz").haplotypes()
    with pytest.raises(InputError, match="1 unphased heterozygotes in people whose haplotypes the list separates"):
        pg.prepare("x.vcf", "b.vcz", selection=pg.Selection(["A_A"]), regions="1:10")
    cohort = pg.prepare("x.vcf", "b.vcz", filters=pg.Filters(unphased="missing"))
    assert cohort.haplotypes().T.tolist() == [[-1, -1, 1, 1, 0, 0], [-1, -1, 0, 0, -1, -1]]
    assert cohort.counts["made_missing"] == 3


@pytest.mark.parametrize("name", ["x_real.hapt", "x.hapt.gz", "x.hapt.zip"])
@pytest.mark.parametrize(
    "text", [HAPT, "\ufeff" + HAPT.replace(" ", " \t").replace("\n", " \r\n\r\n")], ids=["", "odd"]
)
def test_hapt(name, text):
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("x.hapt", text)
    else:
        saved(gzip.compress(text.encode()) if name.endswith(".gz") else text, name)
    assert not pg.open_cohort(name).sites.known
    saved(LEGEND, "x.legend")
    cohort = pg.open_cohort(name)
    assert cohort.haplotypes().tolist() == [[0, 1], [1, 0], [1, -1], [0, 0]]
    assert cohort.haplotype_names() == ["A_A", "A_B", "B_B", "lone_A"]
    assert cohort.sites.known and cohort.sites.label(1) == "7:20:G:T"


@pytest.mark.parametrize(
    ("hapt", "legend", "message"),
    [
        (HAPT + "AG x 0\n", LEGEND, "line 5 has 1 alleles, but the first has 2"),
        (HAPT + "AG x 0 2\n", LEGEND, "line 5, site 2 is '2'"),
        (HAPT + "AG x 0 10\n", LEGEND, "line 5, site 2 is '10'"),
        (HAPT + "AG A_B 0 1\n", LEGEND, "line 5: 'A_B' came before"),
        ("0 1 0 1\n", LEGEND, "line 1 is not a haplotype"),
        ("", LEGEND, "no samples"),
        (HAPT, LEGEND + "7:30_G_T 30 G T\n", "2 sites, but .*x.legend describes 3"),
        (HAPT, LEGEND.replace("7:20_G_T", "rs1:20:G:T"), "line 3.*names no chromosome"),
        (HAPT, LEGEND.partition("\n")[2], "header"),
    ],
)
def test_bad_hapt(hapt, legend, message):
    saved(legend, "x.legend")
    with pytest.raises(InputError, match=message):
        pg.open_cohort(saved(hapt, "x.hapt"))


def foreign_store(genotypes, zarr_format=2, **arrays):
    group = zarr.create_group("other.zarr", zarr_format=zarr_format)
    arrays |= {
        "call_genotype": genotypes,
        "variant_contig": [1, 1],
        "variant_position": [10, 20],
        "variant_allele": [["A", "C", "G"], ["A", "T", ""]],
        "contig_id": ["1", "2"],
        "sample_id": ["A", "B"],
    }
    for name, values in ((name, np.array(values)) for name, values in arrays.items()):
        kind = str if values.dtype.kind == "U" else values.dtype
        group.create_array(name, shape=values.shape, dtype=kind)[:] = values
    return "other.zarr"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_another_tools_store(zarr_format):
    genotypes = [[[2, 1, -2], [0, -2, -2]], [[0, 1, -2], [-1, -2, -2]]]
    cohort = pg.open_cohort(foreign_store(genotypes, zarr_format, call_genotype_phased=[[True, False]] * 2))
    assert calls_as_text(cohort) == [("2:10:A:C", ["0|1", "0"]), ("2:10:A:G", ["1|0", "0"]), ("2:20:A:T", ["0|1", "."])]


def test_a_store_without_phase_is_unphased():
    assert pg.open_cohort(foreign_store([[[0, 1], [1, 1]], [[0, 0], [1, 0]]])).unphased == 2


def test_a_store_that_lost_a_chunk_is_refused():
    os.remove(foreign_store([[[0, 1], [1, 1]]] * 2) + "/call_genotype/0.0.0")
    with pytest.raises(InputError, match="lacks some of its chunks"):
        pg.open_cohort("other.zarr")


def test_a_pickled_array_is_never_read(tmp_path):
    metadata = tmp_path / foreign_store([[[0, 1], [1, 1]]] * 2) / "sample_id" / ".zarray"
    metadata.write_text(metadata.read_text().replace("vlen-utf8", "pickle"))
    with pytest.raises(InputError, match="could run code"):
        pg.open_cohort("other.zarr")


def test_cohorts_pickle_and_read_any_rows_and_sites(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_RECORDS", 70)
    with pysam.VariantFile(SAMPLE / "cohort.vcf.gz") as file:
        truth = np.array([[allele for call in record.samples.values() for allele in call["GT"]] for record in file]).T
    random = np.random.default_rng(0)
    read = pg.open_cohort(SAMPLE / "cohort.vcf.gz")
    for cohort in (read, pg.prepare(SAMPLE / "cohort.vcf.gz", "x.vcz"), pg.cohort_from(truth)):
        cohort = pickle.loads(pickle.dumps(cohort))
        for rows in (slice(None), slice(301, 7, -3), random.integers(-800, 800, 50), truth[:, 9] == 1, []):
            for sites in (slice(None), slice(65, 290), random.integers(600, size=200)):
                np.testing.assert_array_equal(cohort.haplotypes(rows, sites), truth[rows][:, sites])
        np.testing.assert_array_equal(cohort.stretch(60, 400).stretch(10, 80).haplotypes(), truth[:, 70:140])
