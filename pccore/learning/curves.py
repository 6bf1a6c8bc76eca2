"""Learning curves."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from pccore.errors import InputError

History = Sequence[Mapping[str, Any]]


def plot_history(history: History) -> Figure:
    """The log-likelihoods of a `History` epoch by epoch, and below them the edges if their number changed."""
    if not history:
        raise InputError("The history has no epochs to plot. Wait until training has finished one.")
    resized = len({record["edges"] for record in history}) > 1
    figure = Figure((8, 6 if resized else 4.5), layout="constrained")
    panels = figure.subplots(1 + resized, squeeze=False, sharex=True, height_ratios=[3, 1][: 1 + resized])[:, 0]
    _plot_likelihoods(panels[0], history)
    if resized:
        _plot_edges(panels[1], history)
    _mark_rounds(panels[0], history)
    for panel in panels:
        panel.grid(alpha=0.25)
    panels[-1].set_xlabel("epoch")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _plot_likelihoods(panel: Axes, history: History) -> None:
    for key, label in ("train_log_likelihood", "training, as each batch was met"), ("valid_log_likelihood", "held out"):
        if not np.isnan(values := _series(history, key)).all():
            panel.plot(_series(history, "epoch"), values, ".-", label=label)
            panel.legend(loc="lower right")
    panel.set_ylabel("log-likelihood of a row (nats)")


def _plot_edges(panel: Axes, history: History) -> None:
    panel.step(_series(history, "epoch"), _series(history, "edges"), where="mid", color="dimgrey")
    panel.set_ylim(0, 1.15 * _series(history, "edges").max())
    panel.set_ylabel("sum edges")
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _mark_rounds(panel: Axes, history: History) -> None:
    for earlier, record in pairwise(history):
        if record["round"] != earlier["round"]:
            x = record["epoch"] - 0.5
            panel.axvline(x, color="grey", linestyle=":")
            panel.text(x, 1.01, f"round {record['round']}", transform=panel.get_xaxis_transform(), ha="center", size=8)


def _series(history: History, key: str) -> np.ndarray:
    """None becomes NaN, which leaves a gap."""
    return np.array([record[key] for record in history], float)
