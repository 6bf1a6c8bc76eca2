"""Time the Triton back end beside the torch back end and PyJuice. Without a GPU, count its work and estimate its time.

It exits with status 1 if one of pccore's back ends fails or disagrees. A missed speed is reported, and is not an error;
nor is a circuit that is too large for the torch back end.
"""

import argparse
import json
import os
import signal
import sys
import time
from collections.abc import Collection
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks import machine
from benchmarks.gpu import report
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.schedule import Job, Schedule

SPARE_MEMORY = 0.1  # For processes that have started CUDA, and still wait for their share.


def main(arguments: list[str] | None = None) -> int:
    options, start, gpu = parse(arguments), time.perf_counter(), torch.cuda.is_available()
    folder = options.json.with_name(f"{options.json.stem}-jobs")
    folder.mkdir(parents=True, exist_ok=True)
    names = {job(case, side, options, folder): (case, side) for case, side in wanted(options, gpu)}
    record = {
        "quick": options.quick,
        "machine": machine.describe().record(),
        "versions": machine.versions("triton", "pyjuice", "nvidia-cutlass"),
        "card": None,
        "results": {},
    }

    def ended(job: Job, error: str | None) -> None:
        case, side = names[job]
        record["seconds"] = round(time.perf_counter() - start, 1)
        stages = {stage: round(seconds, 1) for stage, seconds in job.spent.items()}
        if side != "rates":
            record["results"].setdefault(case, {})[side] = job.record | {"error": error, "stages": stages}
        elif not error:
            record["card"] = job.record
        record["tables"] = [table.record() for table in report.tables(record["results"], record["card"])]
        options.json.write_text(json.dumps(record, indent=1) + "\n")
        print(f"{record['seconds']:.0f} s: {case}, {side}: {error or 'done'}", file=sys.stderr, flush=True)

    memory = (1 - SPARE_MEMORY) * torch.cuda.get_device_properties(0).total_memory if gpu else 8e9
    Schedule(options.jobs, memory, options.deadline).run(list(names), ended)
    results = record["results"]
    for table in report.tables(results, record["card"]):
        print(table.markdown())
    print(f"The figures are in {options.json}, and each job's output in {folder}.")
    if options.quick:
        print("It was a quick run on tiny circuits, so its times mean nothing.")
    if not gpu:
        print("There is no GPU that torch can use here, so nothing was measured on one.")
    own = {case: {side: found for side, found in sides.items() if side != "pyjuice"} for case, sides in results.items()}
    errors = [(side, found["error"]) for sides in own.values() for side, found in sides.items() if found["error"]]
    failed = any(side != "torch" or "out of memory" not in error for side, error in errors)
    return int(failed or not all(report.agreement(own).verdicts("must")))


def wanted(options: argparse.Namespace, gpu: bool) -> list[tuple[str, str]]:
    """PyJuice comes first, as it takes longest to set up."""
    usual = ["cuda", "bfloat16", "torch", *["pyjuice"] * bool(find_spec("pyjuice"))] if gpu else []
    sides = sorted(options.sides or usual, key=lambda side: side != "pyjuice")
    pairs = [(case, side) for side in [*sides, "counts"] for case in reversed(options.cases)]
    return [("card", "rates")] * gpu + [(case, side) for case, side in pairs if side != "pyjuice" or CASES[case].goal]


def job(case: str, side: str, options: argparse.Namespace, folder: Path) -> Job:
    path = folder / f"{case}-{side}.json"
    settings = {
        "case": case,
        "side": side,
        "device": "cuda:0" if torch.cuda.is_available() and side != "cpu" else "cpu",
        "quick": options.quick,
        "seconds": options.seconds or (0.02 if options.quick else 0.6),
        "profile": str(path.with_suffix(".profile.txt")) if options.profile else None,
    }
    return Job([sys.executable, "-m", "benchmarks.gpu.job", str(path), json.dumps(settings)], path)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--json", type=Path, default="runs/gpu.json", metavar="FILE", help="for the figures (default %(default)s)")
    add("--cases", type=partial(names, CASES), default=list(CASES), metavar="CASE,...", help=f"of {', '.join(CASES)}")
    add("--sides", type=partial(names, report.SIDES), metavar="SIDE,...", help=f"of {', '.join(report.SIDES)}")
    add("--quick", action="store_true", help="tiny circuits and data, only to see that everything runs")
    add("--profile", action="store_true", help="also write the costliest kernels of a step, beside each job's output")
    add("--seconds", type=float, help="an epoch longer than this is scaled from some of its batches (default 0.6)")
    add("--deadline", type=float, default=450, metavar="SECONDS", help="for the whole run (default %(default)s)")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)) * 3 // 2, help="processes that set up at once")
    options = parser.parse_args(arguments)
    if min(options.jobs, options.deadline, 1 if options.seconds is None else options.seconds) <= 0:
        parser.error("--jobs, --deadline and --seconds must be above zero")
    return options


def names(known: Collection[str], text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(known):
        raise argparse.ArgumentTypeError(f"there is no {min(unknown)!r}; choose from {', '.join(known)}")
    return list(dict.fromkeys(text.split(",")))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the jobs are ended too.
    sys.exit(main())
