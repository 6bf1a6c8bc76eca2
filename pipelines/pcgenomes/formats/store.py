"""Cohorts as VCF Zarr: the layout that bio2zarr writes and that sgkit, vcztools and xarray read."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numpy.typing import ArrayLike

from pccore import InputError
from pcgenomes.cohort import Cohort, as_genotypes, checked_haplotypes
from pcgenomes.formats.records import MANIFEST, MISSING, reading
from pcgenomes.parallel import Mapper
from pcgenomes.people import People, people_from
from pcgenomes.pieces import Calls, Stretch
from pcgenomes.sites import Sites

FORMAT, VERSION, VCF_ZARR_VERSION = "pcgenomes-cohort", 1, "0.4"
SAMPLE_CHUNK = 1000
WRITE_CHUNKS = 8
CALL_ARRAYS = {  # With their types and ranks.
    "call_genotype": (np.int8, 3),
    "call_genotype_mask": (bool, 3),
    "call_genotype_phased": (bool, 2),
    "call_PS": (np.int32, 2),
}
MISSING_QUALITY = np.array(0x7F800001, np.uint32).view(np.float32)
# Other readers take a fill value for a mask, so there is none; then every chunk must be written.
EVERY_CHUNK: Any = {"write_empty_chunks": True}


class Store:
    """A store's calls. It pickles as its path, and writers of different chunks may work side by side."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)

    def __len__(self) -> int:
        return self._arrays["call_genotype"].shape[0]

    @property
    def site_chunk(self) -> int:
        return self._arrays["call_genotype"].chunks[0]

    @property
    def sample_chunk(self) -> int:
        return self._arrays["call_genotype"].chunks[1]

    def read(self, sites: slice, people: slice) -> Calls:
        with reading_zarr(self.path):
            genotypes, phased = (
                self._arrays[name][sites, people] for name in ("call_genotype", "call_genotype_phased")
            )
            if "call_PS" not in self._arrays:
                return Calls(genotypes, phased)
            sets = self._arrays["call_PS"][sites, people]
            return Calls(genotypes, phased & (sets < 0), sets)

    def write(self, first_sample: int, haplotypes: ArrayLike, first_site: int = 0) -> None:
        """Write phased [haplotype, site] alleles, with a person's haplotypes in neighbouring rows."""
        rows, ploidy = checked_haplotypes(haplotypes), self._ploidy[first_sample:]
        ploidy = ploidy[np.cumsum(ploidy) <= len(rows)]
        if ploidy.sum() != len(rows):
            raise InputError(
                f"{len(rows):,} haplotypes from sample {first_sample} on are not whole people of the store."
            )
        genotypes = as_genotypes(rows, ploidy)
        self.write_calls(Calls(genotypes, np.ones(genotypes.shape[:2], bool)), first_site, first_sample)

    def write_calls(self, calls: Calls, first_site: int, first_sample: int = 0) -> None:
        (sites, people), stored = calls.phased.shape, self._arrays["call_genotype_phased"]
        for start, count, chunk, size in zip(
            (first_site, first_sample), (sites, people), stored.chunks, stored.shape, strict=True
        ):
            if start % chunk or not 0 <= start + count <= size or ((start + count) % chunk and start + count < size):
                raise InputError(f"{start} to {start + count} of {size} is not whole chunks of {chunk} in {self.path}.")
        for start in range(0, people, WRITE_CHUNKS * self.sample_chunk):
            genotypes, phased, sets = calls.at(slice(None), slice(start, start + WRITE_CHUNKS * self.sample_chunk))
            values = {"call_genotype_phased": phased, "call_genotype_mask": genotypes < 0, "call_genotype": genotypes}
            if "call_PS" in self._arrays:
                sets = np.full(phased.shape, MISSING) if sets is None else sets
                values |= {"call_PS": sets, "call_genotype_phased": phased | (sets >= 0)}
            first = first_sample + start
            for name, array in values.items():
                self._arrays[name][first_site : first_site + sites, first : first + phased.shape[1]] = array

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return {name: self._open(name) for name in CALL_ARRAYS if name != "call_PS" or (self.path / name).is_dir()}

    @cached_property
    def _ploidy(self) -> np.ndarray:
        return self._open("sample_haplotypes")[:].sum(axis=1)

    def _open(self, name: str) -> Any:
        return open_array(self.path, name).with_config(EVERY_CHUNK)


