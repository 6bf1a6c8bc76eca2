"""BLEU-4 as an HMM learns, and as its weight changes: the thesis's Figures 5.2 and 5.3."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Rows = Sequence[Mapping[str, Any]]
BASELINES = {"mask": ("mask only", "--"), "none": ("no constraint", ":")}


def plot_epochs(rows: Rows) -> Figure:
    """Rows of a report. Those with an epoch are the points."""
    points = sorted((row for row in rows if row["epoch"] is not None), key=lambda row: row["epoch"])
    figure, panel = _bleu_figure(rows, points, "epoch")
    panel.set_xlabel("epochs of EM")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    other = panel.twinx()
    likelihoods = [row["log_likelihood"] for row in points]
    other.plot([row["epoch"] for row in points], likelihoods, "^-", color="C1", label="held-out log-likelihood")
    other.set_ylabel("log-likelihood of a sample (nats)")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def plot_weights(rows: Rows) -> Figure:
    points = sorted((row for row in rows if row["weight"] is not None), key=lambda row: row["weight"])
    figure, panel = _bleu_figure(rows, points, "weight")
    panel.set_xlabel("weight w of the HMM")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _bleu_figure(rows: Rows, points: Rows, key: str) -> tuple[Figure, Axes]:
    figure = Figure((7, 4.5), layout="constrained")
    panel = figure.subplots()
    panel.plot([row[key] for row in points], [row["bleu_4"] for row in points], "o-", label="BLEU-4")
    for row in rows:
        if row["guidance"] in BASELINES:
            label, style = BASELINES[row["guidance"]]
            panel.axhline(row["bleu_4"], color="grey", linestyle=style, label=label)
    panel.set_ylabel("BLEU-4")
    panel.grid(alpha=0.25)
    return figure, panel
