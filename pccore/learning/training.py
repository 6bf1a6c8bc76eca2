"""`fit`, which trains any circuit, and `shrink`, which finds the smallest that is nearly as good."""

import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.determinism import is_deterministic
from pccore.circuit.families import DiscretizedLogistic
from pccore.circuit.scopes import require_tractable
from pccore.distributed.workers import Workers, using_workers
from pccore.errors import InputError, require_counts
from pccore.inference.evidence import missing, rows_for
from pccore.inference.flows import row_weights
from pccore.learning.batches import hold_out
from pccore.learning.checkpoints import Checkpoints
from pccore.learning.growing import grow
from pccore.learning.history import Callback
from pccore.learning.importance import Importance, flow_importance, named_importance
from pccore.learning.optimizers import EM, StepwiseEM
from pccore.learning.pruning import prune, require_fraction
from pccore.learning.trainer import Rows, State, Trainer
from pccore.storage.dataset import Data, Dataset
from pccore.storage.events import Trained, announce
from pccore.storage.mirror import mirrored
from pccore.storage.model import save
from pccore.storage.run import RunFolder

MAX_EPOCHS = 200
_HEAVIEST = 1e12
_FEW_ROWS = 50  # Too few to spare a tenth of.


def fit(
    circuit: Circuit,
    train: Data,
    valid: Data | None = None,
    *,
    optimizer: EM | None = None,
    epochs: int | None = None,
    weights: Any = None,
    fresh: Callable[[int], Data] | None = None,
    rounds: int = 0,
    fraction: float = 0.75,
    importance: str | Importance = "flow",
    seed: int = 0,
    workers: int | Workers | None = None,
    threads: int | None = None,
    address: str | None = None,
    device: str | None = None,
    callbacks: Iterable[Callback] = (),
    progress: Callable[[int, int], None] | None = None,
    run: str | os.PathLike[str] | RunFolder | None = None,
) -> Circuit:
    """Train by EM, and return the new circuit.

    With `valid`, training stops early and returns the best circuit. With `epochs` alone it runs just that many.
    With neither it holds out a tenth of the rows to decide when to stop, and ends with a few epochs on all of them.
    A deterministic circuit is fitted by counting, unless an `optimizer` is given.
    `fresh(n)`, if given, supplies new rows in place of `train` for the epoch that follows n others, from n = 1.

    Each of `rounds` prunes `fraction` of the edges by `importance`, grows the rest, and trains again.
    `run` is a folder for the options, history, checkpoints and model; the same call goes on from where it stopped,
    also with other workers or another number of `epochs`.
    """
    require_counts(epochs=(epochs, 1), rounds=(rounds, 0), seed=(seed, 0))
    require_fraction(fraction)
    if fresh and (weights is not None or (epochs is None and valid is None)):
        raise InputError("Training on `fresh` rows takes no `weights`, and needs `epochs` or `valid` to end it.")
    rank = named_importance(importance, seed)
    with _folder(run) as folder, using_workers(workers, threads=threads, address=address, device=device) as team:
        data, held = _data(circuit, train), None if valid is None else _data(circuit, valid)
        trainer = _trainer(circuit, team, data, held, row_weights(weights, len(data)), optimizer, epochs, seed, rounds)

        def restructure(circuit: Circuit, round: int) -> Circuit:
            pruned = prune(circuit, _importance(circuit, rank, trainer, data), fraction)
            return grow(pruned, stickiness=0.9, leaf_noise=0.3, seed=seed * 1000 + round)

        def renewed(epoch: int) -> Rows:
            assert fresh is not None
            rows = _data(circuit, fresh(epoch))
            return Rows(team.load(rows), np.arange(len(rows)))

        trainer = replace(trainer, rounds=rounds, restructure=restructure, progress=progress, fresh=fresh and renewed)
        settings = {"epochs": epochs, "rounds": rounds, "fraction": fraction, "importance": _name(importance)}
        settings |= {"fresh rows": True} if fresh else {}

        def trained(state: State, checkpoints: Checkpoints | None) -> Circuit:
            return _train(trainer, state, list(callbacks), checkpoints).result

        return _resumably(trained, circuit, trainer, folder, settings)


