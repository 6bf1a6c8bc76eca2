"""What distributing costs: time beside threads, the driver's memory, reducing, streaming and recovering."""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import pccore as pc
from benchmarks import simulation
from benchmarks.probes.jobs import peak
from benchmarks.probes.library import untrained
from benchmarks.timing import seconds_of
from pccore.storage.atomic import MANIFEST
from pccore.storage.events import Worked, listening


def overhead(variables: int, seconds: float, repeats: int) -> dict[str, float]:
    """Full-batch steps of about `seconds` on two threads and on two workers, in turns."""
    some = simulation.rows(variables, 2, 4096)
    circuit = untrained(some, 32, 2)

    def steps(team: pc.Workers, rows: np.ndarray) -> list[float]:
        pc.fit(circuit, rows, optimizer=pc.EM(), epochs=3, workers=team, callbacks=[history := pc.History()])
        return np.diff([epoch["seconds"] for epoch in history]).tolist()

    with pc.start_workers(2, threads=1) as two, pc.start_workers(1, threads=2) as one:
        steps(two, some)
        rows = np.tile(some, (max(1, round(seconds / min(steps(one, some)))), 1))
        turns = [(steps(one, rows), steps(two, rows)) for _ in range(repeats)]
    threads, workers = (statistics.median(np.ravel(times)) for times in zip(*turns, strict=True))
    return {"rows": len(rows), "threads": threads, "workers": workers}


def wide(megabytes: int) -> tuple[pc.Circuit, pc.Dataset]:
    """So many flows, of which a few rows take no time."""
    variables = max(1, round(megabytes * 1e6 / (4 * 1000 * 500)))
    circuit = pc.build(pc.sum(pc.product(*(pc.inputs(v, pc.Categorical(1000), 500) for v in range(variables)))))
    return circuit, pc.dataset(np.random.default_rng(0).integers(1000, size=(64, variables)), circuit.columns)


def driver_memory(workers: int, megabytes: int) -> dict[str, int]:
    """Peak bytes while training, after building the circuit: by shared memory, and then by the object store."""
    circuit, data = wide(megabytes)
    peaks = {}
    with pc.start_workers(workers, threads=1, transport="driver") as team:
        team.load(data)
        for path, near in ("near", True), ("far", False):
            _place(team, near)
            Path("/proc/self/clear_refs").write_text("5")
            pc.fit(circuit, data, optimizer=pc.EM(), epochs=3, workers=team)
            peaks[path] = peak("self")
    return peaks


def reduction(megabytes: int, repeats: int) -> dict[str, float]:
    """Seconds from when two workers have their flows until the sum is there, at best; and of an M-step."""
    circuit, data = wide(megabytes)
    entries, times = int(circuit.structure.flow_start[-1]), {}
    with pc.start_workers(2, threads=1, transport="driver") as team:
        shards, events = team.load(data), []
        for path, near in ("near", True), ("far", False):
            _place(team, near)
            with listening(events.append):
                for _ in range(repeats + 1):
                    flows = team.flows(circuit, shards).flows
            times[path] = min(event.seconds - max(event.computing.values()) for event in events[-repeats:])
        times["M-step"] = min(seconds_of(lambda: pc.EM().update(circuit, pc.Step(flows, 1, 1, 1), None)) for _ in "ab")
        dispatcher = team._ready()
        members = dispatcher.team.members

        def everywhere(function: object) -> list:
            return dispatcher.team.gather({m: m.actor.__ray_call__.remote(function) for m in members}, object())

        everywhere(lambda actor: setattr(actor, "flows", torch.ones(entries)))
        naive = [seconds_of(lambda: np.add(*everywhere(lambda actor: actor.flows.numpy()))) for _ in range(repeats + 1)]
        times["put, get and sum"] = min(naive)
        for path, near in ("collective near", True), ("gloo", False):
            _place(team, near)
            dispatcher._form(members)
            add_up = [seconds_of(lambda: everywhere(lambda a: a._group.add_up(a.flows))) for _ in range(repeats + 1)]
            times[path] = min(add_up)
        times["call"] = statistics.median(seconds_of(lambda: everywhere(lambda _: None)) for _ in range(200))
    return times


def streaming(folder: str, megabytes: int) -> dict[str, float]:
    """An epoch on ten times a worker's memory. The store repeats one shard, to be quick to make."""
    rows = simulation.rows(4096, 2, 1024)
    circuit = pc.naive_bayes(pc.import_data(rows, store := Path(folder) / "rows.arrow"), 2)
    manifest, shards = json.loads((store / MANIFEST).read_text()), -(-10 * megabytes * 10**6 // rows.nbytes)
    for shard in range(1, shards):
        os.link(store / "part-000000.arrow", store / f"part-{shard:06}.arrow")
    (store / MANIFEST).write_text(json.dumps(manifest | {"rows": shards * 1024, "shards": manifest["shards"] * shards}))
    with pc.start_workers(2, threads=1, memory=f"{megabytes}MB") as team:
        seconds = seconds_of(lambda: pc.fit(circuit, store, epochs=1, workers=team))
        workers = max(team.map(lambda _: peak("self"), range(2)))
    return {"data": shards * rows.nbytes, "worker": workers, "driver": peak("self"), "seconds": seconds}


def recovery(variables: int, transport: str) -> dict[str, float]:
    """Seconds from a worker's death to the next finished step, and to the first that its replacement has part in."""
    rows = simulation.rows(variables, 2, 4096)
    circuit, times = untrained(rows, 32, 2), {}

    def watch(event: object) -> None:
        if isinstance(event, Worked) and "killed" in times:
            times.setdefault(
                "replaced" if len(event.computing) == 2 else "again", time.perf_counter() - times["killed"]
            )

    def kill_once(report: pc.Report) -> bool:
        if report.epoch == 2:
            times["killed"] = time.perf_counter()
            psutil.Process(victim).kill()
        return "replaced" in times

    with pc.start_workers(2, threads=1, transport=transport) as team, listening(watch):
        victim = next(team.map(lambda _: os.getpid(), [0]))
        pc.fit(circuit, rows, epochs=10_000, workers=team, callbacks=[kill_once])
    return times


def _place(team: pc.Workers, near: bool) -> None:
    """Have the workers treated as on the driver's machine, or on others."""
    for member in team._ready().team.members:
        member.near = near
