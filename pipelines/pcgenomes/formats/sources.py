"""Choosing a reader."""

import re
from codecs import BOM_UTF8
from pathlib import Path

from pccore import InputError
from pcgenomes.formats import bgzf
from pcgenomes.formats.hapt import Hapt
from pcgenomes.formats.records import Source, reading
from pcgenomes.formats.vcf import Bcf, Vcf


def is_hapt(path: Path) -> bool:
    return bool(re.search(r"\.hapt(\.gz|\.zip)?$", path.name, re.IGNORECASE))


def open_source(path: Path, legend: Path | None = None) -> Source:
    if is_hapt(path):
        return Hapt(path, legend)
    if path.is_dir():
        from pcgenomes.formats.vcz import Vcz  # Zarr is slow to load.

        return Vcz(path)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe, which cannot be read twice. Save it to a file first.")
    with reading(path), bgzf.open_text(path) as file:
        start = file.read(64).removeprefix(BOM_UTF8).lstrip()
    if start.startswith(b"BCF"):
        return Bcf(path)
    if start.startswith(b"#"):
        return Vcf(path)
    found = f"starts with {start[:20].decode(errors='replace')!r}, not with a VCF header" if start else "is empty"
    raise InputError(f"{path} {found}. Give a VCF or BCF file, a .hapt file, or a VCF Zarr folder.")