def shrink(
    circuit: Circuit,
    train: Data,
    valid: Data | None = None,
    *,
    loss: float = 0.01,
    fraction: float = 0.3,
    importance: str | Importance = "flow",
    optimizer: EM | None = None,
    epochs: int = 5,
    weights: Any = None,
    seed: int = 0,
    workers: int | Workers | None = None,
    threads: int | None = None,
    address: str | None = None,
    device: str | None = None,
    callbacks: Iterable[Callback] = (),
    run: str | os.PathLike[str] | RunFolder | None = None,
) -> Circuit:
    """The smallest circuit found that loses at most the share `loss` of the log-likelihood of `valid`, or `train`.

    It prunes `fraction` of the edges and trains for `epochs`, again and again. A round that loses too much is undone,
    and the fraction halved, until that is below 0.05. With a folder `run`, it goes on as `fit` does.
    """
    require_counts(epochs=(epochs, 1), seed=(seed, 0))
    require_fraction(fraction)
    if not loss >= 0:
        raise InputError(f"`loss` must be 0 or more, such as 0.01 for 1%; got {loss}.")
    rank, callbacks = named_importance(importance, seed), list(callbacks)
    with _folder(run) as folder, using_workers(workers, threads=threads, address=address, device=device) as team:
        data, held = _data(circuit, train), None if valid is None else _data(circuit, valid)
        optimizer = optimizer or StepwiseEM(step=0.1, final_step=0.02)
        trainer = _trainer(circuit, team, data, held, row_weights(weights, len(data)), optimizer, epochs, seed, 0)
        judge = trainer.valid or trainer.train
        start = trainer.score(circuit, judge)

        def smallest(state: State, checkpoints: Checkpoints | None) -> Circuit:
            """Within a round, the state's champion is the circuit that it began with."""
            while True:
                if state.champion is None:
                    kept = state.circuit.to(team.device)
                    pruned = prune(kept, _importance(kept, rank, trainer, data), fraction / 2**state.undone)
                    if pruned.edges == kept.edges:
                        return kept
                    state = replace(state, circuit=pruned, champion=kept)
                end = _train(trainer, state, callbacks, checkpoints)
                assert end.champion is not None
                good = trainer.score(end.result, judge).beats(start, -loss)
                state = State(end.result if good else end.champion, undone=end.undone + (not good))
                state = replace(state, epoch=end.epoch, step=end.step, seconds=end.seconds)
                if not end.finished or (not good and fraction / 2**state.undone < 0.05):  # Or a callback stopped it.
                    return state.circuit

        settings = {"epochs": epochs, "loss": loss, "fraction": fraction, "importance": _name(importance)}
        return _resumably(smallest, circuit, trainer, folder, settings)


def _resumably(
    work: Callable[[State, Checkpoints | None], Circuit],
    circuit: Circuit,
    trainer: Trainer,
    folder: RunFolder | None,
    settings: dict[str, Any],
) -> Circuit:
    """Do `work` from `circuit`, or from the folder's checkpoint, and leave the result there."""
    home, start = circuit.parameters.device, circuit.with_parameters(circuit.parameters.detach())
    if folder is None:
        return work(State(start), None).to(home)
    settings = {"optimizer": repr(trainer.optimizer), "seed": trainer.seed, **settings}
    settings |= {"holding out a tenth (with no epochs or valid given)": trainer.holds_out or None}
    with folder.claim(settings | _identity(circuit, trainer)):
        checkpoints = Checkpoints(folder)
        state = checkpoints.restore(State(start), [*circuit.structure.leaves, *(c.leaf for c in circuit.columns)])
        folder.resumed_from_step = state.step
        if not (state := trainer.reviewed(state)).finished and folder.model.exists():
            folder.model.replace(folder.earlier)  # It must not pass for the result, should this be stopped.
        save(result := work(state, checkpoints), folder.model)
        folder.earlier.unlink(missing_ok=True)
    return result.to(home)


