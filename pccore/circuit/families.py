"""The built-in leaf families."""

import math

import torch
from torch import Generator, Tensor
from torch.nn.functional import logsigmoid

from pccore.circuit.leaf import Leaf
from pccore.errors import InputError


def _count(value: int, name: str) -> int:
    # Fast back ends hold a category in a float32.
    if int(value) != value or not 1 <= value <= 2**24:
        raise InputError(f"`{name}` must be a whole number from 1 to {2**24:,}; got {value}.")
    return int(value)


class Categorical(Leaf):
    """A table of probabilities over the values 0 to `categories` - 1. Its flows are a table of the same shape."""

    names = ("probabilities",)

    def __init__(self, categories: int) -> None:
        self.categories = _count(categories, "categories")

    @property
    def width(self) -> int:
        return self.categories

    @property
    def flow_width(self) -> int:
        return self.categories

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        return _flat_at_zero(torch.take_along_dim(parameters, x.long().unsqueeze(0), 0)[0]).log()

    def table(self, parameters: Tensor) -> Tensor:
        return parameters

    def accumulate(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        return _histogram(x, flows, self.categories)

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        cumulative = parameters.double().cumsum(0)
        return (cumulative <= _uniform(cumulative[-1], generator) * cumulative[-1]).sum(0)

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters.argmax(0)

    def pack(self, **named: Tensor) -> Tensor:
        table = torch.atleast_2d(super().pack(**named)[0])
        if table.dim() != 2 or table.shape[1] != self.categories:
            raise InputError(f"{self!r} takes probabilities [units, {self.categories}]; got {list(table.shape)}.")
        return table.T / table.sum(1).abs()

    def unpack(self, parameters: Tensor) -> dict[str, Tensor]:
        return {"probabilities": parameters.movedim(0, -1)}

    def allows(self, parameters: Tensor) -> bool:
        return bool(parameters.min() >= 0)

    def initial(self, x: Tensor, units: int, generator: Generator) -> Tensor:
        counts = torch.bincount(x.long(), minlength=self.categories)[:, None] + 1 / self.categories
        table = counts * torch.exp(0.5 * torch.randn(self.categories, units, generator=generator))
        return table / table.sum(0)


class Bernoulli(Categorical):
    """A binary variable; `p` is the probability of 1."""

    names = ("p",)

    def __init__(self) -> None:
        super().__init__(2)

    @property
    def settings(self) -> dict[str, object]:
        return {}

    def pack(self, **named: Tensor) -> Tensor:
        p = Leaf.pack(self, **named)[0]
        return torch.stack([1 - p, p])

    def unpack(self, parameters: Tensor) -> dict[str, Tensor]:
        return {"p": parameters[1]}


class Indicator(Leaf):
    """Each unit puts all its mass on one `value`, and never learns. By default unit i indicates value i."""

    names = ("value",)

    def __init__(self, categories: int = 2) -> None:
        self.categories = _count(categories, "categories")

    @property
    def learned(self) -> int:
        return 0

    @property
    def flow_width(self) -> int:
        return 0

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        return (parameters[0] == x).to(parameters.dtype).log()

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        return parameters[0]

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters[0]

    def allows(self, parameters: Tensor) -> bool:
        return bool(((parameters >= 0) & (parameters < self.categories) & (parameters % 1 == 0)).all())

    def initial(self, x: Tensor, units: int, generator: Generator) -> Tensor:
        return (torch.arange(units) % self.categories)[None].double()


class Binomial(Leaf):
    """The successes in `trials` tries, each with probability `p`. Training keeps p within 1e-6 of (0, 1)."""

    names = ("p",)

    def __init__(self, trials: int) -> None:
        self.trials = _count(trials, "trials")

    @property
    def cardinality(self) -> int:
        return self.trials + 1

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        p, failures = parameters[0].double(), self.trials - x
        ways = math.lgamma(self.trials + 1) - torch.lgamma(x + 1) - torch.lgamma(failures + 1)
        return ways + torch.xlogy(x, _flat_at_zero(p)) + torch.xlogy(failures, _flat_at_zero(1 - p))

    def statistics(self, x: Tensor) -> Tensor:
        return x[None]

    def estimate(self, parameters: Tensor, means: Tensor) -> Tensor:
        return (means / self.trials).clamp(1e-6, 1 - 1e-6)

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        p = parameters[0].double()
        return torch.binomial(torch.full_like(p, self.trials), p, generator=generator)

    def mode(self, parameters: Tensor) -> Tensor:
        return ((self.trials + 1) * parameters[0].double()).floor().clamp(max=self.trials)

    def allows(self, parameters: Tensor) -> bool:
        return bool(((parameters >= 0) & (parameters <= 1)).all())


class Gaussian(Leaf):
    """A normal distribution whose `variance` training keeps above a floor.

    The floor is `min_variance`, or else follows the data's spread and resolution. A unit stores its mean as an offset
    from a centre that its block shares, so values far from zero keep their precision in float32.
    """

    names = ("mean", "variance")

    def __init__(self, min_variance: float | None = None) -> None:
        if min_variance is not None and not min_variance > 0:
            raise InputError(f"`min_variance` must be above 0; got {min_variance}.")
        self.min_variance = min_variance

    @property
    def width(self) -> int:
        return 4

    @property
    def learned(self) -> int:
        return 2

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        offset, deviation, centre, _ = parameters
        z = ((x - centre.detach()) - offset) / deviation
        return torch.addcmul(-deviation.double().log() - 0.5 * math.log(2 * math.pi), z, z, value=-0.5)

    def statistics(self, x: Tensor) -> Tensor:
        return torch.stack([x, x * x])

    def accumulate(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        return super().accumulate(parameters, x - parameters[2, :, :1], flows)

    def estimate(self, parameters: Tensor, means: Tensor) -> Tensor:
        _, _, centre, floor = parameters
        deviation = (means[1] - means[0] ** 2).clamp(min=0).sqrt().maximum(floor)
        return torch.stack([means[0], deviation, centre, floor])

    def blend(self, old: Tensor, new: Tensor, rate: Tensor) -> Tensor:
        variance = torch.lerp(old[1] ** 2, new[1] ** 2, rate) + rate * (1 - rate) * (new[0] - old[0]) ** 2
        return torch.stack([torch.lerp(old[0], new[0], rate), variance.sqrt(), old[2], old[3]])

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        mean = self.mode(parameters)
        return mean + parameters[1] * torch.empty_like(mean).normal_(generator=generator)

    def mode(self, parameters: Tensor) -> Tensor:
        return parameters[0].double() + parameters[2]

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        return self.mode(parameters), parameters[1].double() ** 2

    def initial(self, x: Tensor, units: int, generator: Generator) -> Tensor:
        distinct = x.unique()
        floor = 1e-3
        if self.min_variance:
            floor = math.sqrt(self.min_variance)
        elif len(distinct) > 1:
            # No unit may put a mass above one on a value that is recorded to the nearest `gap`.
            gap = float(distinct.diff().min())
            spread = float(distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4])
            floor = max(gap / math.sqrt(2 * math.pi), 0.005 * spread)
        start = torch.tensor([0.0, 1.0, float(x.median().float()), floor], dtype=torch.float64)
        return self._spread(start[:, None].expand(4, units), x, generator)

    def example(self) -> Tensor:
        return torch.special.ndtri(torch.linspace(0.005, 0.995, 199).double())

    def pack(self, **named: Tensor) -> Tensor:
        mean, variance = super().pack(**named)
        centre = mean.median().float().double().expand_as(mean)
        floor = self.min_variance or 1e-6 * float(variance.min())
        return torch.stack([mean - centre, variance.sqrt(), centre, torch.full_like(mean, floor).sqrt()])

    def unpack(self, parameters: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.names, self.moments(parameters), strict=True))

    def allows(self, parameters: Tensor) -> bool:
        return bool(parameters[1].min() > 0)


