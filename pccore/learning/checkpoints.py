"""Keeping a training's state in a run folder, and going on from it."""

import time
from collections.abc import Iterable
from typing import Any

import torch

from pccore.circuit.circuit import Circuit
from pccore.circuit.leaf import Leaf
from pccore.learning.trainer import Score, State
from pccore.storage.events import Checkpointed, announce
from pccore.storage.model import pack, read_arrays, unpack, write_arrays
from pccore.storage.run import RunFolder

INTERVAL = 30.0  # Seconds between checkpoints,
SPACING = 10  # or so many times as long as one takes to write, if that is longer.
_CIRCUITS = "circuit", "best", "champion"
_TENSORS = "memory", "tally"


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self._due = folder, time.monotonic() + INTERVAL
        self._unwritten: State | None = None
        self.history: list[dict[str, Any]] = []

    def restore(self, start: State, leaves: Iterable[Leaf]) -> State:
        if not self.folder.checkpoint.exists():
            return start
        arrays, about = read_arrays(self.folder.checkpoint, "checkpoint")
        values, device = about["state"], start.circuit.parameters.device
        for name, description in about["circuits"].items():
            if isinstance(description, str):
                values[name] = values[description]
            else:
                own = {key.partition(".")[2]: array for key, array in arrays.items() if key.startswith(f"{name}.")}
                values[name] = unpack(own, description, leaves, self.folder.checkpoint).to(device)
        for name in ("best_score", "champion_score"):
            values[name] = Score(*values[name])
        self.history = about["history"]
        self.folder.write_history(self.history)  # A kill may have come between the two files.
        return State(
            **{name: torch.from_numpy(arrays[name]).to(device) for name in _TENSORS if name in arrays}, **values
        )

    def note(self, state: State) -> None:
        self._unwritten = state
        if time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        """The state that was noted last."""
        if (state := self._unwritten) is None:
            return
        began = time.monotonic()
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
        history = self.history[: state.epoch]
        about = {"state": values, "circuits": circuits, "history": history}
        write_arrays(self.folder.checkpoint, "checkpoint", arrays, about, overwrite=True)
        self.folder.write_history(history)
        self._unwritten = None
        announce(Checkpointed())
        self._due = (now := time.monotonic()) + max(INTERVAL, SPACING * (now - began))
