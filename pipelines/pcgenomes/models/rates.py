"""Rates that many parameters share. Counts cannot tell how often something new happens; held-out rows can."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

import pccore as pc

PRIOR_EVENTS = 1.0  # How strongly a rate is drawn towards the mean of its column.


@dataclass(frozen=True)
class Gated:
    """A circuit in which some parameters are multiplied by a rate, and the rest of their rows by one minus it."""

    circuit: pc.Circuit  # With every rate at one half.
    gates: np.ndarray  # [parameter] 2 * rate for the usual case, 2 * rate + 1 for the rare; else -1.

    @staticmethod
    def build(root: pc.Node, gates: Mapping[pc.Node, np.ndarray]) -> "Gated":
        circuit = pc.build(root, dtype=torch.float32)
        flat, seen = np.full(len(circuit.parameters), -1, np.int32), {root}
        pending = [(root, circuit.root)]
        while pending:
            node, block = pending.pop()
            if node in gates:
                flat[block.span] = gates[node].ravel()
            pending += [pair for pair in zip(node.children, block.children, strict=True) if pair[0] not in seen]
            seen.update(node.children)
        return Gated(circuit, flat)

    def at(self, rates: np.ndarray) -> pc.Circuit:
        factors = np.append(2 * np.stack([1 - rates, rates], -1), 1).astype(np.float32)
        return self.circuit.with_parameters(self.circuit.parameters * torch.from_numpy(factors[self.gates]))


@dataclass(frozen=True, kw_only=True)
class RateEM(pc.EM):
    """EM on the `rates` [block, column] alone, which it updates in place."""

    model: Gated = field(repr=False)
    rates: np.ndarray = field(repr=False)
    pure = False

    def update(self, circuit: pc.Circuit, step: Any, memory: None) -> tuple[pc.Circuit, None]:  # type: ignore[override]
        counts = np.bincount(self.model.gates + 1, step.flows.numpy(force=True), 2 * self.rates.size + 1)[1:]
        rare, total = counts[1::2].reshape(self.rates.shape), counts.reshape(*self.rates.shape, 2).sum(-1)
        mean = (rare.sum(0) + 0.5) / (total.sum(0) + 1 / self.rates.mean(0).clip(1e-6) / 2)
        self.rates[:] = ((rare + PRIOR_EVENTS) / (total + PRIOR_EVENTS / mean)).clip(1e-7, 1 - 1e-3)
        return self.model.at(self.rates).to(circuit.parameters.device), None
