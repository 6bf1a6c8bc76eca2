"""A group of actors on a connected Ray, and what the driver has sent them."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pccore.distributed.actor import Actor, Parcel
from pccore.distributed.failures import gather
from pccore.distributed.interface import Partial, Shards
from pccore.distributed.parcels import pack
from pccore.distributed.placement import Placement, place
from pccore.distributed.transport import Transport
from pccore.errors import InputError

if TYPE_CHECKING:
    from pccore.circuit.circuit import Circuit
    from pccore.circuit.structure import Structure
    from pccore.storage.dataset import Dataset

RESERVE_SECONDS = 30


class Team:
    def __init__(self, count: int | None, threads: int | None, device: str | None, embedded: bool) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        placement = place(nodes, count, threads, device, embedded=embedded)
        self._foreign = len(nodes) > 1
        self._group = _reserve(placement)
        remote = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus, max_restarts=0)(Actor)
        arguments = placement.threads, device if placement.gpus else "cpu", os.getcwd(), _shared_path(self._foreign)
        self.actors: list[Any] = [
            remote.options(scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, rank)).remote(*arguments)
            for rank in range(placement.count)
        ]
        self._structure: tuple[object, Parcel] | None = None
        self._transport: Transport | None = None

    def load(self, shards: Shards, data: Dataset, weights: np.ndarray | None) -> None:
        calls = []
        for actor, span in zip(self.actors, shards.ranges(), strict=True):
            shard = self.pack(data.shard(span.start, span.stop), "the data")
            calls.append(actor.load.remote(shards.key, shard, None if weights is None else weights[span]))
        gather(calls)

    def free(self, key: int) -> None:
        for actor in self.actors:
            actor.free.remote(key)

    def evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        from pccore.kernels.backends import chosen

        self._transport = self._transport or Transport(self.actors)
        structure = self._put_structure(circuit.structure)
        requests = zip(self.actors, self._transport.send(circuit.parameters), shards.split(rows), strict=True)
        how = downward, chosen()
        calls = [actor.evaluate.remote(structure, sent, shards.key, part, *how) for actor, sent, part in requests]
        return self._transport.reduce(gather(calls))

    def pack(self, value: object, what: str) -> bytes:
        return pack(value, what, self._foreign)

    def parcel(self, value: object, what: str) -> Parcel:
        return Parcel(ray.put(self.pack(value, what)))

    def disband(self) -> None:
        if self._transport:
            self._transport.close()
        self._structure = self._transport = None
        if ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor)
            remove_placement_group(self._group)

    def _put_structure(self, structure: Structure) -> Parcel:
        # A notebook can redefine a leaf family under the same name, which the fingerprint does not show.
        key = structure.fingerprint, [type(leaf) for leaf in structure.leaves]
        if self._structure is None or self._structure[0] != key:
            self._structure = key, self.parcel(structure, "the circuit's leaf families")
        return self._structure[1]


def _reserve(placement: Placement) -> Any:
    group = placement_group([placement.bundle] * placement.count)
    try:
        if not group.wait(RESERVE_SECONDS):
            raise InputError(
                f"The cluster had no room for {placement.count} workers of {placement.bundle} each within "
                f"{RESERVE_SECONDS} s. Wait for its other jobs, or ask for fewer workers or threads."
            )
    except BaseException:
        remove_placement_group(group)
        raise
    return group


def _shared_path(foreign: bool) -> list[str]:
    return [] if foreign else [os.path.abspath(entry) for entry in sys.path]
