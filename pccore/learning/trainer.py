"""The training loop, as a function from one epoch's state to the next."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.distributed.workers import Partial, Shards, Stride, Workers
from pccore.errors import InputError
from pccore.learning.batches import batches
from pccore.learning.history import Report
from pccore.learning.optimizers import EM, Step

PATIENCE = 3  # Epochs without a gain make a stall...
GAIN = 1e-4  # ...of this share of the log-likelihood.
STALLS = 3
CLOSING_EPOCHS = 3


class Score(NamedTuple):
    """Ordered: fewer impossible rows are better, whatever the others score."""

    possible: float  # Minus the number of impossible rows.
    mean: float

    @staticmethod
    def of(total: Partial) -> "Score":
        return Score(-total.impossible, total.log_likelihood / total.weight if total.weight else 0.0)

    @property
    def log_likelihood(self) -> float:
        return -math.inf if self.possible else self.mean

    def beats(self, other: "Score", margin: float = 0.0) -> bool:
        return self > (other.possible, other.mean + margin * abs(other.mean))


WORST = Score(-math.inf, 0.0)


class Rows(NamedTuple):
    shards: Shards
    which: np.ndarray


@dataclass(frozen=True)
class State:
    """All that a step starts from. A *stage* is the first training, a round, or the closing epochs."""

    circuit: Circuit
    memory: Tensor | None = None
    stage: int = 0
    age: int = 0  # Epochs in this stage.
    epoch: int = 0
    step: int = 0
    batch: int = 0  # Steps of an epoch that is under way,
    tally: Tensor | None = None  # and the sum of their scores.
    seconds: float = 0.0
    stalls: int = 0
    waited: int = 0
    converged: bool = False
    settled: bool = False  # The stage is over.
    finished: bool = False
    best: Circuit | None = None  # Of this stage, by validation.
    best_score: Score = WORST
    champion: Circuit | None = None  # Of the stages before.
    champion_score: Score = WORST
    undone: int = 0  # Rounds of `shrink` that lost too much.

    def to(self, device: torch.device) -> "State":
        """Circuits that are one stay one."""
        circuits = {name: value for name, value in vars(self).items() if isinstance(value, Circuit)}
        moved = {circuit: circuit.to(device) for circuit in set(circuits.values())}
        changes: dict[str, Any] = {name: moved[circuit] for name, circuit in circuits.items()}
        changes |= {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **changes)

    @property
    def result(self) -> Circuit:
        if self.champion is not None and not self.best_score.beats(self.champion_score):
            return self.champion
        return self.circuit if self.best is None else self.best


@dataclass(frozen=True)
class Trainer:
    """With `valid`, a stall goes back to the best circuit and quarters the step. Without, the step follows `epochs`.

    If `valid` was held out of the training rows, a few closing epochs use them too.
    """

    workers: Workers
    optimizer: EM
    train: Rows
    valid: Rows | None
    weights: np.ndarray | None
    epochs: int
    seed: int
    rounds: int = 0
    restructure: Callable[[Circuit, int], Circuit] | None = None
    tolerance: float | None = None  # Without `valid`: stop once training gains less than this share.
    progress: Callable[[int, int], None] | None = None
    fresh: Callable[[int], Rows] | None = None  # The rows of each epoch after the first.

    def advance(self, state: State, reached: Callable[[State], None] | None = None) -> tuple[State, Report]:
        """Finish an epoch. `reached` is given the states on the way, from any of which this can be called again."""
        began = time.perf_counter() - state.seconds

        def note(state: State) -> None:
            if reached:
                reached(replace(state, seconds=time.perf_counter() - began))

        if state.settled:
            state = self._next_stage(state)
        closing = state.stage > self.rounds
        rows = Rows(self.train.shards, np.arange(len(self.train.shards))) if closing else self.train
        if self.fresh and state.epoch:
            rows = self.fresh(state.epoch)
        size = self._step_size(state, closing)
        state, trained = self._epoch(state, rows, size, note)
        latest, score = state.circuit, None
        if not closing and self.valid is not None:
            score = self.score(latest, self.valid)
            state = self._judged(state, score)
        elif not closing:
            converged = self.tolerance is not None and not trained.beats(state.best_score, self.tolerance)
            state = replace(state, best_score=trained, converged=converged)
        state = replace(self.reviewed(state), seconds=time.perf_counter() - began)
        likelihoods = trained.log_likelihood, None if score is None else score.log_likelihood
        counts = min(state.stage, self.rounds), state.epoch, state.step
        return state, Report(*counts, size, *likelihoods, latest.edges, state.seconds, latest)

    def reviewed(self, state: State) -> State:
        """With whether its stage and the training are over. A resumed run may allow more epochs, or fewer."""
        limit = CLOSING_EPOCHS if state.stage > self.rounds else self.epochs
        settled = not state.batch and (state.converged or state.stalls >= STALLS or state.age >= limit)
        stages = self.rounds + 1 + self.holds_out
        return replace(state, settled=settled, finished=settled and state.stage + 1 >= stages)

    @property
    def holds_out(self) -> bool:
        return self.valid is not None and self.valid.shards is self.train.shards

    def score(self, circuit: Circuit, rows: Rows) -> Score:
        return Score.of(self.workers.score(circuit, *rows))

    def _step_size(self, state: State, closing: bool) -> float:
        if closing:
            return self.optimizer.step_size(0.6 + 0.4 * state.age / (CLOSING_EPOCHS - 1))
        # Where few epochs are allowed, the step must fall before they run out.
        used = min(state.age / max(self.epochs - 1, 1), 1)
        return self.optimizer.step_size(max(0.86 * state.stalls / (STALLS - 1), used))

    def _epoch(self, state: State, rows: Rows, size: float, note: Callable[[State], None]) -> tuple[State, Score]:
        count, shards, first = len(rows.which), rows.shards, state.step - state.batch
        total = float(count if self.weights is None else self.weights[rows.which].sum())
        every = batches(
            rows.which, self.optimizer.rows_in_batch(count), self.seed, state.epoch, shards=shards.data.shard_bounds
        )
        done = sum(map(len, islice(every, state.batch)))
        tally = torch.zeros(2, dtype=torch.float64, device=self.workers.device) if state.tally is None else state.tally
        for circuit, memory, tally, steps, seen in self.workers.steps(  # noqa: B020
            Stride(state.circuit, state.memory, tally, state.batch, done),
            shards,
            (None if len(batch) == len(shards) else batch for batch in every),
            partial(_update, self.optimizer, total, size),
            self.optimizer.pure,
        ):
            note(state := replace(state, circuit=circuit, memory=memory, tally=tally, batch=steps, step=first + steps))
            if self.progress:
                self.progress(seen, count)
        log_likelihood, impossible = tally.tolist()  # A GPU is waited for once an epoch.
        if impossible == count:
            raise InputError(
                "Every training row has probability zero under this circuit, so EM cannot learn from them."
            )
        if math.isnan(log_likelihood):
            raise InputError("The likelihood is not a number. Rescale any column whose values are huge or tiny.")
        state = replace(state, batch=0, tally=None, age=state.age + 1, epoch=state.epoch + 1)
        return state, Score(-impossible, log_likelihood / total if total else 0.0)

    def _judged(self, state: State, score: Score) -> State:
        waited = 0 if score.beats(state.best_score, GAIN) else state.waited + 1
        if score.beats(state.best_score):
            state = replace(state, best=state.circuit, best_score=score)
        if waited >= PATIENCE:
            stalls = state.stalls + 1 if self.optimizer.step_size(0) > self.optimizer.step_size(1) else STALLS
            state, waited = replace(state, circuit=state.best or state.circuit, memory=None, stalls=stalls), 0
        return replace(state, waited=waited)

    def _next_stage(self, state: State) -> State:
        fresh = State(state.result, stage=state.stage + 1, epoch=state.epoch, step=state.step, seconds=state.seconds)
        if fresh.stage > self.rounds:
            return fresh
        assert self.restructure is not None
        fresh = replace(fresh, circuit=self.restructure(state.best or state.circuit, fresh.stage))
        if self.valid is None:
            return fresh
        return replace(fresh, champion=state.result, champion_score=max(state.best_score, state.champion_score))


def _update(
    optimizer: EM, total: float, size: float, circuit: Circuit, found: Partial, memory: Tensor | None
) -> tuple[Circuit, Tensor | None]:
    assert found.flows is not None
    return optimizer.update(circuit, Step(found.flows, total / found.weight, total, size), memory)
