"""Keeping a training's state in a run folder, and going on from it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from pccore.circuit.circuit import Circuit
from pccore.circuit.leaf import Leaf
from pccore.learning.snapshots import Snapshot, Snapshots
from pccore.learning.trainer import Score, State
from pccore.storage.model import pack, unpack
from pccore.storage.run import RunFolder

_CIRCUITS = "circuit", "best", "champion"
_TENSORS = "memory", "tally"


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.snapshots = folder, Snapshots(folder)
        self.history: list[dict[str, Any]] = []

    def restore(self, start: State, leaves: Iterable[Leaf]) -> State:
        if (found := self.snapshots.read()) is None:
            return start
        arrays, about = found
        values, device = about["state"], start.circuit.parameters.device
        for name, description in about["circuits"].items():
            if isinstance(description, str):
                values[name] = values[description]
            else:
                own = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}
                values[name] = unpack(own, description, leaves, self.folder.checkpoint).to(device)
        for name in ("best_score", "champion_score"):
            values[name] = Score(*values[name])
        values |= {name: torch.from_numpy(arrays[name]).to(device) for name in _TENSORS if name in arrays}
        self.history = about["history"]
        self.folder.write_history(self.history)  # A kill may have come between the two files.
        return State(**values)

    def note(self, state: State) -> None:
        self.snapshots.note(partial(self._packed, state))

    def _packed(self, state: State) -> Snapshot:
        """It also writes the history, which goes with each checkpoint."""
        arrays = {name: found.numpy(force=True) for name in _TENSORS if (found := getattr(state, name)) is not None}
        circuits: dict[str, Any] = {}
        first_name: dict[Circuit, str] = {}
        for name in _CIRCUITS:
            if (circuit := getattr(state, name)) in first_name:
                circuits[name] = first_name[circuit]
            elif circuit is not None:
                own, circuits[name] = pack(circuit)
                arrays |= {f"{name}.{key}": array for key, array in own.items()}
                first_name[circuit] = name
        values = {name: value for name, value in vars(state).items() if name not in (*_CIRCUITS, *_TENSORS)}
        self.folder.write_history(history := self.history[: state.epoch])
        return arrays, {"state": values, "circuits": circuits, "history": history}
