"""How many workers a cluster gets, and what each reserves."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pccore.errors import InputError

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Placement:
    count: int
    threads: int
    cpus: float
    gpus: float

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """The cores that affinity (as Slurm and taskset set it) and a container's quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, quota_file.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def share_of_cores(workers: int) -> int:
    return max(usable_cores() // workers, 1)


def place(
    nodes: Sequence[Resources], count: int | None, threads: int | None, device: str | None, *, embedded: bool
) -> Placement:
    """By default, one worker a GPU or else one a node, with as many threads as fit. Surplus workers share GPUs."""
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" and not gpus:
        raise InputError("The device cuda was asked for, but Ray has no GPU. Use the device cpu, or add GPUs.")
    count = count or gpus or max(sum(node.get("CPU", 0) >= 1 for node in nodes), 1)
    sharing = math.ceil(count / gpus) if gpus else 0
    gpu_share = math.floor(1000 / sharing) / 1000 if sharing else 0
    if embedded:  # There is nobody to reserve cores against, and workers may outnumber them.
        return Placement(count, threads or share_of_cores(count), 0.001, gpu_share)
    most = _most_threads(nodes, count, sharing)
    if most < (threads or 1):
        cpus = sum(node.get("CPU", 0) for node in nodes)
        raise InputError(
            f"{count} workers of {threads or 1} threads do not fit on this cluster's {len(nodes)} nodes, "
            f"with {cpus:g} CPUs in all. Ask for fewer workers or threads, or add nodes."
        )
    threads = threads or (min(most, share_of_cores(count)) if len(nodes) == 1 else most)
    return Placement(count, threads, threads, gpu_share)


def _most_threads(nodes: Sequence[Resources], count: int, sharing: int) -> int:
    """The most threads that each of `count` workers can have, or 0."""

    def slots(node: Resources, threads: int) -> float:
        return min(node.get("CPU", 0) // threads, node.get("GPU", 0) * sharing if sharing else math.inf)

    widest = int(max(node.get("CPU", 0) for node in nodes))
    return next((t for t in range(widest, 0, -1) if sum(slots(node, t) for node in nodes) >= count), 0)
