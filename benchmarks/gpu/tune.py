"""Time each part of a step under other tile shapes: `python -m benchmarks.gpu.tune hclt-256 rows=128,warps=8 ...`.

A case's name may be followed by `:PRECISION`, and then by any number of changes to its `Tiles`.
"""

import argparse
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields, replace
from functools import cache
from itertools import pairwise

import torch

from benchmarks.gpu.cases import CASES, Work
from pccore.kernels.cuda import trial
from pccore.kernels.cuda.engine import CudaEngine
from pccore.kernels.cuda.tiles import Tiles, card_of, tiles_for
from pccore.kernels.engine import NO_BLOCKS, Batch, Update

DEVICE = torch.device("cuda:0")


@cache
def work_of(case: str) -> Work:
    return CASES[case].full()


def variants(words: list[str]) -> Iterator[tuple[str, str, Tiles]]:
    for word in words:
        if "=" not in word:
            case, _, precision = word.partition(":")
            usual = tiles_for(work_of(case).structure, card_of(DEVICE), precision or "float32")
        changes = dict(pair.split("=") for pair in word.split(",") if "=" in pair)
        yield case, word, replace(usual, **{name: int(value) for name, value in changes.items()})


def tried(tiles: Tiles) -> str | None:
    """Fills Triton's cache. Returns what went wrong."""
    try:
        trial.compare(DEVICE, tiles)
    except Exception as error:
        return str(error).strip()[-200:]
    return None


def batch_of(rows) -> Batch:
    return Batch(rows, torch.empty(0, len(rows)), torch.tensor(rows, device=DEVICE))


def milliseconds(call: Callable[[], object]) -> float:
    """The best of a few calls, which follow each other so that the host's time is hidden."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for mark in marks:
        call()
        mark.record()
    marks[-1].synchronize()
    return min(start.elapsed_time(stop) for start, stop in pairwise(marks))


def parts(work: Work, tiles: Tiles) -> str:
    engine, batch = CudaEngine(work.circuit(str(DEVICE)), NO_BLOCKS, tiles), batch_of(work.rows[: work.batch])
    scores = engine.downward(batch, None, NO_BLOCKS, accumulate=True)[0]
    space, totals, gain = engine.workspace(), engine.accumulated(), torch.ones(1, dtype=torch.float64, device=DEVICE)
    calls = {
        "pack": lambda: space.load(object(), engine.parameters, work.batch),
        "up": lambda: space.sweep(down=False),
        "up and down": lambda: space.sweep(down=True),
        "edges": lambda: space.count_edges(engine.parameters, totals, gain, fresh=True),
        "tables": lambda: space.count_tables(totals, gain),
        "M-step": lambda: engine.reestimate(totals, Update()),
    }
    times = ", ".join(f"{name} {milliseconds(call):.2f}" for name, call in calls.items())
    redone = int(space.m.scores[: work.batch].isnan().sum())
    return f"{times}; {len(space.plan.schedule.upward.spans)} stages, {redone} redone, score {scores.mean():.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.tune", description=__doc__)
    parser.add_argument("words", nargs="+", metavar="CASE|CHANGES")
    words = parser.parse_args().words
    if not torch.cuda.is_available():
        parser.error("there is no GPU that torch can use here")
    try:
        found = list(variants(words))
    except (KeyError, NameError, TypeError, ValueError):
        parser.error(f"start with one of {', '.join(CASES)}; change {', '.join(f.name for f in fields(Tiles))}")
    shapes = list({tiles for *_, tiles in found})
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        errors = dict(zip(shapes, pool.map(tried, shapes), strict=True))
    for case, word, tiles in found:
        print(f"{word}: {errors[tiles] or parts(work_of(case), tiles)}", flush=True)


if __name__ == "__main__":
    main()
