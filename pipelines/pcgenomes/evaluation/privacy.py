"""Whether artificial genomes, or a model, give training people away. Held-out people show what chance alone does."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

import pccore as pc
from pcgenomes.evaluation.bits import Bits
from pcgenomes.evaluation.distances import nearest, nearest_other
from pcgenomes.evaluation.sets import some

CHANCE = 0.001  # How often each statistical test may fail by luck.
ERRORS = float(stats.norm.isf(CHANCE))  # The same, in standard errors.
MOST_AUC = 0.55
LEAST_DISTANCE = 0.95  # Of held-out people's. AGs that are a little too typical are nearer to everybody alike.
MANY = 2000
DRAWS = 5
MOST_DRAWN = 2000
STRETCH, MOST_STRETCHES = 256, 32


@dataclass(frozen=True)
class Baseline:
    """The real haplotypes, and their distances to the nearest training haplotype other than themselves."""

    train: Bits
    test: Bits
    members: np.ndarray
    held_out: np.ndarray

    @property
    def closest(self) -> int:
        return int(self.distances.min())

    @property
    def distances(self) -> np.ndarray:
        return np.concatenate([self.members, self.held_out])

    @property
    def never_repeat(self) -> bool:
        """Whether a copy cannot be luck. In a small cohort or a short region, strangers may share a haplotype."""
        return self.closest > 1 and (len(self.distances) >= MANY or 2 * self.closest > np.median(self.distances))


@dataclass(frozen=True)
class Nearness:
    """For one whole set of AGs."""

    rows: np.ndarray  # Each AG's row in its cohort,
    to_train: np.ndarray  # and its distance to the nearest training haplotype.
    members: np.ndarray  # Each training haplotype's distance to the nearest AG,
    held_out: np.ndarray  # and each held-out one's.


def measure_baseline(train: Bits, test: Bits) -> Baseline:
    return Baseline(train, test, nearest_other(train), nearest(test, train)[0])


def require_held_out(real: Baseline, repeated: list[str], train: str, test: str) -> None:
    """Copies would pass if training people set the standard. `repeated` are the names that both sets have."""
    copies = real.held_out == 0
    if repeated:
        cause = f"{len(repeated):,} of its haplotypes are in {train} under the same names, first {repeated[0]}"
    elif _excess(copies, real.members == 0) < CHANCE**2:
        cause = f"{copies.sum():,} of its {len(copies):,} haplotypes equal one in {train}, far more than chance gives"
    else:
        return
    raise pc.InputError(
        f"{test} is not held out: {cause}. Split the people with `pccore genomes prepare --test-out COHORT "
        "--test-fraction 0.2`, and train on the rest."
    )


def measure_nearness(artificial: Iterable[tuple[np.ndarray, Bits]], real: Baseline) -> Nearness:
    rows, to_train = [], []
    members, held_out = (np.full(len(side), side.length, np.int32) for side in (real.train, real.test))
    for places, block in artificial:
        forth, back = nearest(block, real.train)
        rows.append(places)
        to_train.append(forth)
        members, held_out = np.minimum(members, back), np.minimum(held_out, nearest(block, real.test)[1])
    return Nearness(np.concatenate(rows), np.concatenate(to_train), members, held_out)


def closeness(to_train: np.ndarray) -> dict[str, Any]:
    return {
        "copies": int((to_train == 0).sum()),
        "nearest_train_mean": float(to_train.mean()),
        "nearest_train_error": _error(to_train),
        "nearest_train_least": int(to_train.min()),
    }


def judge(near: Nearness, real: Baseline) -> dict[str, Any]:
    """The verdict on a set of AGs, which must pass all four checks, and the figures behind it."""
    near_copies = near.to_train <= real.closest // 4
    allowed = 0 if real.never_repeat else _allowed(len(near_copies), real.distances == 0)
    luck = ERRORS * np.hypot(_error(real.held_out), _error(near.to_train))
    least_mean = max(LEAST_DISTANCE * real.held_out.mean() - luck, 0)
    exposed, by_chance = 2 * near.members < real.members, 2 * near.held_out < real.held_out
    attack = membership(-near.members, -near.held_out)
    checks = {
        "copies": _at_most(int(near_copies.sum()), allowed),
        "distance": _at_least(float(near.to_train.mean()), float(least_mean)),
        "exposure": _at_most(int(exposed.sum()), _allowed(len(exposed), by_chance)),
        "membership": _at_most(attack["auc"], attack["auc_limit"]),
    }
    return {
        "passed": all(check["passed"] for check in checks.values()),
        "checks": checks,
        **closeness(near.to_train),
        "exposed_train": float(exposed.mean()),
        "exposed_held_out": float(by_chance.mean()),
        "membership": attack,
    }


def stretch_membership(artificial: Bits, real: Baseline, seed: int) -> dict[str, float]:
    """The attack with a nearest AG for each stretch of sites, which sees through AGs pieced together from people."""
    rng = np.random.default_rng(seed)
    starts = STRETCH * some(-(-artificial.length // STRETCH), MOST_STRETCHES, rng)

    def scores(side: Bits) -> np.ndarray:
        drawn = side[some(len(side), MOST_DRAWN // 2, rng)]
        return -np.sum([nearest(drawn.stretch(at, STRETCH), artificial.stretch(at, STRETCH))[0] for at in starts], 0)

    return membership(scores(real.train), scores(real.test))


def membership(members: np.ndarray, others: np.ndarray) -> dict[str, float]:
    """How well a higher score tells training haplotypes from held-out ones."""
    wins, losses = _share_below(others, members), _share_below(members, others)
    error = float(np.hypot(_error(wins), _error(losses)))
    false, true = roc(members, others)
    return {
        "auc": float(wins.mean()),
        "auc_error": error,
        "auc_limit": MOST_AUC + ERRORS * error,
        "found_at_1_percent": float(np.interp(0.01, false, true)),
    }


def roc(members: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of others and of members at or above each score, from the highest down."""
    levels = np.unique(np.concatenate([members, others]))[::-1]
    false, true = (np.append(0, 1 - np.searchsorted(np.sort(side), levels) / len(side)) for side in (others, members))
    return false, true


