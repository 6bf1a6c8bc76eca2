"""Where each population's haplotypes fall in the training set's principal components."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from pcgenomes.evaluation.components import fit_components
from pcgenomes.evaluation.sets import Set

FEWEST_MEMBERS = 4  # Training haplotypes, for a population to have a centre and a spread.


@dataclass(frozen=True)
class Placement:
    points: np.ndarray  # [haplotype, component]
    labels: np.ndarray
    labelled: bool  # Else each haplotype has the label of the nearest centre.
    scores: dict[str, dict[str, Any]]  # By population.


class Atlas:
    def __init__(self, train: Set, labels: np.ndarray) -> None:
        self.names = names(labels)
        self.components = fit_components(train.sample)
        members = [self.components.scores[labels == name] for name in self.names]
        self._centres = np.array([points.mean(axis=0) for points in members])
        self._spreads = [np.sqrt(points.var(axis=0).sum()) for points in members]

    def place(self, ours: Set) -> Placement:
        points = self.components.project(ours.sample)
        nearest = self.names[cdist(points, self._centres).argmin(axis=1)]
        own = ours.populations
        labels = own if own is not None and not set(own).isdisjoint(self.names) else nearest
        scores = {}
        for name, centre, spread in zip(self.names, self._centres, self._spreads, strict=True):
            members = labels == name
            judged = labels is own and members.any() and spread > 0
            scores[name] = {
                "share": float(members.mean()),
                "offset": float(np.linalg.norm(points[members].mean(axis=0) - centre) / spread) if judged else None,
                "nearest_own_centre": float((nearest[members] == name).mean()) if judged else None,
            }
        return Placement(points, labels, labels is own, scores)


def make_atlas(train: Set) -> Atlas | None:
    """None unless the training set has two populations or more."""
    labels = train.populations
    return Atlas(train, labels) if labels is not None and len(names(labels)) > 1 else None


def names(labels: np.ndarray) -> np.ndarray:
    """The largest first."""
    found, sizes = np.unique(labels, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    return found[order][(sizes[order] >= FEWEST_MEMBERS) & (found[order] != "")]