def site_chunk(people: int) -> int:
    """Few people get long chunks, since each file costs more to make than its few calls do."""
    return 1000 * min(max(8000 // people, 1), 10)


def reading_zarr(path: Path) -> AbstractContextManager[None]:
    return reading(path, KeyError, ValueError, TypeError, IndexError, RuntimeError)


def open_array(path: Path, name: str) -> Any:
    """Zarr's metadata can name a codec that unpickles its chunks, which would run code."""
    metadata = next((file for file in (path / name / ".zarray", path / name / "zarr.json") if file.is_file()), None)
    if metadata is None:
        raise InputError(f"{path} has no array {name}, so it is not a whole VCF Zarr store. Make or copy it again.")
    if "pickle" in json.dumps(json.loads(metadata.read_bytes())).lower():
        raise InputError(f"{path / name} is pickled, and reading it could run code. Make the store with bio2zarr.")
    return zarr.open_array(path / name, mode="r+")


def create_store(
    path: str | os.PathLike[str],
    sites: Sites,
    samples: Iterable[str] | People,
    *,
    ploidy: ArrayLike = 2,
    populations: ArrayLike | None = None,
    attributes: Mapping[str, Any] | None = None,
    phase_sets: bool = False,
) -> Store:
    """Make a store without calls. It does not open as a cohort until every chunk has been written."""
    people = samples if isinstance(samples, People) else people_from(samples, ploidy, populations)
    sites.require_sorted(path)
    if Path(path).is_file() or any(Path(path).glob("*")):
        raise InputError(f"{path} exists. Choose another name.")
    stamp = {"vcf_zarr_version": VCF_ZARR_VERSION, "source": "pccore", "pccore": dict(attributes or {})}
    folder = zarr.storage.LocalStore(Path(path))
    group = zarr.create_group(folder, zarr_format=2, attributes=stamp)
    create = partial(_create, group, {"variants": site_chunk(len(people)), "samples": SAMPLE_CHUNK})
    for name, (dimensions, values) in _descriptions(sites, people).items():
        create(name, dimensions.split(), values.shape, str if values.dtype == object else values.dtype)[:] = values
    for name, (kind, rank) in CALL_ARRAYS.items():
        if phase_sets or name != "call_PS":
            create(name, ["variants", "samples", "ploidy"][:rank], (len(sites), len(people), 2)[:rank], kind)
    zarr.consolidate_metadata(folder, zarr_format=2)
    (Path(path) / MANIFEST).write_text(json.dumps({"format": FORMAT, "version": VERSION}), "utf-8")
    return Store(path)


def write_store(cohort: Cohort, path: Path, mapper: Mapper, attributes: Mapping[str, Any] | None = None) -> None:
    attributes, local = {**(attributes or {}), "counts": cohort.counts}, bool(cohort.counts.get("in_phase_sets"))
    store = create_store(path, cohort.sites, cohort.people, attributes=attributes, phase_sets=local)
    deque(mapper(partial(_write_stretch, store), cohort.stretches(store.site_chunk)), maxlen=0)


def _write_stretch(store: Store, block: tuple[int, Cohort]) -> None:
    store.write_calls(block[1].calls(), first_site=block[0])


def open_store(path: Path) -> Cohort:
    store = Store(path)
    with reading_zarr(path):
        require_whole(path)
        sites, people = _read_sites(path), read_people(path)
        counts = json.loads((path / ".zattrs").read_bytes())["pccore"].get("counts", {})
        if store._arrays["call_genotype"].shape != (len(sites), len(people), 2):
            raise ValueError("its calls do not match its sites and samples")
    starts = range(0, len(sites), store.site_chunk)
    pieces = tuple(Stretch(store, range(start, min(start + store.site_chunk, len(sites)))) for start in starts)
    return Cohort(path.name, sites, people, pieces, counts)


def require_whole(path: Path) -> None:
    """An absent chunk would read as zeros, and zero is the reference allele."""
    manifest = json.loads((path / MANIFEST).read_bytes())
    if manifest["format"] != FORMAT:
        raise InputError(f"{path} is a stored table, not a cohort. Make one with `pccore genomes prepare`.")
    if manifest["version"] != VERSION:
        raise InputError(
            f"{path} has format version {manifest['version']}, and this pccore reads version {VERSION}. "
            "Upgrade pccore, or prepare the cohort again."
        )
    for key, array in json.loads((path / ".zmetadata").read_bytes())["metadata"].items():
        if key.endswith("/.zarray"):
            folder = (path / key).parent
            wanted = np.prod(-(np.negative(array["shape"]) // array["chunks"]))
            found = sum(chunk.name.replace(".", "").isdigit() for chunk in folder.glob("[0-9]*"))
            if found != wanted:
                raise InputError(
                    f"{path} is incomplete: {folder.name} has {found:,} of {wanted:,} chunks. Make or copy it again."
                )


def read_people(path: Path) -> People:
    labels = _texts(path, "sample_population") if (path / "sample_population").is_dir() else None
    people = people_from(_texts(path, "sample_id"), populations=labels, place=path)
    if (path / "sample_haplotypes").is_dir():
        people.present[:] = open_array(path, "sample_haplotypes")[:]
    return people


def read_contigs(path: Path) -> dict[str, int | None]:
    names = _texts(path, "contig_id")
    lengths = open_array(path, "contig_length")[:].tolist() if (path / "contig_length").is_dir() else [-1] * len(names)
    return {name: length if length > 0 else None for name, length in zip(names, lengths, strict=True)}


def _read_sites(path: Path) -> Sites:
    lengths, (ref, alt) = read_contigs(path), _texts(path, "variant_allele").T
    contig = np.array(list(lengths), dtype=object)[open_array(path, "variant_contig")[:]]
    return Sites(contig, open_array(path, "variant_position")[:], ref, alt, _texts(path, "variant_id"), lengths)


def _texts(path: Path, name: str) -> np.ndarray:
    return open_array(path, name)[:].astype(object)


def _descriptions(sites: Sites, people: People) -> dict[str, tuple[str, np.ndarray]]:
    """Every array but the calls, with its dimensions."""
    index = {name: number for number, name in enumerate(sites.contigs)}
    contig = np.fromiter(map(index.__getitem__, sites.contig), np.int32)
    position, length = sites.position.astype(np.int32), np.fromiter(map(len, sites.ref), np.int32)
    chunk = np.arange(len(sites)) // site_chunk(len(people))
    arrays = {
        "contig_id": ("contigs", np.array(list(index), dtype=object)),
        "filter_id": ("filters", np.array(["PASS"], dtype=object)),
        "filter_description": ("filters", np.array(["All filters passed"], dtype=object)),
        "sample_id": ("samples", people.names),
        "sample_haplotypes": ("samples ploidy", people.present),
        "variant_contig": ("variants", contig),
        "variant_position": ("variants", position),
        "variant_length": ("variants", length),
        "variant_id": ("variants", sites.id),
        "variant_id_mask": ("variants", sites.id == "."),
        "variant_allele": ("variants alleles", np.stack([sites.ref, sites.alt], axis=1)),
        "variant_quality": ("variants", np.full(len(sites), MISSING_QUALITY)),
        "variant_filter": ("variants filters", np.zeros((len(sites), 1), bool)),
        "region_index": ("region_index_values region_index_fields", _region_index(chunk, contig, position, length)),
    }
    if any(lengths := [sites.contig_lengths.get(name) for name in index]):
        arrays["contig_length"] = "contigs", np.array([length or -1 for length in lengths])
    if people.populations is not None:
        arrays["sample_population"] = "samples", people.populations
    return arrays


def _region_index(chunk: np.ndarray, contig: np.ndarray, position: np.ndarray, length: np.ndarray) -> np.ndarray:
    """A row for each contig of each chunk: chunk, contig, first and last position, furthest end, and records."""
    starts = np.flatnonzero(np.diff(chunk, prepend=-1) | np.diff(contig, prepend=-1))
    stops = np.append(starts[1:], len(contig))
    ends = np.maximum.reduceat(position + length - 1, starts)
    columns = chunk[starts], contig[starts], position[starts], position[stops - 1], ends, stops - starts
    return np.stack(columns, axis=1).astype(np.int32)


def _create(
    group: zarr.Group, limits: dict[str, int], name: str, dimensions: list[str], shape: tuple[int, ...], kind: Any
) -> Any:
    return group.create_array(
        name,
        shape=shape,
        dtype=kind,
        chunks=tuple(min(size, limits.get(axis, size)) for axis, size in zip(dimensions, shape, strict=True)),
        compressors=Blosc("zstd", 2, Blosc.BITSHUFFLE if name in CALL_ARRAYS else Blosc.SHUFFLE),
        fill_value=None,
        attributes={"_ARRAY_DIMENSIONS": dimensions},
        config=EVERY_CHUNK,
    )
