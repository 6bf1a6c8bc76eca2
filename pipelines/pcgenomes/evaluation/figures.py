"""The report's figures. The training set is drawn like a set of AGs, to show what real data looks like."""

import numpy as np
from matplotlib.colors import LogNorm, PowerNorm

from pcgenomes.evaluation.components import PLANES
from pcgenomes.evaluation.evaluating import Evaluation
from pcgenomes.evaluation.panels import COLOURS, HELD_OUT, Gallery, contours, diagonal, dots, extent, histograms
from pcgenomes.evaluation.privacy import roc
from pcgenomes.evaluation.realism import LOW_FREQUENCY, Comparison, Profile

REAL = "Real: training set"
MOST_POPULATIONS = 32


def draw(evaluation: Evaluation) -> Gallery:
    gallery, real = Gallery(), evaluation.yardstick.profile
    names = [REAL, *(entry["name"] for entry in evaluation.values["sets"])]
    for name, ours, colour in zip(names, evaluation.comparisons, COLOURS, strict=False):
        _components(gallery, name, ours, colour)
        _frequencies(gallery, name, ours.profile, real, colour)
        _three_point(gallery, name, ours.profile, real, colour)
        if len(real.linkage):
            _linkage(gallery, name, ours.profile, real, colour)
    for figure in (_distances, _spectrum, _decay, _gaps, _privacy, _populations):
        figure(gallery, evaluation)
    return gallery


def _components(gallery: Gallery, name: str, ours: Comparison, colour: str) -> None:
    for plane in PLANES.values():
        points, real = (scores[:, plane] for scores in ours.components)
        bounds, (x, y) = extent(np.vstack([points, real])), (f"PC{axis + 1}" for axis in plane)
        with gallery.panel("components", name, x, y) as axes:
            dots(axes, real[:, 0], real[:, 1], HELD_OUT, len(points), alpha=0.9)
            dots(axes, points[:, 0], points[:, 1], colour, len(real))
            axes.set(xlim=bounds[0], ylim=bounds[1])
        with gallery.panel("densities", name, x, y) as axes:
            contours(axes, real, bounds, HELD_OUT)
            contours(axes, points, bounds, colour)


def _frequencies(gallery: Gallery, name: str, ours: Profile, real: Profile, colour: str) -> None:
    for place, top in (("frequencies", 1), ("low_frequencies", LOW_FREQUENCY)):
        with gallery.panel(place, name, "ALT frequency, held-out", "ALT frequency") as axes:
            shown = real.frequencies <= top
            dots(axes, real.frequencies[shown], ours.frequencies[shown], colour)
            diagonal(axes, 0, top)


def _linkage(gallery: Gallery, name: str, ours: Profile, real: Profile, colour: str) -> None:
    with gallery.panel("matrices", name, "site", "site") as axes:
        matrix = np.tril(real.matrix, -1) + np.triu(ours.matrix, 1)
        scale = PowerNorm(0.5, 0, max(np.tril(real.matrix, -1).max(), 0.01))
        image = axes.imshow(matrix, cmap="magma_r", norm=scale, interpolation="nearest")
        axes.set_position((0.19, 0.18, 0.62, 0.77))
        axes.figure.colorbar(image, axes.inset_axes((1.04, 0, 0.05, 1)), format="%.2g")
    top = max(real.linkage.max(), ours.linkage.max(), 0.01)
    with gallery.panel("pairs", name, "r², held-out", "r²") as axes:
        counts = np.histogram2d(ours.linkage, real.linkage, 50, [(0, top)] * 2)[0]
        scale_of_counts = LogNorm(0.3, len(real.linkage))
        axes.imshow(
            counts, cmap="magma_r", norm=scale_of_counts, origin="lower", extent=(0, top, 0, top), aspect="auto"
        )
        diagonal(axes, 0, top)
    with gallery.panel("quantiles", name, "quantile of r², held-out", "quantile of r²") as axes:
        levels = 1 - np.geomspace(1, 1 / len(real.linkage), 300)
        dots(axes, np.quantile(real.linkage, levels), np.quantile(ours.linkage, levels), colour, alpha=1)
        diagonal(axes, 0, top)


