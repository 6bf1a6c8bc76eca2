"""Temporary."""

from collections import Counter
from pathlib import Path

import numpy as np

from pcgenomes.cohort import Cohort
from pcgenomes.formats.sources import open_source
from pcgenomes.preparing.screening import Choice, Filters, screen
from pcgenomes.sites import Sites


def scan(paths: list[Path]) -> Cohort:
    source = open_source(paths[0])
    choice = Choice.everybody(len(source.people))
    found = [screen(source, b, choice, Filters())[0] for p in source.parts([]) for b in source.read(p, [])]
    kept = [f for f in found if f]
    tallies = np.concatenate([f.tallies for f in kept]).sum(0)
    counts = Counter(heterozygous=int(tallies[0]), unphased=int(tallies[1]))
    sites = Sites.join([f.sites for f in kept], source.contig_lengths)
    return Cohort(paths[0].name, sites, source.people, tuple(f.piece for f in kept), counts)
