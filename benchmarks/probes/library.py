"""pccore's speed, through its public calls, on plain NumPy rows."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pccore as pc
from benchmarks import simulation
from benchmarks.settings import PASSES, Case
from benchmarks.timing import best_seconds


def speeds(*fields: Any) -> list[dict[str, float]]:
    """On one thread and on two. They take turns, so that a slow spell of the machine falls on both."""
    case = Case(*fields)
    circuit, rows = trained(case, epochs=1)
    found = [rates(circuit, rows, case, ["sampling"]) | {"parameters": circuit.parameter_count}, {}]
    for _ in range(3):
        for threads, best in enumerate(found, 1):
            torch.set_num_threads(threads)
            for task, rate in rates(circuit, rows, case._replace(seconds=case.seconds / 2), PASSES).items():
                best[task] = max(rate, best.get(task, 0))
    return found


def pruning(*fields: Any) -> dict[str, dict[str, float]]:
    case = Case(*fields)
    dense, rows = trained(case, epochs=3)
    circuits = {
        "dense": dense,
        "by flow": pc.prune(dense, pc.flow_importance(dense, rows), 0.8),
        "at random": pc.prune(dense, pc.random_importance(dense), 0.8),
    }
    # The circuits take turns, so that a slow spell of the machine falls on all of them.
    tasks, brief = PASSES, case._replace(seconds=case.seconds / 3)
    turns = [{name: rates(circuit, rows, brief, tasks) for name, circuit in circuits.items()} for _ in range(3)]
    return {
        name: {task: max(turn[name][task] for turn in turns) for task in tasks}
        | {"edges": circuit.edges, "bytes": _bytes(circuit)}
        for name, circuit in circuits.items()
    }


def untrained(rows: np.ndarray, states: int, categories: int) -> pc.Circuit:
    data = pc.dataset(rows, leaves=pc.Categorical(categories))
    return pc.hclt(data, states, tree=simulation.tree(rows.shape[1]))


def trained(case: Case, epochs: int) -> tuple[pc.Circuit, np.ndarray]:
    """Trained circuits are what users run, and their tiny weights can slow a kernel."""
    rows = simulation.rows(case.variables, case.categories, case.rows)
    return pc.fit(untrained(rows, case.states, case.categories), rows, epochs=epochs), rows


def rates(circuit: pc.Circuit, rows: np.ndarray, case: Case, tasks: Iterable[str]) -> dict[str, float]:
    """Rows a second."""
    calls = {
        "likelihood": lambda: pc.log_prob(circuit, rows),
        "flows": lambda: pc.flows(circuit, rows),
        "EM step": lambda: pc.fit(circuit, rows, optimizer=pc.EM(), epochs=1),
        "sampling": lambda: pc.sample(circuit, case.samples, seed=0),
    }
    return {
        task: (case.samples if task == "sampling" else len(rows)) / best_seconds(calls[task], case.seconds)
        for task in tasks
    }


def _bytes(circuit: pc.Circuit) -> int:
    with tempfile.TemporaryDirectory() as folder:
        pc.save(circuit, path := Path(folder) / "model.safetensors")
        return path.stat().st_size
