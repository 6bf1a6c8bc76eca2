"""A training that suffers one fault. As a script: FOLDER ADDRESS FAULT, the last as JSON."""

import json
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import pccore as pc
from pccore.storage.events import Recovered, listening

PATIENCE = 3
SIGNALS = {"kill": signal.SIGKILL, "stall": signal.SIGSTOP}


class Fault(NamedTuple):
    seed: int  # Chooses the moment, and the worker.
    victim: str
    harm: str
    phase: str
    transport: str
    near: bool  # If not, the actors seem to be on other machines.


def rows(count, seed):
    random = np.random.default_rng(seed)
    return (random.random((count, 24)) < 0.1).cumsum(1) % 2


def train(**settings):
    data = rows(600, 0)
    return pc.fit(pc.hclt(data, 32), data, rows(100, 1), epochs=3, rounds=2, fraction=0.6, **settings)


def after_call(owner, name, nth, harm):
    """A patch that does `harm`, with the same arguments, just after the nth call."""
    usual, calls = getattr(owner, name), count(1)

    def patched(*arguments, **keywords):
        found = usual(*arguments, **keywords)
        if next(calls) == nth:
            harm(*arguments)
        return found

    return patch.object(owner, name, patched)


@contextmanager
def suffering(fault, workers):
    """Yields the recoveries."""
    workers.load(pc.dataset(rows(9, 0)))
    import ray
    import torch.distributed

    from pccore.distributed import failures, partials
    from pccore.kernels import passes
    from pccore.learning import snapshots, training
    from pccore.storage import model

    dispatcher, random, number = workers._ready(), np.random.default_rng(fault.seed), SIGNALS[fault.harm]
    dispatcher._choice, dispatcher._grouped, crew = fault.transport, [], dispatcher.team
    crew.deadlines = failures.Deadlines(PATIENCE)
    for member in crew.members:
        member.near = fault.near
    member = crew.members[random.integers(len(crew.members))]
    nth = int(random.integers(1, 3) if fault.phase == "pruning" else random.integers(5, 15))

    def in_worker(function):
        return crew.gather({member: member.actor.__ray_call__.remote(function)}, object())[0]

    pid = in_worker(lambda _: os.getpid()) if fault.victim == "worker" else os.getpid()

    def harm(*_):
        os.kill(pid, number)

    def harm_half_way(_, path, *__):
        content = Path(path).read_bytes()
        Path(path).write_bytes(content[: len(content) // 2])
        harm()
        Path(path).write_bytes(content)

    def arm(_, folder=str(Path(__file__).parent)):
        sys.path.append(folder)
        from faults import after_call

        exchange = "barrier" if near else "all_reduce"
        owner, name = (passes, "flows") if phase == "E-step" else (torch.distributed, exchange)
        after_call(owner, name, nth, harm).start()

    recoveries, phase, near = [], fault.phase, fault.near
    with ExitStack() as stack:
        stack.enter_context(listening(lambda event: isinstance(event, Recovered) and recoveries.append(event)))
        stack.enter_context(patch.multiple(snapshots, INTERVAL=0, SPACING=0))
        stack.enter_context(patch("pccore.distributed.transport.FAR_BUCKET", 4000))
        if phase == "pruning":
            stack.enter_context(after_call(training, "prune", nth, harm))
        elif phase == "checkpoint":
            stack.enter_context(after_call(model, "save_file", nth // 2, harm_half_way))
        elif fault.victim == "worker" and (phase == "E-step" or fault.transport == "collective"):
            in_worker(arm)
        elif phase == "reduction":  # With some of a partial's buckets added.
            stack.enter_context(after_call(partials.Bucket, "add", 3 * nth, harm))
        else:  # With the workers at work.
            stack.enter_context(after_call(ray.actor.ActorMethod, "remote", 4 + 2 * nth, harm))
        yield recoveries


if __name__ == "__main__":
    fault = Fault(*json.loads(sys.argv[3]))
    with pc.start_workers(2, threads=1, address=sys.argv[2], device="cpu") as workers, suffering(fault, workers):
        train(workers=workers, run=sys.argv[1])
