"""Who goes in which cohort: lists of samples or haplotypes, population labels, and the split."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

import numpy as np

from pccore import InputError
from pcgenomes.formats.tables import read_lines, read_rows
from pcgenomes.people import SUFFIXES, People, some

Names = str | os.PathLike[str] | Iterable[str]  # A file with a name on each line, or the names themselves.
Panel = str | os.PathLike[str] | Mapping[str, str]

# Headers, as `_plain` spells them, in order of preference.
SAMPLE_COLUMNS = ("sample", "samplename", "sampleid", "iid", "individualid", "individual", "id", "name")
LABEL_COLUMNS = ("superpop", "superpopulationcode", "superpopulation", "pop", "populationcode", "population")
NO_LABEL = ("", ".", "NA", "N/A")


@dataclass(frozen=True)
class Selection:
    samples: Names | None = None
    exclude_samples: Names | None = None
    panel: Panel | None = None
    panel_column: str | None = None
    populations: Sequence[str] = ()
    test_samples: Names | None = None
    test_fraction: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.test_samples is not None and self.test_fraction is not None:
            raise InputError("--test-samples and --test-fraction both say who is held out. Keep one.")
        if self.test_fraction is not None and not 0 < self.test_fraction < 1:
            raise InputError(f"--test-fraction is {self.test_fraction}. Give a share above 0 and below 1.")
        if self.panel_column is not None and not isinstance(self.panel, str | os.PathLike):
            raise InputError("--panel-column names a column of the panel file. Add --panel FILE.")

    @property
    def splits(self) -> bool:
        return self.test_samples is not None or self.test_fraction is not None

    def cohorts(self, people: People, place: Path) -> list[People]:
        """All of `people` for each cohort, labelled, with only that cohort's haplotypes marked as present."""
        if self.panel is not None:
            labels = self.panel if isinstance(self.panel, Mapping) else self._read_panel(Path(self.panel), people)
            people = replace(people, populations=np.array([str(labels.get(n, "")) for n in people.names], dtype=object))
        kept = people.present.copy()
        if self.samples is not None:
            kept &= _listed(self.samples, people, place)
        if self.exclude_samples is not None:
            kept &= ~_listed(self.exclude_samples, people, place)
        if self.populations:
            kept &= self._in_populations(people, place)[:, None]
        if not kept.any():
            raise InputError(f"None of the {len(people):,} samples of {place} is left. Exclude fewer.")
        if people.populations is not None and (bare := kept.any(axis=1) & (people.populations == "")).any():
            raise InputError(
                f"{_name(self.panel, 'The panel')} gives no population for {some(people.names[bare])} of {place}. "
                "Add them to it, or leave them out with --exclude-samples."
            )
        if not self.splits:
            return [replace(people, present=kept)]
        test = self._drawn(people, kept) if self.test_samples is None else _listed(self.test_samples, people, place)
        if not (kept & test).any() or not (kept & ~test).any():
            raise InputError(f"Splitting the chosen samples of {place} leaves one side empty. Hold out others.")
        return [replace(people, present=kept & ~test), replace(people, present=kept & test)]

    def _drawn(self, people: People, kept: np.ndarray) -> np.ndarray:
        """The test people: an equal share of each population."""
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(kept.any(axis=1)))
        if people.populations is not None:
            order = order[np.argsort(people.populations[order], kind="stable")]
        owed = np.floor(np.arange(len(order) + 1) * (self.test_fraction or 0) + 0.5)
        test = np.zeros_like(kept)
        test[order[np.diff(owed) > 0]] = True
        return test

    def _in_populations(self, people: People, place: Path) -> np.ndarray:
        if people.populations is None:
            raise InputError(f"{place} has no population labels to choose by. Add --panel FILE.")
        labels = sorted(set(people.populations) - {""})
        chosen: set[str] = set()
        for wanted in [self.populations] if isinstance(self.populations, str) else self.populations:
            matches = [wanted] if wanted in labels else [name for name in labels if name.upper() == wanted.upper()]
            if not matches:
                raise InputError(
                    f"No sample of {place} is in the population {wanted!r}. Choose from {some(labels, 30) or 'none'}, "
                    "or take the labels from another column with --panel-column."
                )
            chosen.update(matches)
        return np.array([label in chosen for label in people.populations])

    def _read_panel(self, path: Path, people: People) -> dict[str, str]:
        rows = read_rows(path)
        header = rows[0][1]
        if header[0] not in set(people.names):
            rows = rows[1:]
        elif self.panel_column is None and len(header) == 2:
            header = ["sample", "population"]
        else:
            raise InputError(f"{path} has no header. Add a first line that names its columns, like: sample pop")
        plain = list(map(_plain, header))
        wanted = LABEL_COLUMNS if self.panel_column is None else [_plain(self.panel_column)]
        two = len(header) == 2 and not {"sex", "gender"} & set(plain)
        sample = next((plain.index(name) for name in SAMPLE_COLUMNS if name in plain), 0)
        other = 1 - sample if two and self.panel_column is None else None
        label = next((plain.index(name) for name in wanted if name in plain), other)
        if label is None:
            raise InputError(
                f"{path} has no column named {self.panel_column or 'super_pop or pop'}: its first line has "
                f"{some(header, 12)}. Start it with a header, and name the column of labels with --panel-column."
            )
        labels: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for number, cells in rows:
            if len(cells) > len(header):
                raise InputError(f"{path}, line {number} has more cells than the first. Separate the cells with tabs.")
            name, value = ([*cells, *[""] * len(header)][column] for column in (sample, label))
            if value in NO_LABEL:
                continue
            if (usual := spellings.setdefault(normalize("NFKC", value).casefold().rstrip("."), value)) != value:
                raise InputError(
                    f"{path}, line {number} has {value!a}, and an earlier one {usual!a}. Spell them alike."
                )
            if labels.setdefault(name, value) != value:
                raise InputError(f"{path}, line {number} puts {name!r} in a second population. Keep one.")
        return labels


def _listed(names: Names, people: People, place: Path) -> np.ndarray:
    """bool [person, 2]. A sample's name stands for both its haplotypes, NAME_A for the first and NAME_B the second."""
    index = {name: number for number, name in enumerate(people.names)}
    listed = np.zeros_like(people.present)
    unknown = []
    lines = read_lines(Path(names)) if isinstance(names, str | os.PathLike) else enumerate(map(str, names), 1)
    for number, line in lines:
        name = line if line in index else line.strip(' \t,;"')
        if name in index:
            listed[index[name]] = True
        elif name[-2:] in SUFFIXES and name[:-2] in index:
            listed[index[name[:-2]], SUFFIXES.index(name[-2:])] = True
        else:
            unknown.append((number, name))
    if unknown:
        number, name = unknown[0]
        near = get_close_matches(name.upper(), {name.upper() for name in index}, 1) or [people.names[0].upper()]
        raise InputError(
            f"{_name(names, 'The list')}, line {number}: {place} has no sample {some(name[:60] for _, name in unknown)}"
            f"; it has names like {next(name for name in index if name.upper() == near[0])!r}. "
            "List one sample or haplotype of it on each line, with no header."
        )
    return listed


def _name(given: object, otherwise: str) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else otherwise


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())
