"""The names of outputs, and of the files that go with them."""

import os
from collections.abc import Sequence
from pathlib import Path

import pccore as pc

VCF_SUFFIXES = (".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")
STORE_SUFFIXES = (".vcz", ".zarr")
HAPT_SUFFIXES = (".hapt", ".hapt.gz")
SUFFIXES = (*VCF_SUFFIXES, *STORE_SUFFIXES, *HAPT_SUFFIXES)


def output_suffix(path: str | os.PathLike[str], suffixes: Sequence[str] = SUFFIXES) -> str:
    """Which of the formats a name asks for."""
    for suffix in suffixes:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    raise pc.InputError(f"Cannot tell which format {path} should have. End its name with one of {', '.join(suffixes)}.")


def index_paths(path: Path) -> list[Path]:
    """The indexes that a file can have, the usual one first."""
    kinds = {".vcf.gz": (".tbi", ".csi"), ".vcf.bgz": (".tbi", ".csi"), ".bcf": (".csi",)}
    return [Path(f"{path}{kind}") for kind in kinds.get(output_suffix(path), ())]


def legend_path(path: Path) -> Path:
    return path.with_name(path.name[: -len(output_suffix(path))] + ".legend")


def require_output(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Refuse, before any long work, a name of no known format, or one that is taken, as is its index or its legend."""
    path = Path(path)
    for file in (path, *index_paths(path), *[legend_path(path)] * (output_suffix(path) in HAPT_SUFFIXES)):
        pc.require_free(file, overwrite)
