"""Measure pccore against its targets, and print Markdown tables. A missed target is reported, and is not an error."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from benchmarks import machine
from benchmarks.processes import Failure
from benchmarks.sections import cluster, limits, peers, pruning, threads, workers, yardstick
from benchmarks.settings import SHARED, Settings
from benchmarks.tables import Table, skipped

SECTIONS = {
    "peers": peers.tables,
    "yardstick": yardstick.tables,
    "pruning": pruning.tables,
    "threads": threads.tables,
    "workers": workers.tables,
    "limits": limits.tables,
    "ray": cluster.times,
    "ray-memory": cluster.memory,
}


def main() -> int:
    options, start = parse(), time.perf_counter()
    states = options.states or ((16,) if options.quick else (16, 24, 32, 128))
    settings = Settings(states, options.categories, options.quick, options.peers_python, options.yardstick)
    tables: list[Table] = []
    failed = False

    def show(table: Table) -> None:
        tables.append(table)
        print(table.markdown(), flush=True)
        if options.json:
            record = {"quick": options.quick, "tables": [table.record() for table in tables]}
            options.json.write_text(json.dumps(record, indent=1) + "\n")

    show(machine.describe())
    for name in options.only:
        print(f"Measuring {name}, {time.perf_counter() - start:.0f} s in", file=sys.stderr)
        try:
            for table in SECTIONS[name](settings):
                show(table)
        except Failure as failure:
            show(skipped(f"Failure in {name}", str(failure)))
            failed = True
    show(summary(tables, options.quick, time.perf_counter() - start))
    return int(failed)


def summary(tables: list[Table], quick: bool, seconds: float) -> Table:
    note = f"The run took {seconds:.0f} s."
    if quick:
        note += " It was a quick run on tiny circuits, so its figures and verdicts mean nothing."
    verdicts = {kind: [holds for table in tables for holds in table.verdicts(kind)] for kind in ("must", "goal")}
    rows = [{"Target": kind, "Measured": len(found), "Hold": sum(found)} for kind, found in verdicts.items()]
    return Table("Summary", note, rows)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, reference = parser.add_argument, os.environ.get("PCCORE_YARDSTICK") or SHARED / "yardstick" / "tile_kernel.py"
    add("--only", type=names, default=list(SECTIONS), metavar="SECTION,...", help=f"of {', '.join(SECTIONS)}")
    add("--states", type=numbers, metavar="N,...", help="hidden states (default 16,24,32,128)")
    add("--categories", type=numbers, default=(2, 256), metavar="N,...", help="of each leaf (default 2,256)")
    add("--quick", action="store_true", help="tiny circuits and data, only to see that everything runs")
    add("--json", type=absolute, metavar="FILE", help="also write the figures there")
    add("--peers-python", type=absolute, metavar="PYTHON", help="one that has the peers (default: made in .peers/)")
    add("--yardstick", type=absolute, default=str(reference), metavar="FILE", help="or set PCCORE_YARDSTICK")
    options = parser.parse_args()
    if max(options.categories) > 256:
        parser.error("the simulated data have at most 256 categories")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    return options


def names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(SECTIONS):
        raise argparse.ArgumentTypeError(f"no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    return text.split(",")


def numbers(text: str) -> tuple[int, ...]:
    if not all(part.isdecimal() and int(part) >= 2 for part in text.split(",")):
        raise argparse.ArgumentTypeError("give whole numbers of 2 or more, such as 16,32")
    return tuple(map(int, text.split(",")))


def absolute(text: str) -> Path:
    # Not resolved: an environment's Python is a link to the one outside it.
    return Path(text).expanduser().absolute()


if __name__ == "__main__":
    sys.exit(main())
