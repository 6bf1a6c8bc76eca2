"""How long work is going, summed up from its events. The status file and Ray's metrics both read it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pccore.storage.events import Checkpointed, Event, Progressed, Recovered, Trained, Worked, listening

BEAT_SECONDS = 5.0
_OF_AN_EPOCH = "epoch", "train_log_likelihood", "valid_log_likelihood", "edges"

Reading = dict[str, Any]


class Vitals:
    """Times are seconds since 1970. Totals count from this object's making."""

    def __init__(self) -> None:
        self._values: Reading = {"phase": "Working", "done": 0, "total": 0, "last_progress": time.time()}
        self._values |= {"rows": 0, "reduced_bytes": 0, "recoveries": 0}
        self._workers: dict[int, tuple[float, float]] = {}
        self._counted = time.monotonic(), 0

    def hear(self, event: Event) -> None:
        values, now = self._values, time.time()
        match event:
            case Progressed(phase, done, total):
                values.update(phase=phase, done=done, total=total, last_progress=now)
            case Worked(rows, seconds, computing, reduced):
                values.update(rows=values["rows"] + rows, reduced_bytes=values["reduced_bytes"] + reduced)
                values["last_progress"] = now
                for worker, busy in computing.items():
                    computed, waited = self._workers.get(worker, (0.0, 0.0))
                    self._workers[worker] = computed + busy, waited + max(seconds - busy, 0.0)
            case Trained(record):
                values.update({name: record.get(name) for name in _OF_AN_EPOCH})
            case Recovered(cause):
                values.update(recoveries=values["recoveries"] + 1, last_recovery=cause)
            case Checkpointed():
                values["last_checkpoint"] = now

    def read(self) -> Reading:
        """Fit for JSON, with the rate since the reading before. Another thread may be announcing meanwhile."""
        values = {name: value for name, value in self._values.copy().items() if value is not None}
        (then, rows), self._counted = self._counted, (time.monotonic(), values["rows"])
        rate = (values["rows"] - rows) / max(self._counted[0] - then, 1e-9)
        workers = [
            {"worker": worker, "compute_seconds": computed, "waiting_seconds": waited}
            for worker, (computed, waited) in sorted(self._workers.copy().items())
        ]
        return {"time": time.time(), **values, "rows_per_second": rate, "workers": workers}


@contextmanager
def beating(report: Callable[[Reading, str], None]) -> Iterator[None]:
    """Report a reading and a state: `running` now and every few seconds, then `finished`, `stopped` or `failed`."""
    vitals, over, state = Vitals(), threading.Event(), "failed"

    def beat() -> None:
        while not over.wait(BEAT_SECONDS):
            report(vitals.read(), "running")

    report(vitals.read(), "running")
    thread = threading.Thread(target=beat, name="pccore-vitals", daemon=True)
    thread.start()
    try:
        with listening(vitals.hear):
            yield
        state = "finished"
    except KeyboardInterrupt:
        state = "stopped"
        raise
    finally:
        over.set()
        thread.join()
        report(vitals.read(), state)
