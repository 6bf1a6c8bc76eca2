"""What Ray costs, in time and in memory, and how soon it recovers."""

import sys
import tempfile
from collections.abc import Iterator

from benchmarks.processes import probe
from benchmarks.settings import Settings
from benchmarks.tables import SECONDS, SHARE, TIMES, Figure, Row, Table, skipped

MEGABYTES = "{:,.0f} MB"
ALLOWANCE = 1400  # Megabytes. With a CUDA build of torch, a worker that holds nothing takes over half of that.
PATHS = {
    "near": "Driver, on its machine",
    "far": "Driver, through the object store",
    "collective near": "Collective, on one machine",
    "gloo": "Collective, by gloo",
}
LINK, GPUS_A_MACHINE = 3125, 8  # Assumed by the cost model: 25 Gbit/s, in megabytes a second.

Parts = dict[str, tuple[float, float]]  # Seconds by the clock, and of the driver's processors.


def times(settings: Settings) -> Iterator[Table]:
    variables = 40 if settings.quick else 805
    yield _overhead(variables, *((0.05, 1) if settings.quick else (1.2, 15)))
    parts = probe("cluster.reduction", megabytes := 4 if settings.quick else 400, 3)
    yield _reduction(parts, megabytes)
    yield _model(parts, megabytes)
    yield _recovery(variables)


def memory(settings: Settings) -> Iterator[Table]:
    if sys.platform != "linux":
        yield skipped("Memory on Ray", "it reads each process's peak from Linux's /proc.")
        return
    yield _driver_memory((2, 3) if settings.quick else (2, 8), 4 if settings.quick else 100)
    yield _streaming(10 if settings.quick else ALLOWANCE)


def _overhead(variables: int, seconds: float, repeats: int) -> Table:
    found = probe("cluster.overhead", variables, seconds, repeats)
    row: Row = {
        "Rows": Figure(found["rows"]),
        "Two threads": Figure(found["threads"], SECONDS),
        "Two workers": Figure(found["workers"], SECONDS),
        "Overhead": Figure(found["workers"] / found["threads"] - 1, SHARE, must=0.1, goal=0.03, under=True),
    }
    note = f"The median of {2 * repeats} full-batch EM steps of an HCLT of 32 states on each, measured in turns."
    return Table("Ray's overhead", note, [row])


def _reduction(found: Parts, megabytes: int) -> Table:
    names = {"put, get and sum": "Put, get and sum", **PATHS, "M-step": "An M-step, on one thread"}
    rows: list[Row] = []
    for way, name in (names | {"calls": "100 empty calls to both workers"}).items():
        rows.append(
            {"Way": name, "Time": Figure(found[way][0], SECONDS), "Driver's CPU": Figure(found[way][1], SECONDS)}
        )
        if way in PATHS:
            gain = found["put, get and sum"][0] / found[way][0]
            rows[-1]["Speed-up"] = Figure(gain, TIMES, must=2 if way.endswith("near") else None)
    note = f"Adding up {megabytes} MB of flows from each of two workers, at best. The target is for one machine's ways."
    return Table("Reducing flows", note, rows)


def _model(found: Parts, megabytes: int) -> Table:
    """The formulas are explained in docs/scaling.md."""
    call, adding, updating = found["calls"][1] / 200, 2 * megabytes / found["far"][0], megabytes / found["M-step"][0]
    rows: list[Row] = []
    for flows in 0.5, 64, 900, 11_000:
        each = call + flows / min(adding, LINK) + flows / LINK / GPUS_A_MACHINE
        times = {f"Driver, {gpus} GPUs": gpus * each + flows / updating for gpus in (8, 64, 256)}
        times["Collective, a step"] = 2 * flows / LINK
        times["Collective, a call to 256"] = 256 * call + 2 * flows / min(adding, LINK)
        rounded = {name: Figure(float(f"{seconds:.2g}"), "{:,g} s") for name, seconds in times.items()}
        rows.append({"Flows": f"{flows:,} MB", **rounded})
    parts = f"c = {1000 * call:.2f} ms, r = {adding:,.0f} MB/s and m = {updating:,.0f} MB/s"
    return Table("A model of what a cluster adds to a step", f"Not measured, but computed from {parts}.", rows)


def _recovery(variables: int) -> Table:
    rows: list[Row] = []
    for transport in ("driver", "collective"):
        found = probe("cluster.recovery", variables, transport)
        again = Figure(min(found.get("again", found["replaced"]), found["replaced"]), SECONDS, goal=5, under=True)
        rows.append({"Transport": transport, "Next steps": again, "Replaced": Figure(found["replaced"], SECONDS)})
    return Table(
        "Recovery", "From killing one of two workers until steps have ended without it, and with a new one.", rows
    )


def _driver_memory(counts: tuple[int, int], megabytes: int) -> Table:
    few, many = (probe("cluster.driver_memory", workers, megabytes) for workers in counts)
    rows: list[Row] = [
        {
            "Way": PATHS[path],
            f"{counts[0]} workers": Figure(few[path] / 1e6, MEGABYTES),
            f"{counts[1]} workers": Figure(many[path] / 1e6, MEGABYTES),
            "Difference": Figure(abs(many[path] / few[path] - 1), SHARE, must=0.2, under=True),
        }
        for path in few
    ]
    return Table("The driver's memory", f"Its peak, shared pages included, with {megabytes} MB of flows.", rows)


def _streaming(allowance: int) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        found = probe("cluster.streaming", folder, allowance)
    row: Row = {
        "Data": Figure(found["data"] / 1e6, MEGABYTES),
        "An idle worker": Figure(found["idle"] / 1e6, MEGABYTES),
        "Largest worker": Figure(found["worker"] / 1e6, MEGABYTES, must=allowance, under=True),
        "Driver": Figure(found["driver"] / 1e6, MEGABYTES),
        "Time": Figure(found["seconds"], SECONDS),
    }
    note = f"Peak memory in a mini-batch epoch of a small mixture, on two workers that are allowed {allowance} MB each."
    return Table("Streaming", note, [row])
