"""The model for sites spread over the genome: an HCLT of everybody, adapted to each population."""

from collections.abc import Callable
from typing import Any

import numpy as np

import pccore as pc


def adapted_trees(
    rows: pc.Dataset, groups: np.ndarray | None, *, states: int | None = None, stage: Callable[[str], None], **fit: Any
) -> pc.Circuit:
    stage("Training on everybody")
    pooled = pc.fit(pc.hclt(rows, states, seed=fit.get("seed", 0)), rows, **fit)
    if groups is None:
        return pooled
    stage("Adapting to each population")
    # Anemone leaves the states that a population seldom uses as they were.
    optimizer = pc.Anemone(batch_size=len(rows), step=0.9, final_step=0.9, momentum=0)
    parts = [
        pc.fit(pooled, rows, weights=groups == group, optimizer=optimizer, epochs=2, workers=fit["workers"])
        for group in range(groups.max() + 1)
    ]
    return pc.mixture(parts, np.bincount(groups).tolist())
