"""`prepare`: from files to cohort stores."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pccore as pc
from pcgenomes.cohort import Cohort
from pcgenomes.formats import outputs
from pcgenomes.formats.records import Region
from pcgenomes.formats.sources import is_hapt
from pcgenomes.formats.store import open_store, write_store
from pcgenomes.parallel import Progress, mapping
from pcgenomes.preparing.scanning import scan
from pcgenomes.preparing.screening import Filters
from pcgenomes.preparing.selection import Selection

Place = str | os.PathLike[str]


def prepare(
    sources: Place | Iterable[Place],
    out: Place,
    *,
    test_out: Place | None = None,
    regions: str | Sequence[str] = (),
    selection: Selection | None = None,
    filters: Filters | None = None,
    legend: Place | None = None,
    overwrite: bool = False,
    workers: int | pc.Workers | None = None,
    progress: Progress | None = None,
) -> Cohort:
    """Read VCF, BCF, .hapt or VCF Zarr into a VCF Zarr store at `out`, and open it.

    Several sources hold other sites of the same people. People whom `selection` holds out go to `test_out`.
    """
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else list(map(Path, sources))
    targets = [Path(out)] if test_out is None else [Path(out), Path(test_out)]
    spans = list(map(Region.parse, [regions] if isinstance(regions, str) else regions))
    selection, filters = selection or Selection(), filters or Filters()
    if selection.splits != (test_out is not None):
        raise pc.InputError(
            "A split needs both --test-out and one of --test-fraction and --test-samples. Add the other."
        )
    if legend is not None and not (len(paths) == 1 and is_hapt(paths[0])):
        raise pc.InputError("--legend describes the sites of one .hapt file. Leave it out.")
    _require_apart(paths, targets)

    with ExitStack() as stack:
        folders = [stack.enter_context(pc.atomic_path(target, overwrite)) for target in targets]
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix=".partial-", dir=folders[0].parent)))
        mapper = stack.enter_context(mapping(workers, progress))
        cohorts = scan(
            paths, selection, filters, spans, legend=Path(legend) if legend else None, mapper=mapper, scratch=scratch
        )
        for cohort, folder in zip(cohorts, folders, strict=True):
            write_store(cohort, folder, mapper, {"sources": [path.name for path in paths]})
    return open_store(targets[0])


def _require_apart(paths: Sequence[Path], targets: Sequence[Path]) -> None:
    if not paths:
        raise pc.InputError("There is nothing to prepare. Name a VCF, BCF, .hapt or VCF Zarr.")
    places = [path.resolve() for path in (*paths, *targets)]
    for number, target in enumerate(targets, len(paths)):
        if target.name.lower().endswith((*outputs.VCF_SUFFIXES, *outputs.HAPT_SUFFIXES)):
            raise pc.InputError(f"{target} would be a VCF Zarr folder, whatever its name. End the name with .vcz.")
        place = places[number]
        if any(place.is_relative_to(other) or other.is_relative_to(place) for other in places[:number]):
            raise pc.InputError(f"{target} is also an input or another output, or overlaps one. Choose another name.")