def _three_point(gallery: Gallery, name: str, ours: Profile, real: Profile, colour: str) -> None:
    if real.three_point:
        x, y = (np.concatenate(list(profile.three_point.values())) for profile in (real, ours))
        with gallery.panel("triplets", name, "three-point, held-out", "three-point") as axes:
            dots(axes, x, y, colour)
            diagonal(axes, -1.2 * np.abs(x).max(), 1.2 * np.abs(x).max())


def _distances(gallery: Gallery, evaluation: Evaluation) -> None:
    for kind, caption in (("within", "Within each set"), ("between", "Between each set and the held-out set")):
        with gallery.panel("distances", caption, "Hamming distance", "share of pairs", wide=True) as axes:
            histograms(axes, evaluation.yardstick.within, [getattr(ours, kind) for ours in evaluation.comparisons])


def _spectrum(gallery: Gallery, evaluation: Evaluation) -> None:
    real, starts = evaluation.yardstick.profile.spectrum, evaluation.yardstick.minor_counts
    with gallery.panel("spectrum", "Folded spectrum", "minor allele count, from", "sites", wide=True) as axes:
        axes.bar(np.arange(len(starts)), real, color=HELD_OUT, alpha=0.55)
        for ours, colour in zip(evaluation.comparisons, COLOURS, strict=False):
            axes.plot(ours.profile.spectrum, "o-", color=colour, markersize=3)
        axes.set_xticks(np.arange(len(starts)), starts)


def _decay(gallery: Gallery, evaluation: Evaluation) -> None:
    distances = evaluation.yardstick.distances
    unit = "base pairs" if evaluation.values["positions_known"] else "sites"
    if len(distances):
        with gallery.panel("decay", "LD by distance", f"distance in {unit}", "mean r²", wide=True) as axes:
            axes.plot(distances, evaluation.yardstick.profile.decay, color=HELD_OUT, linewidth=5, alpha=0.7)
            for ours, colour in zip(evaluation.comparisons, COLOURS, strict=False):
                axes.plot(distances, ours.profile.decay, color=colour)
            axes.set(xscale="log", ylim=(0, None))


def _gaps(gallery: Gallery, evaluation: Evaluation) -> None:
    if gaps := list(evaluation.yardstick.profile.three_point):
        with gallery.panel("gaps", "Agreement by gap", "sites between", "r with held-out", wide=True) as axes:
            for ours, colour in zip(evaluation.comparisons, COLOURS, strict=False):
                axes.plot(list(ours.scores["three_point_r"].values()), "o-", color=colour, markersize=3)
            axes.set_xticks(np.arange(len(gaps)), gaps)
            axes.set_ylim(min(0, axes.get_ylim()[0]), 1.05)


def _privacy(gallery: Gallery, evaluation: Evaluation) -> None:
    real, nearness = evaluation.baseline, evaluation.nearness
    caption = "Distance to the nearest training haplotype"
    with gallery.panel("privacy", caption, "Hamming distance", "share of haplotypes", wide=True) as axes:
        sides = real.held_out, real.members, *(near.to_train for near in nearness)
        held_out, *others = (np.bincount(side, minlength=real.train.length + 1) for side in sides)
        histograms(axes, held_out, others)
    x, y = "held-out taken for members", "members found"
    with gallery.panel("privacy", "Membership inference from the AGs", x, y, wide=True) as axes:
        for near, colour in zip(nearness, COLOURS[1:], strict=False):
            axes.plot(*roc(-near.members, -near.held_out), color=colour)
        diagonal(axes, 0, 1)
    if evaluation.likelihoods:
        with gallery.panel("model", "Membership inference from the likelihood", x, y, wide=True) as axes:
            axes.plot(*roc(*evaluation.likelihoods), color=COLOURS[0])
            diagonal(axes, 0, 1)


def _populations(gallery: Gallery, evaluation: Evaluation) -> None:
    if not evaluation.placements:
        return
    train, *others = evaluation.placements
    bounds = extent(np.vstack([each.points[:, :2] for each in evaluation.placements]))
    for name in list(train.scores)[:MOST_POPULATIONS]:
        with gallery.panel("populations", name, "PC1", "PC2") as axes:
            dots(axes, train.points[:, 0], train.points[:, 1], "#e3e5e8", 2000, alpha=1)
            for each, colour in zip(others, COLOURS, strict=False):
                points = each.points[each.labels == name]
                dots(axes, points[:, 0], points[:, 1], colour, 300, alpha=0.7)
            axes.set(xlim=bounds[0], ylim=bounds[1])