def _train(trainer: Trainer, state: State, callbacks: list[Callback], checkpoints: Checkpoints | None = None) -> State:
    state = state.to(trainer.workers.device)  # Here, so that no caller keeps a copy on the device.
    with checkpoints.snapshots if checkpoints else nullcontext():
        while not state.finished:
            state, report = trainer.advance(state, checkpoints.note if checkpoints else None)
            announce(Trained(report.record()))
            if checkpoints:
                checkpoints.history.append(report.record())
                checkpoints.note(state)
            if state.epoch == 1 and report.train_log_likelihood == -np.inf:
                warnings.warn("Some training rows have probability zero, and EM cannot learn from them.", stacklevel=3)
            if True in [callback(report) is True for callback in callbacks]:
                break
    if checkpoints:
        checkpoints.snapshots.write()
    return state


@contextmanager
def _folder(run: str | os.PathLike[str] | RunFolder | None) -> Iterator[RunFolder | None]:
    if isinstance(run, str | os.PathLike):
        with mirrored(run) as path:
            yield RunFolder(path)
    else:
        yield run


def _trainer(
    circuit: Circuit,
    team: Workers,
    data: Dataset,
    held: Dataset | None,
    weights: np.ndarray | None,
    optimizer: EM | None,
    epochs: int | None,
    seed: int,
    rounds: int,
) -> Trainer:
    require_tractable(circuit, "EM")
    if weights is not None and not weights.any():
        raise InputError("Every row's weight is zero. Give some rows a weight above zero.")
    if weights is not None and not 1 <= (usual := weights[weights > 0].mean()) <= _HEAVIEST:
        weights = weights / usual  # They count rows. Shares of 1 would drown in the pseudocounts.
    train = Rows(team.load(data, weights), np.arange(len(data)))
    valid = None if held is None else Rows(team.load(held), np.arange(len(held)))
    if optimizer is None and not rounds and is_deterministic(circuit):
        if has_closed_form(circuit, data):
            return Trainer(team, EM(pseudocount=1), train, valid, weights, 1, seed)
        return Trainer(team, EM(pseudocount=1), train, valid, weights, epochs or MAX_EPOCHS, seed, tolerance=1e-6)
    if epochs is None and valid is None:
        if len(data) < _FEW_ROWS:
            epochs = 30
        else:
            train, valid = (Rows(train.shards, which) for which in hold_out(len(data), seed))
    return Trainer(team, optimizer or StepwiseEM(), train, valid, weights, epochs or MAX_EPOCHS, seed)


def has_closed_form(circuit: Circuit, data: Dataset) -> bool:
    """Whether one step of EM is all that a deterministic circuit needs."""
    iterative = any(isinstance(leaf, DiscretizedLogistic) for leaf in circuit.structure.leaves)
    return not iterative and not any(missing(rows).any() for rows in data.batches())


def _importance(circuit: Circuit, rank: Importance, trainer: Trainer, data: Dataset) -> Tensor:
    if rank is not flow_importance:
        return rank(circuit, data)
    flows = trainer.workers.flows(circuit, *trainer.train).flows
    assert flows is not None
    return flows[: circuit.edges]


def _data(circuit: Circuit, data: Data) -> Dataset:
    rows = rows_for(circuit, data)
    if data is None or not len(rows):
        raise InputError(f"{rows.name} has no rows. Training needs at least one.")
    return rows


def _name(importance: str | Importance) -> str:
    return getattr(importance, "__name__", str(importance))


def _identity(circuit: Circuit, trainer: Trainer) -> dict[str, Any]:
    """Enough to notice that a run folder was made from another start, or other data."""
    data, weights = trainer.train.shards.data, trainer.weights
    held = None if trainer.valid is None or trainer.holds_out else trainer.valid.shards.data

    def checksum(arrays: Iterable[np.ndarray]) -> str:
        value = 0
        for array in arrays:
            value = zlib.crc32(np.ascontiguousarray(array).data, value)
        return f"checksum {value:08x}"

    norm = math.hypot(*(float(part.double().norm()) for part in circuit.parameters.detach().split(1 << 22)))
    return {
        "training data": checksum(data.batches()),
        "validation data": None if held is None else checksum(held.batches()),
        "row weights": None if weights is None else checksum([weights]),
        "starting circuit": f"{circuit.structure.fingerprint[:12]}, norm {norm:.5g}",
    }
