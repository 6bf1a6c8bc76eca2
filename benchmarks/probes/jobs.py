"""Whole jobs: building circuits, and training them on one or more workers."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

import pccore as pc
from benchmarks import simulation
from benchmarks.timing import median_seconds

STATES = 32


def prepare(
    folder: str, variables: int, states: int, categories: int, count: int, whole: bool, seconds: float
) -> dict[str, int]:
    """Store a circuit and rows for `train`, and find how many epochs take one worker about `seconds`."""
    from benchmarks.probes.library import untrained  # It loads torch, which `train` must not do first.

    rows = simulation.rows(variables, categories, count)
    circuit = untrained(rows[:4096], states, categories)
    batch = count if whole else pc.StepwiseEM().rows_in_batch(count)
    np.save(Path(folder) / "rows.npy", rows)
    pc.save(circuit, Path(folder) / "start.safetensors")
    some, optimizer = rows[: 8 * batch], pc.StepwiseEM(batch_size=batch)
    trial = median_seconds(lambda: pc.fit(circuit, some, optimizer=optimizer, epochs=1), seconds / 100)
    return {"states": states, "batch": batch, "epochs": math.ceil(seconds / (trial * count / len(some)))}


def train(folder: str, epochs: int, batch: int, workers: int) -> float:
    """The last epoch's log-likelihood."""
    with pc.start_workers(workers, threads=1) as team:  # First, as the commands do: Ray starts while torch loads.
        circuit, rows = pc.load(Path(folder) / "start.safetensors"), np.load(Path(folder) / "rows.npy")
        optimizer, history = pc.StepwiseEM(batch_size=batch), pc.History()
        pc.fit(circuit, rows, optimizer=optimizer, epochs=epochs, workers=team, callbacks=[history])
    return history[-1]["train_log_likelihood"]


def building(path: str, budget: float) -> float:
    """Seconds from the file to the circuit, its tree included."""
    return median_seconds(lambda: pc.hclt(path, STATES), budget)


def peak_memory(path: str, workers: int) -> dict[str, int]:
    """The most resident bytes that this process has held, and that any one of its descendants has."""
    import psutil

    rows = np.load(path)
    with pc.start_workers(workers, threads=1) as team:
        pc.fit(pc.hclt(rows, STATES), rows, epochs=2, workers=team)
        others = [peak(child.pid) for child in psutil.Process().children(recursive=True)]
        return {"driver": peak("self"), "others": max(others, default=0)}


def peak(process: int | str) -> int:
    with suppress(FileNotFoundError, ProcessLookupError):  # It may have just ended.
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text()):
            return 1024 * int(found[1])
    return 0
