"""`pccore status`."""

import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import pccore as pc
from pccore.cli.output import Result, facts, table

MOST_LINES = 12
ADVICE = {
    "vanished": "Its process has stopped reporting. If it is gone, repeat the command to go on, without any --force.",
    "stalled": "Its process is alive, but not advancing. Stop it, and repeat the command without any --force.",
    "failed": "Its log has the cause. Repeat the command to go on, without any --force.",
    "stopped": "Repeat the command to go on, without any --force.",
}
_FIGURES = "epoch", "train_log_likelihood", "valid_log_likelihood", "edges", "rows_per_second", "reduced_bytes"


def status(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder, or the --out of any command that is under way.")],
) -> Result:
    """Show how a long command is going, or how it ended.

    \b
    Example:
      pccore status runs/hclt
    """
    found = pc.read_status(run)
    latest, history = found.pop("latest"), found.pop("history")
    shown = {"state": found["state"], "process": f"{found['host']}:{found['pid']}", "phase": _phase(latest)}
    shown |= {"last report": _ago(latest["time"])}
    shown |= {name: _ago(latest[name]) for name in ("last_progress", "last_checkpoint") if name in latest}
    shown |= {name: latest.get(name) for name in (*_FIGURES, "recoveries", "last_recovery")}
    lines = [*facts(shown), *_workers(latest["workers"]), *_history(history)]
    advice = ["", ADVICE[found["state"]]] if found["state"] in ADVICE else []
    return Result(found | latest | {"history": history}, lines + advice)


def _phase(reading: dict[str, Any]) -> str:
    return reading["phase"] + f": {reading['done']:,} of {reading['total']:,}" * bool(reading["total"])


def _ago(moment: float) -> str:
    return f"{timedelta(seconds=max(round(time.time() - moment), 0))} ago"


def _workers(workers: list[dict[str, Any]]) -> list[str]:
    rows = [(each["worker"], round(each["compute_seconds"], 1), round(each["waiting_seconds"], 1)) for each in workers]
    return ["", *table([("worker", "computing (s)", "waiting (s)"), *rows])] if rows else []


def _history(history: list[dict[str, Any]]) -> list[str]:
    spread = history[:: -((len(history) - 1) // MOST_LINES + 1)][::-1]
    rows = [
        (
            datetime.fromtimestamp(reading["time"]).isoformat(" ", "seconds"),
            _phase(reading),
            *(reading.get(name, "") for name in _FIGURES[:3]),
            round(reading["rows_per_second"]),
            reading["recoveries"],
        )
        for reading in spread
    ]
    return ["", *table([("time", "phase", "epoch", "train", "valid", "rows/s", "recoveries"), *rows])]
