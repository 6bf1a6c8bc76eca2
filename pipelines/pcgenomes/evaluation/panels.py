"""Small pictures for the page. Names and legends are the page's own text, so none of the user's reaches matplotlib."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

HELD_OUT = "#9aa0a6"
COLOURS = ("#202124", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3fbf", "#8c564b")
STYLE = {
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#5f6368",
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.4,
}
NARROW, WIDE, HEIGHT = 2.7, 5.0, 2.5  # Inches.
LEFT, BOTTOM, PAD = 0.68, 0.45, 0.13


@dataclass(frozen=True)
class Panel:
    caption: str
    description: str
    image: str  # A PNG, in base 64.
    wide: bool


@dataclass
class Gallery:
    """Panels by the name of their place on the page."""

    panels: dict[str, list[Panel]] = field(default_factory=dict)

    @contextmanager
    def panel(self, place: str, caption: str, x: str, y: str, wide: bool = False) -> Iterator[Axes]:
        width, picture = WIDE if wide else NARROW, io.BytesIO()
        with style.context(["default", STYLE]):
            # Fixed margins: a layout engine would draw everything twice.
            box = LEFT / width, BOTTOM / HEIGHT, 1 - (LEFT + PAD) / width, 1 - (BOTTOM + PAD) / HEIGHT
            figure = Figure((width, HEIGHT), dpi=150)
            axes = figure.add_axes(box, xlabel=x, ylabel=y)
            axes.locator_params(nbins=5)
            yield axes
            figure.savefig(picture, format="png", metadata={"Software": None})
        panel = Panel(caption, f"{caption}: {y} against {x}", base64.b64encode(picture.getvalue()).decode(), wide)
        self.panels.setdefault(place, []).append(panel)


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, most: int = 20_000, alpha: float = 0.45) -> None:
    step = -(-len(x) // most) or 1
    size = 3.2 if len(x) // step <= 300 else 2
    axes.plot(x[::step], y[::step], "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha)


def diagonal(axes: Axes, low: float, high: float) -> None:
    margin = (high - low) / 30 or 0.01
    axes.plot([low, high], [low, high], color=HELD_OUT, linewidth=0.8, zorder=0)
    axes.set(xlim=(low - margin, high + margin), ylim=(low - margin, high + margin))


def contours(axes: Axes, points: np.ndarray, bounds: np.ndarray, colour: str) -> None:
    """Lines around the densest half and nine tenths of the points."""
    counts, x, y = np.histogram2d(points[:, 0], points[:, 1], 64, bounds)
    density = gaussian_filter(counts, 2)
    ranked = np.sort(density, axis=None)
    levels = np.unique(ranked[np.searchsorted(ranked.cumsum(), ranked.sum() * np.array([0.1, 0.5]))])
    axes.contour((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, density.T, levels, colors=colour, linewidths=1.1)


def extent(points: np.ndarray) -> np.ndarray:
    """[axis, low and high], with a margin."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = (high - low) / 12 + 1e-3
    return np.stack([low - margin, high + margin], axis=1)


def histograms(axes: Axes, held_out: np.ndarray, others: list[np.ndarray]) -> None:
    """Counts by distance, as shares in common bins: the held-out set's filled, and the others' as lines."""
    used = np.flatnonzero(np.sum([held_out, *others], axis=0))
    step = -(-(used[-1] + 1 - used[0]) // 70)
    edges = np.arange(used[0], used[-1] + step + 1, step)
    for counts, colour in zip([held_out, *others], [HELD_OUT, *COLOURS], strict=False):
        shares = np.add.reduceat(counts, edges[:-1]) / counts.sum()
        filled = colour == HELD_OUT
        axes.stairs(
            shares, edges - 0.5, color=colour, fill=filled, alpha=0.55 if filled else 1, linewidth=1.2 * (not filled)
        )
