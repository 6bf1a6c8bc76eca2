"""Rough clusters of rows, to start hidden states from."""

import warnings

import numpy as np
import torch
from scipy.cluster.vq import kmeans2

from pccore.inference.evidence import missing
from pccore.storage.dataset import Dataset


def cluster_rows(
    rows: np.ndarray | Dataset, count: int, *, components: int = 16, standardize: bool = False, seed: int = 0
) -> np.ndarray:
    """Each row's cluster, by k-means on the first principal components.

    Columns are scaled to the same range, or with `standardize` to the same deviation.
    """
    rows = rows.read() if isinstance(rows, Dataset) else np.asarray(rows)
    random = np.random.default_rng(seed)
    gaps = torch.from_numpy(missing(rows))
    x = torch.tensor(rows, dtype=torch.float64 if rows.dtype.kind == "f" else torch.float32).masked_fill_(gaps, 0)
    x = x.sub_(x.sum(0) / (len(x) - gaps.sum(0)).clamp(min=1)).masked_fill_(gaps, 0)
    x = x.div_((x.std(0, correction=0) if standardize else x.amax(0) - x.amin(0)).clamp(min=1e-30)).float()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        left, scales, _ = torch.svd_lowrank(x, min(components + 6, *x.shape))
    points = (left * scales)[:, :components].double().numpy()
    points += random.normal(0, 1e-3, points.shape)  # Or k-means++ fails where few rows differ.
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        return kmeans2(points, min(count, len(points)), minit="++", seed=random)[1]
