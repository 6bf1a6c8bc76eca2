"""Keeping a training's state in a run folder, and going on from it."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from pccore.circuit.circuit import Circuit
from pccore.circuit.leaf import Leaf
from pccore.learning.history import Report
from pccore.learning.trainer import Score, State
from pccore.storage.model import pack, read_arrays, unpack, write_arrays
from pccore.storage.run import RunFolder

INTERVAL = 30.0  # Seconds between checkpoints.
_CIRCUITS = "circuit", "best", "champion"


class Checkpoints:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.written = folder, time.monotonic()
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
        return State(memory=torch.from_numpy(arrays["memory"]).to(device) if "memory" in arrays else None, **values)

    def note(self, state: State, report: Report) -> None:
        self.history.append(report.record())
        if time.monotonic() - self.written >= INTERVAL:
            self.write(state)

    def write(self, state: State) -> None:
        arrays: dict[str, np.ndarray] = {} if state.memory is None else {"memory": state.memory.numpy(force=True)}
        circuits: dict[str, Any] = {}
        first_name: dict[Circuit, str] = {}
        for name in _CIRCUITS:
            if (circuit := getattr(state, name)) in first_name:
                circuits[name] = first_name[circuit]
            elif circuit is not None:
                own, circuits[name] = pack(circuit)
                arrays |= {f"{name}.{key}": array for key, array in own.items()}
                first_name[circuit] = name
        values = {name: value for name, value in vars(state).items() if name not in (*_CIRCUITS, "memory")}
        history = self.history[: state.epoch]
        about = {"state": values, "circuits": circuits, "history": history}
        write_arrays(self.folder.checkpoint, "checkpoint", arrays, about, overwrite=True)
        self.folder.write_history(history)
        self.written = time.monotonic()
