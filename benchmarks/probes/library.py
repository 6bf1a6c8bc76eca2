"""pccore's speed, through its public calls, on plain NumPy rows."""

import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pccore as pc
from benchmarks import simulation
from benchmarks.settings import PASSES, Case
from benchmarks.timing import Call, best_in_turns, best_seconds


def speeds(*fields: Any) -> list[dict[str, float]]:
    """On one thread; on two; and of two separate calls at once, which is all that the machine's second core gives."""
    case = Case(*fields)
    circuit, rows = trained(case, epochs=1)
    found = [rates(circuit, rows, case, ["sampling"]) | {"parameters": circuit.parameter_count}, {}, {}]
    with ThreadPoolExecutor(1) as other:

        def run(call: Call, threads: int, twice: bool) -> None:
            torch.set_num_threads(threads)
            beside = twice and other.submit(run, call, threads, False)
            call()
            if beside:
                beside.result()

        for task in PASSES:
            call = calls(circuit, rows, case)[task]
            ways = {0: partial(run, call, 1, False), 1: partial(run, call, 2, False), 2: partial(run, call, 1, True)}
            for way, seconds in best_in_turns(ways, 1.5 * case.seconds).items():
                found[way][task] = len(rows) * (2 if way == 2 else 1) / seconds
    return found


def pruning(*fields: Any) -> dict[str, dict[str, float]]:
    case = Case(*fields)
    dense, rows = trained(case, epochs=3)
    circuits = {
        "dense": dense,
        "by flow": pc.prune(dense, pc.flow_importance(dense, rows), 0.8),
        "at random": pc.prune(dense, pc.random_importance(dense), 0.8),
    }
    each = {(name, task): calls(circuit, rows, case)[task] for name, circuit in circuits.items() for task in PASSES}
    seconds = best_in_turns(each, case.seconds)
    return {
        name: {task: len(rows) / seconds[name, task] for task in PASSES}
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


def calls(circuit: pc.Circuit, rows: np.ndarray, case: Case) -> dict[str, Call]:
    return {
        "likelihood": lambda: pc.log_prob(circuit, rows),
        "flows": lambda: pc.flows(circuit, rows),
        "EM step": lambda: pc.fit(circuit, rows, optimizer=pc.EM(), epochs=1),
        "sampling": lambda: pc.sample(circuit, case.samples, seed=0),
    }


def rates(circuit: pc.Circuit, rows: np.ndarray, case: Case, tasks: Iterable[str]) -> dict[str, float]:
    """Rows a second."""
    each = calls(circuit, rows, case)
    return {
        task: (case.samples if task == "sampling" else len(rows)) / best_seconds(each[task], case.seconds)
        for task in tasks
    }


def _bytes(circuit: pc.Circuit) -> int:
    with tempfile.TemporaryDirectory() as folder:
        pc.save(circuit, path := Path(folder) / "model.safetensors")
        return path.stat().st_size
