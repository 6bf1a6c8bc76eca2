"""pccore beside the fastest CPU libraries."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.peer_environment import peers_python
from benchmarks.probes.peer import MEMORY_CAP
from benchmarks.processes import Failure, probe
from benchmarks.sections.common import label, our_speeds
from benchmarks.settings import PASSES, Case, Settings
from benchmarks.tables import SHARE, TIMES, Figure, Row, Table

PEERS = {"cirkit": "peer_cirkit.speeds", "SparC": "peer_sparc.speeds"}
TIME_CAP = 90
NOTES = {
    "likelihood": "Each peer runs at its best batch size. cirkit is folded and optimised, in float32, without "
    "`torch.compile`. SparC is compiled, in float64.",
    "EM step": "One step, with its M-step, on the same rows. cirkit adds up batches, so its time is that of its best "
    "batch, scaled to the rows, plus one M-step. SparC has no EM: its figure is for the gradient pass alone, which is "
    "slower than its likelihood, and is not timed where that is very slow.",
    "sampling": "SparC has no cost for each call, and draws as many rows as its time allows. "
    "cirkit is left out: it draws a whole row for every unit.",
}

Result = dict[str, Any] | Failure


def tables(settings: Settings) -> Iterator[Table]:
    python = settings.peers_python or peers_python()
    versions = probe("peer.versions", python=python)
    results = {case: (our_speeds(case)[0], _peers(case, python)) for case in settings.cases}
    note = (
        f"HCLTs on one simulated tree of {settings.cases[0].variables} variables. pccore's are trained for an epoch. "
        "cirkit gives the tree's leaves no hidden variable, so it has fewer parameters and less to compute. "
        f"A peer has {TIME_CAP} s and {MEMORY_CAP >> 30} GiB for each size. Their environment: {versions}."
    )
    yield Table("Peers: parameters", note, [_sizes(case, *found) for case, found in results.items()])
    for task, note in NOTES.items():
        rows = [_speeds(task, case, *found) for case, found in results.items()]
        yield Table(f"Peers: {task}", f"Rows a second on one thread. {note}", rows)


def _peers(case: Case, python: Path) -> dict[str, Result]:
    results: dict[str, Result] = {}
    for name, function in PEERS.items():
        try:
            results[name] = probe(function, *case, python=python, timeout=TIME_CAP)
        except Failure as failure:
            results[name] = failure
    return results


def _sizes(case: Case, ours: dict[str, float], peers: dict[str, Result]) -> Row:
    row = label(case) | {"pccore": Figure(ours["parameters"])}
    for name, found in peers.items():
        row[f"{name}, as a share"] = (
            f"did not run: {found}"
            if isinstance(found, Failure)
            else Figure(found["parameters"] / ours["parameters"], SHARE)
        )
    return row


def _speeds(task: str, case: Case, ours: dict[str, float], peers: dict[str, Result]) -> Row:
    row = label(case) | {"Rows": Figure(case.rows if task in PASSES else case.samples), "pccore": Figure(ours[task])}
    rivals = peers if task in PASSES else {"SparC": peers["SparC"]}
    failed = {name for name, found in rivals.items() if isinstance(found, Failure)}
    ran = {name: found for name, found in rivals.items() if not isinstance(found, Failure) and task in found}
    for name in rivals:
        row[name] = Figure(ran[name][task]) if name in ran else "did not run" if name in failed else "not timed"
        if task in PASSES:
            row[f"{name}'s batch"] = ran[name]["batches"][task] if name in ran else "-"
    if not ran:
        return row | {"Over the fastest": "-"}
    must, goal = (8, 20 if case.states in (16, 32) else None) if task in PASSES else (2, None)
    if failed:  # The missing peer might have been the fastest.
        must = goal = None
    return row | {
        "Over the fastest": Figure(ours[task] / max(found[task] for found in ran.values()), TIMES, must, goal)
    }
