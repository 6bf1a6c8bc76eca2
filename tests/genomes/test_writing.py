"""Cohorts into files, as htslib and Zarr read them."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pysam
import pytest
import zarr
from vcf_text import calls_as_text, naive_calls, random_vcf

import pcgenomes as pg
from pccore import InputError
from pcgenomes.formats import exporting, store
from pcgenomes.formats.encoding import Variants
from pcgenomes.formats.vcf_writer import Encoder, header, write_stretches

ROWS = np.random.default_rng(0).integers(-1, 2, (9, 20))
SITES = pg.Sites(
    ["1"] * 12 + ["2"] * 8, np.arange(20) * 10 + 5, ["A" * 20] * 20, ["C"] * 20, [".", "rs1"] * 10, {"1": 500}
)
PLOIDY = [2, 1, 2, 2, 2]
COHORT = pg.cohort_from(ROWS, SITES, samples="abcdé", ploidy=PLOIDY)


@pytest.fixture(autouse=True)
def small_chunks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "SAMPLE_CHUNK", 2)
    monkeypatch.setattr(store, "WRITE_CHUNKS", 2)
    monkeypatch.setattr(exporting, "STRETCH_CALLS", 50)
    for module in (store, exporting):
        monkeypatch.setattr(module, "site_chunk", lambda people: 16)


def by_htslib(name, *region):
    with pysam.VariantFile(name) as file:
        return "".join(map(str, file.fetch(*region) if region else file))


@pytest.mark.parametrize("name", ["x.vcf", "x.vcf.gz", "x.bcf"])
def test_htslib_reads_every_kind_of_call(name, tmp_path):
    (tmp_path / "source.vcf").write_text(text := random_vcf(3, records=40))
    pg.export("source.vcf", name)
    assert naive_calls(by_htslib(name)) == naive_calls(text)
    if name != "x.vcf":
        assert naive_calls(by_htslib(name, "chr2")) == [site for site in naive_calls(text) if site[0][:4] == "chr2"]


@pytest.mark.parametrize("suffix", [".vcf", ".VCF.GZ", ".bcf", ".vcz", ".zarr", ".hapt", ".hapt.gz"])
def test_what_is_written_is_read_back_and_not_replaced_unasked(suffix):
    pg.export(pg.cohort_from(ROWS[:2, :3]), f"x{suffix}")
    with pytest.raises(InputError, match="--force"):
        pg.export(COHORT, f"x{suffix}")
    pg.export(COHORT, f"x{suffix}", overwrite=True)
    back = pg.open_cohort(f"x{suffix}")
    assert calls_as_text(back) == calls_as_text(COHORT)
    assert (back.haplotype_names(), list(back.sites.id)) == (COHORT.haplotype_names(), list(SITES.id))
    assert all(name.startswith("x.") for name in os.listdir())


def test_positions_beyond_tabix_get_a_csi_index_in_place_of_the_old_one():
    pg.export(COHORT, "x.vcf.gz")
    pg.export(pg.cohort_from([[0], [1]], pg.Sites(["1"], [2**30], ["A"], ["C"], ["."])), "x.vcf.gz", overwrite=True)
    assert sorted(os.listdir()) == ["x.vcf.gz", "x.vcf.gz.csi"]
    assert naive_calls(by_htslib("x.vcf.gz", "1", 2**30 - 1, 2**30)) == [(f"1:{2**30}:A:C", ["0|1"])]


@pytest.mark.parametrize("name", ["x.vcf.gz", "x.bcf"])
def test_dosages_and_info(name):
    random = np.random.default_rng(1)
    dosages, quality, flags = 2 * random.random((20, 5)), random.random(20), random.random(20) < 0.5
    dosages[0], quality[1] = [0, 2, np.nan, 1.9999, 0.05], np.nan
    encoder, info = Encoder.of(Path(name), SITES), {"R2": (False, "Quality"), "TYPED": (True, 'A "flag"')}
    stretches = [header(encoder, SITES, COHORT.samples, {"note": "two\nlines"}, True, info)]
    for part in (slice(7), slice(7, None)):
        calls, stated = COHORT.calls().at(part, slice(None)), {"R2": quality[part], "TYPED": flags[part]}
        stretches.append(encoder(Variants(SITES[part], calls, dosages[part].astype(np.float32), stated)))
    write_stretches(Path(name), SITES, stretches, overwrite=False)
    assert naive_calls(by_htslib(name)) == calls_as_text(COHORT)
    with pysam.VariantFile(name) as file:
        assert '##pccore={"note": "two\\nlines"}' in str(file.header)
        found = list(file)
    read = np.array([[call["DS"][0] for call in record.samples.values()] for record in found], float)
    np.testing.assert_allclose(read, dosages, atol=5.01e-4)
    np.testing.assert_allclose([record.info.get("R2", np.nan) for record in found], quality, rtol=1e-3)
    assert [record.info["TYPED"] for record in found] == flags.tolist()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: pg.export(COHORT, "x.txt"), "End its name with one of .vcf"),
        (lambda: pg.export(pg.cohort_from(ROWS[:2], samples=["a\tb"]), "x.vcf.gz"), r"sample 'a\\tb'"),
        (lambda: pg.export(pg.cohort_from(ROWS[:2], samples=["a b"]), "x.hapt"), "sample 'a b'"),
        (lambda: pg.export(pg.cohort_from(ROWS, SITES[::-1]), "x.bcf"), "comes after"),
    ],
)
def test_a_failed_write_leaves_nothing(write, message):
    with pytest.raises(InputError, match=message):
        write()
    assert os.listdir() == []


def test_a_store_opens_only_when_every_chunk_is_written():
    made = pg.create_store("x.vcz", SITES, "abcde", ploidy=PLOIDY, populations=list("nnsss"))
    pickle.loads(pickle.dumps(made)).write(2, ROWS[3:])
    made.write(0, ROWS[:3, 16:], first_site=16)
    with pytest.raises(InputError, match=r"incomplete.*5 of 6 chunks"):
        pg.open_cohort("x.vcz")
    for first, rows in ((1, ROWS[2:3]), (0, ROWS[:2]), (0, ROWS[:4]), (0, ROWS[:3, :5])):
        with pytest.raises(InputError, match="not whole"):
            made.write(first, rows)
    made.write(0, ROWS[:3, :16])
    cohort = pg.open_cohort("x.vcz")
    np.testing.assert_array_equal(cohort.haplotypes(), ROWS)
    assert list(cohort.populations) == list("nnsss")


def test_a_store_is_vcf_zarr():
    pg.export(COHORT, "x.vcz")
    group, sizes = zarr.open_group("x.vcz", mode="r"), {}
    assert (group.metadata.zarr_format, group.attrs["vcf_zarr_version"]) == (2, "0.4")
    for _, array in group.arrays():
        for axis, size, chunk in zip(array.attrs["_ARRAY_DIMENSIONS"], array.shape, array.chunks, strict=True):
            assert sizes.setdefault(axis, (size, chunk)) == (size, chunk)
    assert group["call_genotype"][0, :2].tolist() == [ROWS[:2, 0].tolist(), [ROWS[2, 0], -2]]
    np.testing.assert_array_equal(group["call_genotype_mask"][:], group["call_genotype"][:] < 0)
    assert group["contig_length"][:].tolist() == [500, -1]
    assert group["region_index"][:].tolist() == [
        [0, 0, 5, 115, 134, 12],
        [0, 1, 125, 155, 174, 4],
        [1, 1, 165, 195, 214, 4],
    ]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("_pccore.json", json.dumps({"format": "pcgenomes-cohort", "version": 2}), "version 2.*Upgrade"),
        ("_pccore.json", json.dumps({"format": "arrow", "version": 1}), "not a cohort"),
        ("variant_position/.zarray", "{", "corrupt"),
        ("call_genotype/1.0.0", "not a chunk", "corrupt"),
    ],
)
def test_a_damaged_store_is_refused(file, content, message, tmp_path):
    pg.export(COHORT, "x.vcz")
    (tmp_path / "x.vcz" / file).write_text(content)
    with pytest.raises(InputError, match=f"x.vcz.*{message}"):
        pg.open_cohort("x.vcz").haplotypes()
