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
from benchmarks.timing import Call, seconds_of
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


def reduction(megabytes: int, repeats: int) -> dict[str, tuple[float, float]]:
    """From when two workers have their flows until the sum is there: seconds, and those of the driver's processors."""
    circuit, data = wide(megabytes)
    entries, times = int(circuit.structure.flow_start[-1]), {}

    def best(call: Call) -> tuple[float, float]:
        found = []
        for _ in range(repeats + 1):
            began, events = time.process_time(), []
            with listening(events.append):
                seconds = seconds_of(call) - sum(max(event.computing.values()) for event in events)
            found.append((seconds, time.process_time() - began))
        return tuple(np.min(found, 0).tolist())

    with pc.start_workers(2, threads=1, transport="driver") as team:
        shards, dispatcher = team.load(data), team._ready()

        def everywhere(function: object) -> list:
            calls = {member: member.actor.__ray_call__.remote(function) for member in dispatcher.team.members}
            return dispatcher.team.gather(calls, object())

        for path, near in ("near", True), ("far", False):
            _place(team, near)
            times[path] = best(lambda: team.flows(circuit, shards))
        step = pc.Step(torch.ones(entries), 1, 1, 1)
        times["M-step"] = best(lambda: pc.EM().update(circuit, step, None))
        everywhere(lambda actor: setattr(actor, "flows", torch.ones(entries)))
        times["put, get and sum"] = best(lambda: np.add(*everywhere(lambda actor: actor.flows.numpy())))
        for path, near in ("collective near", True), ("gloo", False):
            _place(team, near)
            # After its first step a worker makes its flows where the last sum was.
            dispatcher._form(dispatcher.team.members)
            times[path] = best(
                lambda: everywhere(lambda actor: setattr(actor, "flows", actor._group.add_up(actor.flows)))
            )
        times["calls"] = best(lambda: [everywhere(lambda _: None) for _ in range(100)])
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
        idle = max(team.map(lambda _: peak("self"), range(2)))
        seconds = seconds_of(lambda: pc.fit(circuit, store, epochs=1, workers=team))
        workers = max(team.map(lambda _: peak("self"), range(2)))
    return {"data": shards * rows.nbytes, "idle": idle, "worker": workers, "driver": peak("self"), "seconds": seconds}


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
    crew = team._ready().team
    while crew.surely(lambda: len(crew.members) < team.count):
        time.sleep(0.1)
    for member in crew.members:
        member.near = near
