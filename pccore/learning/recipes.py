"""Models and optimisers by name, as the command line gives them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import Column
from pccore.circuit.determinism import is_deterministic
from pccore.errors import InputError
from pccore.learning.importance import named_importance
from pccore.learning.optimizers import EM, Anemone, MiniBatchEM, StepwiseEM
from pccore.learning.pruning import require_fraction
from pccore.learning.strudel.learner import strudel
from pccore.learning.training import has_closed_form
from pccore.storage.dataset import Dataset
from pccore.structures.hidden import hclt, hmm, naive_bayes, rat_spn
from pccore.structures.observed import chow_liu, independent, markov

MODELS: dict[str, Callable[..., Circuit]] = {
    "hclt": hclt,
    "hmm": hmm,
    "rat-spn": rat_spn,
    "mixture": naive_bayes,
    "independent": independent,
    "markov": markov,
    "clt": chow_liu,
    "strudel": strudel,
}
OPTIMIZERS: dict[str, Callable[..., EM]] = {
    "stepwise": StepwiseEM,
    "minibatch": MiniBatchEM,
    "full": EM,
    "anemone": Anemone,
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to train, and how. It holds only what was chosen; whatever does not apply is refused."""

    model: str = "hclt"
    shape: Mapping[str, Any] = field(default_factory=dict)  # Arguments of the model's function.
    start: Circuit | None = None  # In place of a model.
    optimizer: str | None = None
    tuning: Mapping[str, Any] = field(default_factory=dict)  # Arguments of the optimiser.
    schedule: Mapping[str, Any] = field(default_factory=dict)  # Arguments of `fit`.

    def __post_init__(self) -> None:
        _require_applicable("model", self.model, MODELS, self.shape)
        self._optimizer()
        require_fraction(self.schedule.get("fraction", 0))
        if "importance" in self.schedule:
            named_importance(self.schedule["importance"], 0)

    @property
    def columns(self) -> tuple[Column, ...] | None:
        """Those that the data must have, if the recipe decides them."""
        return None if self.start is None else self.start.columns

    def circuit(self, data: Dataset) -> Circuit:
        """The circuit to start from."""
        if self.start is not None:
            return self.start
        learn = MODELS[self.model]
        seed = {"seed": self.schedule["seed"]} if "seed" in self.schedule and _takes(learn, "seed") else {}
        return learn(data, **self.shape, **seed)

    def training(self, circuit: Circuit, data: Dataset) -> dict[str, Any]:
        """The keyword arguments of `fit`."""
        if self.optimizer or not self.tuning or self.schedule.get("rounds") or not is_deterministic(circuit):
            return {**self.schedule, "optimizer": self._optimizer()}
        for option in self.tuning:
            if not _takes(EM, option):
                raise InputError(
                    f"{_flag(option)} does not apply to a deterministic model, which is fitted by counting. "
                    "Drop it, or choose an --optimizer."
                )
        once = {"epochs": 1} if has_closed_form(circuit, data) else {}
        return {**self.schedule, **once, "optimizer": EM(**self.tuning)}

    def _optimizer(self) -> EM | None:
        if self.optimizer is None:
            return StepwiseEM(**self.tuning) if self.tuning else None
        _require_applicable("optimizer", self.optimizer, OPTIMIZERS, self.tuning)
        return OPTIMIZERS[self.optimizer](**self.tuning)


def _require_applicable(kind: str, name: str, named: Mapping[str, Callable[..., Any]], options: Iterable[str]) -> None:
    if name not in named:
        raise InputError(f"There is no {kind} {name!r}. Use one of {', '.join(named)}.")
    for option in options:
        if not _takes(named[name], option):
            others = ", ".join(other for other, function in named.items() if _takes(function, option))
            raise InputError(f"{_flag(option)} does not apply to the {kind} {name}, only to {others}. Drop it.")


def _takes(function: Callable[..., Any], option: str) -> bool:
    return option in signature(function).parameters


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