def adversarial_accuracy(real: Bits, artificial: Bits) -> tuple[float, float]:
    """The shares of real and of artificial rows whose nearest neighbour is, strictly, in their own set."""
    forth, back = nearest(real, artificial)
    return float((forth > nearest_other(real)).mean()), float((back > nearest_other(artificial)).mean())


def neighbour_scores(artificial: Bits | None, real: Baseline, size: int, seed: int) -> dict[str, float]:
    """AATS over draws of `size` haplotypes from each set. Without AGs, other training haplotypes stand in."""
    rng, draws = np.random.default_rng(seed), []
    for _ in range(DRAWS):
        order = rng.permutation(len(real.train))
        train, test = real.train[order[:size]], real.test[some(len(real.test), size, rng)]
        ours = real.train[order[-size:]] if artificial is None else artificial[some(len(artificial), size, rng)]
        truth, synthetic = adversarial_accuracy(train, ours)
        on_train, on_test = (truth + synthetic) / 2, sum(adversarial_accuracy(test, ours)) / 2
        draws.append([truth, synthetic, on_train, on_test, on_test - on_train])
    names = ("aa_truth", "aa_syn", "aats_train", "aats_test", "privacy_loss")
    errors = dict(zip((f"{name}_error" for name in names), np.std(draws, axis=0, ddof=1).tolist(), strict=True))
    return dict(zip(names, np.mean(draws, axis=0).tolist(), strict=True)) | errors


def _error(values: np.ndarray) -> float:
    """Of the mean. A person's two haplotypes share their ancestry, so they count as one draw."""
    return float(values.std(ddof=1) / np.sqrt(len(values) / 2))


def _share_below(others: np.ndarray, values: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(others))


def _excess(flags: np.ndarray, reference: np.ndarray) -> float:
    return _fisher(int(flags.sum()), len(flags), reference)


def _fisher(count: int, size: int, reference: np.ndarray) -> float:
    """The chance of `count` or more in `size`, were their rate that of the reference's flags."""
    return float(stats.hypergeom.sf(count - 1, size + len(reference), count + reference.sum(), size))


def _allowed(size: int, reference: np.ndarray) -> int:
    """The largest count in `size` that luck explains."""
    return bisect_left(range(size + 1), True, key=lambda count: _fisher(count, size, reference) < CHANCE) - 1


def _at_most(value: float, limit: float) -> dict[str, Any]:
    return {"value": value, "limit": limit, "passed": bool(value <= limit)}


def _at_least(value: float, limit: float) -> dict[str, Any]:
    return {"value": value, "limit": limit, "passed": bool(value >= limit)}
