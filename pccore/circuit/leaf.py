"""What a leaf family must provide."""

from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from pccore.errors import InputError


class Leaf:
    """A family of distributions over one variable.

    A new family sets `names` and writes `log_prob`, `statistics` and `estimate`; `sample`, `mode` and `moments`
    unlock the queries that need them. The first axis of `parameters` follows `names`, and the other axes broadcast
    against `x`, which is float64 and never missing. Attributes are the family's settings: they are saved as JSON,
    and passed back to the constructor by name.
    """

    names: ClassVar[tuple[str, ...]] = ()

    def log_prob(self, parameters: Tensor, x: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def statistics(self, x: Tensor) -> Tensor:
        """The sufficient statistics of `x`, stacked on a new first axis."""
        raise self._lacks("statistics")

    def estimate(self, parameters: Tensor, means: Tensor) -> Tensor:
        """The parameters that follow `parameters`, given the flow-weighted mean of each statistic."""
        raise self._lacks("estimate")

    def sample(self, parameters: Tensor, generator: Generator) -> Tensor:
        raise self._lacks("sample")

    def mode(self, parameters: Tensor) -> Tensor:
        raise self._lacks("mode")

    def moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance."""
        if self.cardinality is None:
            raise self._lacks("moments")
        table = self.table(parameters).double()
        values = self._values(parameters)
        mean = (table * values).sum(0)
        return mean, (table * (values - mean) ** 2).sum(0)

    @property
    def cardinality(self) -> int | None:
        """n if the values are 0 to n - 1, else None."""
        return getattr(self, "categories", None)

    @property
    def width(self) -> int:
        """Numbers stored for each unit."""
        return len(self.names)

    @property
    def learned(self) -> int:
        """How many of those numbers training may change."""
        return self.width

    @cached_property
    def _statistics(self) -> int:
        return len(self.accumulate(torch.ones(self.width, 1, 1), self.example()[None, :1], torch.ones(1, 1, 1)))

    @property
    def flow_width(self) -> int:
        """Flows kept for each unit: its count, then its statistics."""
        return 1 + self._statistics

    def log_table(self, parameters: Tensor) -> Tensor:
        """The log-probability of each value of a discrete family, on the first axis."""
        return self.log_prob(parameters.unsqueeze(1), self._values(parameters))

    def table(self, parameters: Tensor) -> Tensor:
        return self.log_table(parameters).exp()

    def accumulate(self, parameters: Tensor, x: Tensor, flows: Tensor) -> Tensor:
        """Totals [statistic, block, unit] from `x` [block, row] and `flows` [block, unit, row]."""
        return torch.einsum("sbr,bur->sbu", self.statistics(x).to(x.dtype), flows.to(x.dtype))

    def blend(self, old: Tensor, new: Tensor, rate: Tensor) -> Tensor:
        """Move each unit the fraction `rate` of the way from `old` to `new`."""
        return torch.lerp(old, new, rate)

    def initial(self, x: Tensor, units: int, generator: Generator) -> Tensor:
        """Starting parameters [width, units] from observed values `x`."""
        return self._spread(torch.ones(self.width, units).double(), x, generator)

    def example(self) -> Tensor:
        """Values to start from when there are no data."""
        return torch.arange(self.cardinality).double() if self.cardinality else torch.tensor([1.0, 2.0, 3.0]).double()

    def pack(self, **named: Tensor) -> Tensor:
        """Parameters [width, units] from one vector for each name."""
        if set(named) != set(self.names):
            raise InputError(f"{self!r} takes the parameters {', '.join(self.names)}; got {', '.join(named)}.")
        vectors = [torch.atleast_1d(named[name]) for name in self.names]
        if len({vector.shape for vector in vectors} - {(1,)}) > 1 or not all(vector.numel() for vector in vectors):
            raise InputError(f"Each parameter of {self!r} needs one value for each unit, or one for all.")
        return torch.stack(torch.broadcast_tensors(*vectors))

    def unpack(self, parameters: Tensor) -> dict[str, Tensor]:
        """The inverse of `pack`."""
        return dict(zip(self.names, parameters, strict=True))

    def allows(self, parameters: Tensor) -> bool:
        """Whether finite `parameters` describe distributions of this family."""
        return True

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.settings == self.settings  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(type(self).__name__) ^ hash(self.cardinality)

    def _spread(self, parameters: Tensor, x: Tensor, generator: Generator) -> Tensor:
        """Fit each unit to the values near a random quantile, so that units start apart and inside the data."""
        x = x.sort().values
        units = parameters.shape[1]
        flows = torch.ones(1, len(x)).double()
        if units > 1:
            centres = torch.rand(units, 1, generator=generator).double()
            flows = torch.exp(-(((torch.linspace(0, 1, len(x)) - centres) / 0.25) ** 2)) + 0.01
        totals = self.accumulate(parameters[:, None], x[None], flows[None])
        return self.estimate(parameters[:, None], totals / flows.sum(1))[:, 0]

    def _values(self, parameters: Tensor) -> Tensor:
        values = torch.arange(self.cardinality or 0, dtype=torch.float64, device=parameters.device)
        return values.view(-1, *[1] * (parameters.dim() - 1))

    def _lacks(self, method: str) -> InputError:
        return InputError(f"The leaf family {type(self).__name__} has no `{method}` method, which this needs. Add one.")
