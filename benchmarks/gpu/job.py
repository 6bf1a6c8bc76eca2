"""One measurement, in a process of its own: `python -m benchmarks.gpu.job RECORD ARGUMENTS`."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu import card
from benchmarks.gpu.cases import CASES, Work
from benchmarks.gpu.schedule import Client
from benchmarks.gpu.sides import BACKENDS, AfterEpoch, Own
from benchmarks.timing import seconds_of
from pccore.kernels.cuda.trial import DISTRUST

CHECKED_ROWS = 32
GIB = 2**30
# Copies of the parameters, and of the units' values for a batch, that a side is expected to hold.
COPIES = {"torch": (13, 2), "pyjuice": (3.5, 1.5)}
OWN_COPIES = 5, 2
TORCH_VALUES = 1 << 27  # The torch back end takes as many rows at a time as have this many values.


def run(client: Client, case: str, side: str, device: str, quick: bool, seconds: float, profile: str | None) -> None:
    warnings.filterwarnings("error", DISTRUST)
    if side == "rates":
        client.wait_for_memory(3 * GIB)
        torch.zeros(1, device=device)
        with client.alone():
            return client.note(**card.rates(device, 64 if quick else 8192))
    work = CASES[case].quick() if quick else CASES[case].full()
    circuit, count = work.circuit("meta"), len(work.rows)
    client.note(edges=circuit.edges, parameters=len(circuit.parameters), rows=count, batch=work.batch)
    if side == "counts":
        from pccore.kernels.cuda.costs import step_cost

        cost = step_cost(circuit, work.batch)
        return client.note(launches=int(cost.launches), bytes=int(cost.bytes), flops=int(cost.flops))

    # Such a step takes tens of seconds, in equal parts, so one part is timed.
    slow = side == "torch" and CASES[case].deep and circuit.units * work.batch > TORCH_VALUES
    if slow:
        work = replace(work, batch=TORCH_VALUES // circuit.units)
    with BACKENDS.get(side, nullcontext)():
        runner = _runner(side, work, device)
        copies, values = COPIES.get(side, OWN_COPIES)
        client.wait_for_memory(GIB + 4 * (copies * len(circuit.parameters) + values * circuit.units * work.batch))
        runner.load()
        client.note(**runner.facts, before=runner.score(work.batch)[:CHECKED_ROWS].tolist())
        if not slow:
            client.note(after=runner.score_after_step()[:CHECKED_ROWS].tolist())
        if side in ("cuda", "bfloat16"):  # Other shapes may need other kernels.
            runner.train(min(count, 2 * work.batch + count % work.batch), lambda _: True)
            runner.score(count)
        torch.cuda.empty_cache()
        profiler = torch.profiler.profile() if profile and not slow else None
        with client.alone():
            runner.tune()
            client.note(epoch=timed(runner.train, count, work.batch, seconds))
            client.note(likelihood=timed(_repeating(runner.score), count, work.batch, seconds / 2))
            if profiler:
                _profile(runner, work.batch, profiler)
    if torch.cuda.is_initialized():
        client.note(peak_bytes=torch.cuda.max_memory_allocated())
    if profiler and profile:
        events, keys = profiler.key_averages(), ("self_device_time_total", "self_cpu_time_total")
        Path(profile).write_text("\n".join(events.table(sort_by=key, row_limit=20) for key in keys))


def timed(passes: Callable[[int, AfterEpoch], Any], count: int, batch: int, limit: float) -> dict[str, float]:
    """The best time of a pass over `count` rows. If it would take over `limit` seconds, it is scaled from fewer."""

    def best(rows: int, budget: float) -> float:
        times: list[float] = []

        def enough(seconds: float) -> bool:
            times.append(seconds)
            return sum(times) > (budget if len(times) > 1 else 3 * limit)

        passes(rows, enough)
        return min(times)

    step = best(batch, limit / 20)
    rows = min(count, batch * max(1, int(limit / step)))
    return {"seconds": (step if rows == batch else best(rows, limit / 2)) * count / rows, "rows_timed": rows}


def _runner(side: str, work: Work, device: str) -> Any:
    if side != "pyjuice":
        return Own(work, device)
    from benchmarks.gpu.peer import PyJuice

    return PyJuice(work, device)


def _repeating(call: Callable[[int], Any]) -> Callable[[int, AfterEpoch], None]:
    def passes(rows: int, after: AfterEpoch) -> None:
        while not after(seconds_of(lambda: call(rows))):
            pass

    return passes


def _profile(runner: Any, batch: int, profiler: torch.profiler.profile) -> None:
    """The second of two steps."""
    actions = [profiler.stop, profiler.start]

    def after(_: float) -> bool:
        actions.pop()()
        return not actions

    runner.train(batch, after)


if __name__ == "__main__":
    run(Client(Path(sys.argv[1])), **json.loads(sys.argv[2]))
    sys.stdout.flush()
    os._exit(0)  # Freeing a deep circuit takes seconds.
