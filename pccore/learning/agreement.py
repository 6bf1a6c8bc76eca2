"""Whether a cluster computes the flows that one process does."""

import time
from dataclasses import dataclass

import numpy as np

from pccore.distributed.settings import TRANSPORTS
from pccore.distributed.workers import start_workers
from pccore.storage.dataset import dataset
from pccore.structures.hidden import hclt, hmm

TOLERANCE = 1e-4
ROWS, VARIABLES, CATEGORIES = 2048, 24, 5


@dataclass(frozen=True)
class Agreement:
    transport: str
    circuit: str
    workers: int
    flow_error: float  # The largest, as a share of the largest flow.
    likelihood_error: float  # Relative.
    seconds: float  # Of a second pass, when nothing is left to compile or to send.

    @property
    def passed(self) -> bool:
        return self.flow_error <= TOLERANCE and self.likelihood_error <= TOLERANCE


def check_cluster(
    workers: int | None = None, *, threads: int | None = None, address: str | None = None, device: str | None = None
) -> list[Agreement]:
    """Compare the flows of two circuits, by each transport, with those of this process's CPU. Every worker has rows."""
    data = dataset(np.random.default_rng(0).integers(-1, CATEGORIES, (ROWS, VARIABLES)))
    circuits = {"hclt": hclt(data, 16, seed=0), "tied hmm": hmm(data, 64, tied=True, seed=0)}
    with start_workers(1, device="cpu") as here:
        shards = here.load(data)
        expected = {name: here.flows(circuit, shards) for name, circuit in circuits.items()}
    found = []
    for transport in TRANSPORTS:
        with start_workers(workers, threads=threads, address=address, device=device, transport=transport) as team:
            shards = team.load(data)
            for name, circuit in circuits.items():
                team.flows(circuit, shards)
                began = time.perf_counter()
                got, wanted = team.flows(circuit, shards), expected[name]
                seconds = time.perf_counter() - began
                assert got.flows is not None and wanted.flows is not None
                flow_error = float((got.flows.cpu() - wanted.flows).abs().max() / wanted.flows.abs().max())
                likelihood_error = abs(got.log_likelihood / wanted.log_likelihood - 1)
                found.append(Agreement(transport, name, team.count, flow_error, likelihood_error, seconds))
    return found