class DiscretizedLogistic(Leaf):
    """A logistic distribution rounded to the values 0 to `categories` - 1; the two ends take the tails."""

    names = ("location", "scale")
    MIN_SCALE = 0.05

    def __init__(self, categories: int) -> None:
        self.categories = _count(categories, "categories")

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        location, scale = parameters.double()
        first, last = x <= 0, x >= self.categories - 1
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cancels nothing in the tails.
        below = logsigmoid((x + 0.5 - location) / scale) * ~last
        above = logsigmoid((location + 0.5 - x) / scale) * ~first
        return below + above + torch.log(-torch.expm1(-1 / scale)) * ~(first | last)

    def accumulate(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        return _histogram(x, flows.to(x.dtype), self.categories)

    def estimate(self, parameters: Tensor, means: Tensor) -> Tensor:
        """No closed form exists: take the better of the old and the moment-matched parameters, then climb."""
        seen = means.flatten(1).any(1)
        values, means = self._values(parameters)[seen], means[seen]
        location = (means * values).sum(0)
        scale = (3 * (means * (values - location) ** 2).sum(0)).sqrt() / math.pi
        best = parameters
        score = (means * self.log_prob(best.unsqueeze(1), values)).sum(0)
        for step in (None, 0.5, 0.15, 0.04):
            if step is None:
                trials = torch.stack([location, scale]).unsqueeze(1)
            else:
                moves = best.new_tensor([[step, -step, 0, 0], [0, 0, step, -step]]).view(2, 4, *[1] * score.dim())
                trials = torch.stack([best[0] + moves[0] * best[1], best[1] * moves[1].exp()])
            trials[1].clamp_(min=self.MIN_SCALE)
            scores, which = (means.unsqueeze(1) * self.log_prob(trials.unsqueeze(1), values.unsqueeze(1))).sum(0).max(0)
            best = torch.where(scores > score, torch.take_along_dim(trials, which[None, None], 1)[:, 0], best)
            score = score.maximum(scores)
        return best

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        location, scale = parameters.double()
        return (location + scale * _uniform(location, generator).logit()).round().clamp(0, self.categories - 1)

    def mode(self, parameters: Tensor) -> Tensor:
        inner = parameters[0].double().round().clamp(0, self.categories - 1)
        candidates = torch.stack([inner, torch.zeros_like(inner), torch.full_like(inner, self.categories - 1)])
        return candidates.gather(0, self.log_prob(parameters.unsqueeze(1), candidates).argmax(0, keepdim=True))[0]

    def allows(self, parameters: Tensor) -> bool:
        return bool(parameters[1].min() > 0)


BUILT_IN: tuple[type[Leaf], ...] = (Categorical, Bernoulli, Indicator, Binomial, Gaussian, DiscretizedLogistic)


def _flat_at_zero(p: Tensor) -> Tensor:
    """The same probabilities, with a gradient of zero where a logarithm's would be NaN."""
    return torch.where(p > 0, p, 0) if p.requires_grad else p


def _histogram(x: Tensor, flows: Tensor, categories: int) -> Tensor:
    counts = flows.new_zeros(*flows.shape[:2], categories)
    return counts.scatter_add_(2, x.long()[:, None].expand_as(flows), flows).permute(2, 0, 1)


def _uniform(like: Tensor, generator: Generator) -> Tensor:
    return torch.empty_like(like).uniform_(generator=generator)
